"""The driver of `cuda` devices, on CuPy: its NVRTC binding, its memory pool and cuBLAS."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from evenflow.core.dtypes import DType
from evenflow.runtime.gpu.cublas import Cublas
from evenflow.runtime.gpu.driver import GROUP, Driver, Gpu, Kernel, Marker, Memory, Read
from evenflow.runtime.interface import Array, Contraction, Launch

try:
    import cupy
    from cupy.cuda import nvrtc
except ImportError as error:
    raise RuntimeError(
        'it needs CuPy; in evenflow\'s folder, run `pip install ".[cuda13]"`, '
        'or ".[cuda12]" for a driver before 580 or a GPU before sm_75, such as a V100 or a GTX 1080'
    ) from error

# The source has no headers, so it needs no toolkit.
_PRELUDE = """
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned int u32;
typedef long long i64; typedef unsigned long long u64; typedef float f32; typedef double f64;
#define as_i32 __float_as_int
#define as_f32 __int_as_float
#define as_i64 __double_as_longlong
#define as_f64 __longlong_as_double
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP)
#define DEVICE __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define THREAD ((int)threadIdx.x)
#define BLOCK ((i64)blockIdx.x)
#define BLOCKS ((i64)gridDim.x)
#define BARRIER() __syncthreads()
#define atomic_or atomicOr
"""
# CuPy's RawKernel always adds --ftz=true, which would flush subnormal numbers to 0. So NVRTC is called directly.
_IEEE_OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


def gpus() -> list[Gpu]:
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f"it needs an NVIDIA GPU, and a driver as new as CuPy's CUDA ({error})") from None
    described = map(cupy.cuda.runtime.getDeviceProperties, range(count))
    return [Gpu(properties["name"].decode(), properties["totalGlobalMem"]) for properties in described]


class _Marker(Marker):
    def __init__(self) -> None:
        self._event = cupy.cuda.Event()
        self._event.record()

    def is_reached(self) -> bool:
        return bool(self._event.done)

    def wait(self) -> None:
        self._event.synchronize()

    def milliseconds_until(self, later: Self) -> float:
        return float(cupy.cuda.get_elapsed_time(self._event, later._event))


class DeviceDriver(Driver):
    """Everything runs on CuPy's current stream, which is the default one, and on this device, whichever is current."""

    first_process = os.getpid()

    def __init__(self, index: int) -> None:
        self.require_own_process()
        self._device = cupy.cuda.Device(index)
        self._pool = cupy.get_default_memory_pool()
        self.properties: dict[str, Any] = cupy.cuda.runtime.getDeviceProperties(index)
        architecture, known = int(self._device.compute_capability), nvrtc.getSupportedArchs()
        if architecture not in known:
            extra = "cuda12" if architecture < min(known) else "cuda13"
            raise RuntimeError(
                f"this NVRTC compiles for sm_{min(known)} to sm_{max(known)}, and the GPU is sm_{architecture}; "
                f'uninstall CuPy, and in evenflow\'s folder run `pip install ".[{extra}]"`'
            )
        # A cubin, because a driver refuses the PTX of a newer NVRTC.
        self._options = (f"--gpu-architecture=sm_{architecture}", *_IEEE_OPTIONS)
        super().__init__(f"cuda:{index}", gpus()[index], _PRELUDE, (nvrtc.getVersion(), self._options))

    def mark(self) -> Marker:
        with self._device:
            return _Marker()

    def is_idle(self) -> bool:
        with self._device:
            return bool(cupy.cuda.get_current_stream().done)

    def pinned(self, nbytes: int) -> Array:
        with self._device:
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(nbytes, 1)), np.uint8, nbytes)

    def usage(self) -> tuple[int, int]:
        with self._device:
            return self._pool.used_bytes(), self._pool.total_bytes()

    def release_idle(self) -> None:
        with self._device:
            self._pool.free_all_blocks()

    def address(self, memory: Memory) -> int:
        return int(memory.ptr)

    def _allocate(self, nbytes: int) -> Memory:
        with self._device:
            return self._pool.malloc(nbytes)

    def _clear(self, memory: Memory, nbytes: int) -> None:
        with self._device:
            memory.memset_async(0, nbytes)

    def _write(self, memory: Memory, array: Array) -> Marker:
        with self._device:
            memory.copy_from_host_async(array.ctypes.data, array.nbytes)
            return _Marker()

    def _read(self, reads: Sequence[Read]) -> None:
        with self._device:
            for memory, start, array in reads:
                (memory + start).copy_to_host_async(array.ctypes.data, array.nbytes)
            _Marker().wait()

    def _compile(self, source: str) -> bytes:
        program = nvrtc.createProgram(source, "evenflow.cu", (), ())
        try:
            nvrtc.compileProgram(program, self._options)
            return bytes(nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"NVRTC refused a kernel:\n{nvrtc.getProgramLog(program)}") from error
        finally:
            nvrtc.destroyProgram(program)

    def _load(self, binary: bytes) -> Kernel:
        module = cupy.cuda.Module()
        with self._device:
            module.load(binary)
            function = module.get_function("run")

        def queue(blocks: int, arguments: Sequence[object]) -> None:
            with self._device:
                function((blocks,), (GROUP,), arguments)

        return queue

    @functools.cached_property
    def _cublas(self) -> Cublas | None:
        try:
            return Cublas(cupy.cuda.cublas, self._device)
        except ImportError:  # CuPy was installed without the toolkit's libraries, and our own kernel serves
            return None

    def library_product(self, contraction: Contraction, operands: DType, result: DType) -> Launch | None:
        self.require_own_process()
        if not (multiply := self._cublas and self._cublas.plan(contraction, operands, result)):
            return None

        def launch(*tensors: object) -> int:
            self.require_own_process()
            return multiply(*tensors)

        return launch
