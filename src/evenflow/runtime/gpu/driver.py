"""What the kernels need of a GPU's driver: memory, a compiler and one queue that runs commands in order."""

from __future__ import annotations

import abc
import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from evenflow.core.devices import OutOfMemoryError
from evenflow.core.dtypes import DType
from evenflow.runtime.gpu.faults import FaultLog
from evenflow.runtime.interface import Array, Contraction, Launch
from evenflow.runtime.shared import disk_cache

GROUP = 256  # threads to a block. It is the same on every device, so that sums round alike.
_MAX_BLOCKS = 2**31 - 1
_MOST_STAGED_BYTES = 256 << 20  # of uploads that are queued; beyond that, an upload waits for earlier ones

Memory = Any  # the driver's handle, which a kernel takes as a pointer
Kernel = Callable[[int, Sequence[object]], None]  # queues a number of thread blocks, with these arguments
Read = tuple[Memory, int, Array]  # from that many bytes into the memory, to fill the array


class Gpu(NamedTuple):
    """A device that a driver has found."""

    name: str
    total_memory: int
    has_float64: bool = True
    is_emulated: bool = False  # it computes on the host's processor


class DeviceBuffer:
    """The buffer of a tensor."""

    __slots__ = ("__weakref__", "memory", "nbytes")

    def __init__(self, memory: Memory, nbytes: int) -> None:
        self.memory, self.nbytes = memory, nbytes


class Marker(abc.ABC):
    """A point in a device's queue."""

    @abc.abstractmethod
    def is_reached(self) -> bool:
        """Whether everything before it has run."""

    @abc.abstractmethod
    def wait(self) -> None: ...

    @abc.abstractmethod
    def milliseconds_until(self, later: Self) -> float:
        """The device's time between two markers that it has reached."""


class Driver(abc.ABC):
    """The memory, compiler and queue of one device.

    Kernels are written in the subset that OpenCL C and CUDA C++ share, after a `prelude` that defines:

    - the types i8 to i64, u8 to u64, f32 and f64, and as_i32, as_f32, as_i64 and as_f64, which keep the bits
    - the qualifiers KERNEL, DEVICE (of a function), GLOBAL (of a pointer) and SHARED (of a block's array)
    - THREAD (within its block), BLOCK, BLOCKS, BARRIER() and atomic_or
    """

    first_process: int  # the one that loaded the vendor's runtime

    def __init__(self, label: str, gpu: Gpu, prelude: str, toolchain: object) -> None:
        """The `repr` of `toolchain` must cover all that decides a binary besides its source, as it keys the cache."""
        self.label, self.gpu = label, gpu
        self.peak_used = self.peak_held = 0
        self._prelude, self._toolchain = f"#define GROUP {GROUP}\n{prelude}", toolchain
        self._kernels: dict[str, Kernel] = {}
        self.fault_log = FaultLog()
        # The host memory of each upload, which must stay alive until the device has read it.
        self._uploads: deque[tuple[Marker, Array]] = deque()
        self._staged_bytes, self._uploads_lock = 0, threading.Lock()

    @classmethod
    def require_own_process(cls) -> None:
        """Raise in a forked child: a driver's threads do not survive a fork, so a call there would hang."""
        if os.getpid() != cls.first_process:
            raise RuntimeError("a GPU cannot be used in a process that was forked after its first use; use `cpu` there")

    def allocate(self, nbytes: int) -> DeviceBuffer:
        self.require_own_process()
        try:
            memory = self._allocate(max(nbytes, 1))
        except (MemoryError, OverflowError):
            raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes: {self.label} is out of memory") from None
        used, held = self.usage()
        self.peak_used, self.peak_held = max(self.peak_used, used), max(self.peak_held, held)
        return DeviceBuffer(memory, nbytes)

    def uploaded(self, array: Array, stays_unchanged: bool = False) -> DeviceBuffer:
        """A buffer with the array's bytes. It queues the transfer, from a copy unless the array `stays_unchanged`."""
        buffer, source = self.allocate(array.nbytes), np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if source.nbytes > _MOST_STAGED_BYTES:
            self._write(buffer.memory, source).wait()
        elif source.nbytes:
            with self._uploads_lock:
                self._retire_uploads(_MOST_STAGED_BYTES - source.nbytes)
                if not stays_unchanged:
                    source, given = self.pinned(source.nbytes), source
                    source[:] = given
                self._uploads.append((self._write(buffer.memory, source), source))
                self._staged_bytes += source.nbytes
        return buffer

    def _retire_uploads(self, allowance: int) -> None:
        """Let go of the uploads that are done, and wait for more until they hold no more bytes than this."""
        while self._uploads and ((is_over := self._staged_bytes > allowance) or self._uploads[0][0].is_reached()):
            if is_over:
                self._uploads[0][0].wait()
            self._staged_bytes -= self._uploads.popleft()[1].nbytes

    def downloaded(self, buffer: DeviceBuffer, start: int, nbytes: int) -> Array:
        """A host copy of `nbytes` bytes from `start`, read after everything that is queued has run."""
        array = np.empty(nbytes, np.uint8)
        self._wait_for([(buffer.memory, start, array)])
        return array

    def new_flag(self) -> Memory:
        """An int32 that is 0, in which a kernel sets the bits of its faults."""
        self._clear(flag := self.allocate(4).memory, 4)
        return flag

    def read_flag(self, flag: Memory) -> int:
        return int(self.downloaded(DeviceBuffer(flag, 4), 0, 4).view(np.int32)[0])

    def synchronize(self) -> None:
        """Wait for everything that is queued."""
        self._wait_for([])

    def _wait_for(self, reads: Sequence[Read]) -> None:
        """Make the reads. The pending fault flags come along in the same wait, and the first fault is raised."""
        self.require_own_process()
        pending = self.fault_log.take()
        flags = np.zeros((len(pending), 1), np.int32)
        if reads := [*((each.flag, 0, flag) for each, flag in zip(pending, flags, strict=True)), *reads]:
            self._read(reads)
        else:
            self.mark().wait()
        if self._uploads:
            with self._uploads_lock:
                self._retire_uploads(_MOST_STAGED_BYTES)
        if pending and flags.any():
            raise pending[flags.nonzero()[0][0]].error()

    def kernel(self, source: str) -> Kernel:
        """The compiled function `run` of a source, from the caches if it is there."""
        if source not in self._kernels:
            self.require_own_process()
            self._kernels[source] = self._checked(self._load(self._binary(self._prelude + source)))
        return self._kernels[source]

    def _checked(self, kernel: Kernel) -> Kernel:
        def queue(blocks: int, arguments: Sequence[object]) -> None:
            self.require_own_process()
            if blocks > _MAX_BLOCKS:
                raise RuntimeError(f"the op needs {blocks:,} blocks of threads, and a GPU runs at most {_MAX_BLOCKS:,}")
            kernel(blocks, arguments)

        return queue

    def _binary(self, source: str) -> bytes:
        name = f"evenflow_{hashlib.sha256(f'{self._toolchain!r}{source}'.encode()).hexdigest()[:40]}"
        return disk_cache.read(name) or disk_cache.compile_and_store(name, lambda: self._compile(source))

    def library_product(self, contraction: Contraction, operands: DType, result: DType) -> Launch | None:
        """The launch of the vendor's own matrix product, if there is one that can do this in these dtypes."""
        return None

    def pinned(self, nbytes: int) -> Array:
        """Host memory that the device can copy from while the host goes on."""
        return np.empty(nbytes, np.uint8)

    @abc.abstractmethod
    def mark(self) -> Marker:
        """Queue a marker."""

    @abc.abstractmethod
    def is_idle(self) -> bool:
        """Whether all that was queued has run. A new marker cannot tell, as it takes a moment to be reached itself."""

    @abc.abstractmethod
    def usage(self) -> tuple[int, int]:
        """The bytes in use, and the bytes that the pool holds in all, in use or idle."""

    @abc.abstractmethod
    def release_idle(self) -> None:
        """Give the pool's idle memory back to the driver."""

    @abc.abstractmethod
    def address(self, memory: Memory) -> int:
        """A number that no other live memory has."""

    @abc.abstractmethod
    def _allocate(self, nbytes: int) -> Memory:
        """Memory from the pool, or MemoryError. The queue is in order, so freed memory can be reused at once."""

    @abc.abstractmethod
    def _clear(self, memory: Memory, nbytes: int) -> None:
        """Queue a fill with zeros."""

    @abc.abstractmethod
    def _write(self, memory: Memory, array: Array) -> Marker:
        """Queue a copy to the device. The array must stay as it is until the marker is reached."""

    @abc.abstractmethod
    def _read(self, reads: Sequence[Read]) -> None:
        """Queue the copies to the host, and wait once for them all."""

    @abc.abstractmethod
    def _compile(self, source: str) -> bytes: ...

    @abc.abstractmethod
    def _load(self, binary: bytes) -> Kernel: ...
