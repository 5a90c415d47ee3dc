"""The driver of `opencl` devices, on PyOpenCL."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from evenflow.core import system
from evenflow.runtime.gpu.driver import GROUP, Driver, Gpu, Kernel, Marker, Memory, Read
from evenflow.runtime.interface import Array

try:
    import pyopencl as cl
    from pyopencl.tools import ImmediateAllocator, MemoryPool
except ImportError as error:
    raise RuntimeError('it needs PyOpenCL; in evenflow\'s folder, run `pip install ".[opencl]"`') from error

_PRELUDE = f"""
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef char i8; typedef uchar u8; typedef short i16; typedef ushort u16; typedef int i32; typedef uint u32;
typedef long i64; typedef ulong u64; typedef float f32;
#define as_i32 as_int
#define as_f32 as_float
#define as_i64 as_long
#define as_f64 as_double
#define KERNEL __kernel __attribute__((reqd_work_group_size({GROUP}, 1, 1)))
#define DEVICE static inline
#define GLOBAL __global
#define SHARED __local
#define THREAD ((int)get_local_id(0))
#define BLOCK ((i64)get_group_id(0))
#define BLOCKS ((i64)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
"""


@functools.cache
def _devices() -> list[Any]:
    """The usable devices of all OpenCL platforms, with real GPUs first."""
    found = []
    # Having no platform, or a platform with no device, is reported as an error.
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    if not (found := [device for device in found if device.max_work_group_size >= GROUP]):
        raise RuntimeError(
            f"no OpenCL driver has a device that runs {GROUP} threads to a group; install your GPU's driver, "
            "or PoCL (`pocl-opencl-icd` on Debian) to try it on the CPU"
        )
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def gpus() -> list[Gpu]:
    return [
        Gpu(d.name.strip(), d.global_mem_size, "cl_khr_fp64" in d.extensions.split(), bool(d.type & cl.device_type.CPU))
        for d in _devices()
    ]


class _Marker(Marker):
    def __init__(self, queue: Any, event: Any) -> None:
        self._event = event
        queue.flush()  # a driver may hold commands back until then, and the event would never complete

    def is_reached(self) -> bool:
        return bool(self._event.command_execution_status <= cl.command_execution_status.COMPLETE)  # errors are below

    def wait(self) -> None:
        self._event.wait()

    def milliseconds_until(self, later: Self) -> float:
        return float(later._event.profile.end - self._event.profile.end) / 1e6


class DeviceDriver(Driver):
    first_process = os.getpid()

    def __init__(self, index: int) -> None:
        self.require_own_process()
        self._device = device = _devices()[index]
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._pool: Any = MemoryPool(ImmediateAllocator(self._queue))
        self._lock = threading.RLock()  # a kernel object holds one set of arguments, and `_latest` must stay in order
        self._latest: Any = None  # the event of the last command that did not block
        # Without this option a float32 quotient may be off by 2.5 ULP, and a device that lacks it refuses it.
        rounds_correctly = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(rounds_correctly)]
        toolchain = device.platform.version, device.name, device.version, device.driver_version, self._options
        super().__init__(f"opencl:{index}", gpus()[index], _PRELUDE, toolchain)
        atexit.register(self._drain)
        # PyOpenCL waits for a copy when it frees the copy's event, and in a forked child that wait would never end.
        system.at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._uploads)))

    def _drain(self) -> None:
        """Wait for the queue at exit: a driver that runs kernels in this process may crash if unloaded meanwhile."""
        with contextlib.suppress(RuntimeError):
            self.require_own_process()
            self._queue.finish()

    def _enqueue(self, command: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with self._lock:
            self._latest = command(self._queue, *arguments, **options)
            return self._latest

    def mark(self) -> Marker:
        return _Marker(self._queue, self._enqueue(cl.enqueue_marker))

    def is_idle(self) -> bool:
        return self._latest is None or _Marker(self._queue, self._latest).is_reached()

    def usage(self) -> tuple[int, int]:
        return self._pool.active_bytes, self._pool.managed_bytes

    def release_idle(self) -> None:
        self._pool.free_held()

    def address(self, memory: Memory) -> int:
        return int(memory.int_ptr)

    def _allocate(self, nbytes: int) -> Memory:
        if nbytes > self._device.max_mem_alloc_size:
            raise MemoryError
        try:
            return self._pool.allocate(nbytes)
        except cl.Error as error:
            raise MemoryError from error

    def _clear(self, memory: Memory, nbytes: int) -> None:
        self._enqueue(cl.enqueue_fill_buffer, memory, np.zeros(1, np.uint8), 0, nbytes)

    def _write(self, memory: Memory, array: Array) -> Marker:
        return _Marker(self._queue, self._enqueue(cl.enqueue_copy, memory, array, is_blocking=False))

    def _read(self, reads: Sequence[Read]) -> None:
        # The events are kept to the end, because PyOpenCL waits for one that is freed.
        _events = [
            cl.enqueue_copy(self._queue, array, memory, src_offset=start, is_blocking=number == len(reads))
            for number, (memory, start, array) in enumerate(reads, 1)
        ]

    def _compile(self, source: str) -> bytes:
        return bytes(self._built(source).get_info(cl.program_info.BINARIES)[0])

    def _load(self, binary: bytes) -> Kernel:
        kernel = cl.Kernel(self._built([self._device], [binary]), "run")

        def queue(blocks: int, arguments: Sequence[Any]) -> None:
            with self._lock:
                for number, argument in enumerate(arguments):
                    kernel.set_arg(number, argument)
                self._enqueue(cl.enqueue_nd_range_kernel, kernel, (blocks * GROUP,), (GROUP,))

        return queue

    def _built(self, *contents: Any) -> Any:
        # Some drivers write to the log even when all is well, and PyOpenCL warns of that.
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self._context, *contents).build(self._options)
