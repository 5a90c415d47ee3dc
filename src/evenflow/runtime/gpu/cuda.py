"""The driver of `cuda` devices, on CuPy: its NVRTC binding, its memory pool and cuBLAS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.runtime.gpu.driver import GROUP, Driver, Gpu, Kernel, Memory, require_own_process
from evenflow.runtime.interface import Array, Contraction, Launch, Strided
from evenflow.runtime.shared.contractions import dims_along
from evenflow.runtime.shared.dims import coalesced

try:
    import cupy
    from cupy.cuda import nvrtc
except ImportError as error:
    raise RuntimeError(
        'it needs CuPy; in evenflow\'s folder, run `pip install ".[cuda13]"`, or ".[cuda12]" for a driver before 580'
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
_CUBLAS_LIMIT = 2**31  # its sizes are C ints


def gpus() -> list[Gpu]:
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f"it needs an NVIDIA GPU, and a driver as new as CuPy's CUDA ({error})") from None
    described = map(cupy.cuda.runtime.getDeviceProperties, range(count))
    return [Gpu(properties["name"].decode(), properties["totalGlobalMem"]) for properties in described]


class DeviceDriver(Driver):
    """Everything runs on CuPy's current stream, which is the default one, and on this device, whichever is current."""

    def __init__(self, index: int) -> None:
        self._device = cupy.cuda.Device(index)
        self._pool = cupy.get_default_memory_pool()
        self.properties: dict[str, Any] = cupy.cuda.runtime.getDeviceProperties(index)
        architecture, known = int(self._device.compute_capability), nvrtc.getSupportedArchs()
        if architecture not in known:
            raise RuntimeError(
                f"this NVRTC compiles for sm_{min(known)} to sm_{max(known)}, and the GPU is sm_{architecture}; "
                "install the extra for another CUDA version"
            )
        # A cubin, because a driver refuses the PTX of a newer NVRTC.
        self._options = (f"--gpu-architecture=sm_{architecture}", *_IEEE_OPTIONS)
        super().__init__(f"cuda:{index}", gpus()[index], _PRELUDE, (nvrtc.getVersion(), self._options))

    def synchronize(self) -> None:
        self._device.synchronize()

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

    def _write(self, memory: Memory, array: Array) -> None:
        with self._device:
            memory.copy_from_host(array.ctypes.data, array.nbytes)

    def _read(self, memory: Memory, start: int, array: Array) -> None:
        with self._device:
            (memory + start).copy_to_host(array.ctypes.data, array.nbytes)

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

    def library_product(self, contraction: Contraction) -> Launch | None:
        """A cuBLAS launch, for floats whose indices are one dimension each. That rules out a convolution's windows."""
        dtype, *indices = contraction
        batch, rows, columns, depth = (coalesced(dims_along(axes, "out", "left", "right"), 0) for axes in indices)
        dims = [*batch, *rows, *columns, *depth]
        if not dtype.is_floating_point or len(batch) > 1 or len(dims) - len(batch) != 3:
            return None
        if any(dim.size >= _CUBLAS_LIMIT or min(dim.strides) < 0 for dim in dims):
            return None
        layouts = [
            ([dim.size for dim in walked], [dim.strides[operand] * dtype.itemsize for dim in walked])
            for operand, walked in enumerate((batch + rows + columns, batch + rows + depth, batch + depth + columns))
        ]

        def launch(*tensors: Strided) -> int:
            require_own_process()
            out, left, right = (
                cupy.ndarray(shape, dtype.name, tensor._buffer.memory + tensor._offset * dtype.itemsize, strides)
                for tensor, (shape, strides) in zip(tensors, layouts, strict=True)
            )
            with self._device:
                cupy.matmul(left, right, out=out)
            return 0

        return launch
