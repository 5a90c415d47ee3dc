"""Makes CuPy believe in a GPU. NVRTC is the real one; memory is the host's; kernels check their arguments, and no more.

Every name that is replaced must exist in the installed CuPy.
"""

import contextlib
import ctypes
import re
from pathlib import Path
from unittest import mock

import cupy
import ml_dtypes
import numpy as np

PROPERTIES = {"name": b"Idle", "totalGlobalMem": 1 << 30, "major": 7, "minor": 5, "multiProcessorCount": 4}
CUBINS, LAUNCHES, PRODUCTS = [], [], []
CURRENT = [None]


class Device(contextlib.AbstractContextManager):
    compute_capability = "75"

    def __init__(self, index):
        self.index = index

    def __enter__(self):
        CURRENT.append(self.index)

    def __exit__(self, *exception):
        CURRENT.pop()


class MemoryPointer:
    def __init__(self, memory, device):
        self.memory, self.device, self.ptr = memory, device, memory.ctypes.data

    def __add__(self, offset):
        return MemoryPointer(self.memory[offset:], self.device)

    def copy_from_host_async(self, address, size):
        assert size <= len(self.memory)
        ctypes.memmove(self.ptr, address, size)

    def copy_to_host_async(self, address, size):
        assert size <= len(self.memory)
        ctypes.memmove(address, self.ptr, size)

    def memset_async(self, value, size):
        self.memory[:size] = value


class Event:
    done = True

    def record(self):
        assert CURRENT[-1] is not None

    def synchronize(self):
        pass


class MemoryPool:
    def malloc(self, size):
        if size > PROPERTIES["totalGlobalMem"]:
            raise cupy.cuda.memory.OutOfMemoryError(size, 0)
        return MemoryPointer(np.zeros(size, np.uint8), CURRENT[-1])

    def used_bytes(self):
        return 512

    def total_bytes(self):
        return 1024

    def free_all_blocks(self):
        pass


class Module:
    def load(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        CUBINS.append(cubin)
        self.cubin = cubin

    def get_function(self, name):
        assert f".text.{name}\0".encode() in self.cubin
        # The records that give each parameter's number, offset and size.
        records = re.findall(rb"\x04\x17\x0c\x00\0{4}(..)..(....)", self.cubin, re.DOTALL)
        sizes = [int.from_bytes(word, "little") >> 18 for _, word in sorted(records)]

        def launch(grid, block, arguments):
            assert all(each.size == 1 for each in arguments if isinstance(each, np.ndarray))  # CuPy's rule for structs
            assert [
                8 if each is None or isinstance(each, MemoryPointer) else each.itemsize for each in arguments
            ] == sizes
            assert {each.device for each in arguments if isinstance(each, MemoryPointer)} == {CURRENT[-1]}
            LAUNCHES.append((grid, block))

        return launch


class Cublas:
    """Multiplies as cuBLAS documents it, in column-major order, and refuses the arguments that it would refuse."""

    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_GEMM_DEFAULT = 0, 1, -1
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77

    def create(self):
        return CURRENT[-1]

    def setMathMode(self, handle, mode):
        pass

    def gemmStridedBatchedEx(self, handle, a_op, b_op, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        wide = np.float64 if compute == self.CUBLAS_COMPUTE_64F else np.float32
        assert handle == CURRENT[-1] and [at(each, wide, (), ()) for each in (alpha, beta)] == [1, 0]

        def matrices(is_transposed, rows, columns, address, data_type, pitch, batch_stride):
            assert pitch >= (columns if is_transposed else rows)
            steps = (pitch, 1) if is_transposed else (1, pitch)
            return at(address, DATA_TYPES[data_type], (batch, rows, columns), (batch_stride, *steps))

        matrices(0, m, n, *c)[...] = matrices(a_op, m, k, *a).astype(wide) @ matrices(b_op, k, n, *b).astype(wide)
        PRODUCTS.append(f"{np.dtype(DATA_TYPES[a[1]]).name}/{compute}")


def at(address, dtype, shape, strides):
    size = np.dtype(dtype).itemsize
    first = np.frombuffer((ctypes.c_uint8 * size).from_address(address), f"u{size}")
    return np.lib.stride_tricks.as_strided(first, shape, [size * stride for stride in strides]).view(dtype)


def public(stand_in):
    return {name for name in vars(stand_in) if name[0] != "_"}


runtime = cupy.cuda.runtime
DATA_TYPES = {runtime.CUDA_R_32F: np.float32, runtime.CUDA_R_64F: np.float64}
DATA_TYPES |= {runtime.CUDA_R_16F: np.float16, runtime.CUDA_R_16BF: ml_dtypes.bfloat16}

for stand_in in (Device, Event, MemoryPointer, MemoryPool, Module):
    assert public(stand_in) <= set(dir(getattr(cupy.cuda, stand_in.__name__)))
# CuPy's binding cannot be imported without cuBLAS itself, so the function is looked for in its file.
(binding,) = Path(cupy.__file__).parents[1].glob("cupy_backends/cuda/libs/cublas.*")
assert b"gemmStridedBatchedEx" in binding.read_bytes()
cupy.cuda.cublas = Cublas()
mock.patch.multiple(runtime, getDeviceCount=lambda: 2, getDeviceProperties=lambda _: PROPERTIES).start()
mock.patch.multiple(cupy.cuda, Device=Device, Event=Event, Module=Module, alloc_pinned_memory=bytearray).start()
mock.patch.multiple(cupy.cuda, get_elapsed_time=lambda start, end: 1.5).start()
assert hasattr(cupy.cuda.Stream, "done")
mock.patch.multiple(cupy.cuda, get_current_stream=lambda: mock.Mock(spec=["done"], done=True)).start()
mock.patch.multiple(cupy, get_default_memory_pool=MemoryPool).start()
