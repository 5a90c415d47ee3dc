"""Makes CuPy believe in a GPU. NVRTC is the real one; memory is the host's; kernels check their arguments, and no more.

Every name that is replaced must exist in the installed CuPy.
"""

import contextlib
import ctypes
import re
from unittest import mock

import cupy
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

    def synchronize(self):
        pass


class MemoryPointer:
    def __init__(self, memory, device):
        self.memory, self.device, self.ptr = memory, device, memory.ctypes.data

    def __add__(self, offset):
        return MemoryPointer(self.memory[offset:], self.device)

    def copy_from_host(self, address, size):
        assert size <= len(self.memory)
        ctypes.memmove(self.ptr, address, size)

    def copy_to_host(self, address, size):
        assert size <= len(self.memory)
        ctypes.memmove(address, self.ptr, size)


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
            assert [8 if isinstance(each, MemoryPointer) else each.itemsize for each in arguments] == sizes
            assert {each.device for each in arguments if isinstance(each, MemoryPointer)} == {CURRENT[-1]}
            LAUNCHES.append((grid, block))

        return launch


def ndarray(shape, dtype, memptr, strides):
    return np.ndarray(shape, dtype, memptr.memory, 0, strides)


def matmul(a, b, out):
    PRODUCTS.append(out.shape)
    np.matmul(a, b, out=out)


for stand_in in (Device, MemoryPointer, MemoryPool, Module):
    assert {name for name in vars(stand_in) if name[0] != "_"} <= set(dir(getattr(cupy.cuda, stand_in.__name__)))
mock.patch.multiple(cupy.cuda.runtime, getDeviceCount=lambda: 2, getDeviceProperties=lambda _: PROPERTIES).start()
mock.patch.multiple(cupy.cuda, Device=Device, Module=Module).start()
mock.patch.multiple(cupy, get_default_memory_pool=MemoryPool, ndarray=ndarray, matmul=matmul).start()
