"""What the kernels need of a GPU's driver: memory, a compiler and one queue that runs commands in order."""

from __future__ import annotations

import abc
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflow.core.devices import OutOfMemoryError
from evenflow.runtime.interface import Array, Contraction, Launch
from evenflow.runtime.shared import disk_cache

GROUP = 256  # threads to a block. It is the same on every device, so that sums round alike.
_MAX_BLOCKS = 2**31 - 1
_FIRST_PROCESS = os.getpid()

Memory = Any  # the driver's handle, which a kernel takes as a pointer
Kernel = Callable[[int, Sequence[object]], None]  # queues a number of thread blocks, with these arguments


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


class Driver(abc.ABC):
    """The memory, compiler and queue of one device.

    Kernels are written in the subset that OpenCL C and CUDA C++ share, after a `prelude` that defines:

    - the types i8 to i64, u8 to u64, f32 and f64, and as_i32, as_f32, as_i64 and as_f64, which keep the bits
    - the qualifiers KERNEL, DEVICE (of a function), GLOBAL (of a pointer) and SHARED (of a block's array)
    - THREAD (within its block), BLOCK, BLOCKS, BARRIER() and atomic_or
    """

    def __init__(self, label: str, gpu: Gpu, prelude: str, toolchain: object) -> None:
        """The `repr` of `toolchain` must cover all that decides a binary besides its source, as it keys the cache."""
        self.label, self.gpu = label, gpu
        self.peak_used = self.peak_held = 0
        self._prelude, self._toolchain = f"#define GROUP {GROUP}\n{prelude}", toolchain
        self._kernels: dict[str, Kernel] = {}

    def allocate(self, nbytes: int) -> DeviceBuffer:
        require_own_process()
        try:
            memory = self._allocate(max(nbytes, 1))
        except (MemoryError, OverflowError):
            raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes: {self.label} is out of memory") from None
        used, held = self.usage()
        self.peak_used, self.peak_held = max(self.peak_used, used), max(self.peak_held, held)
        return DeviceBuffer(memory, nbytes)

    def uploaded(self, array: Array) -> DeviceBuffer:
        buffer = self.allocate(array.nbytes)
        if array.nbytes:
            self._write(buffer.memory, np.ascontiguousarray(array))
        return buffer

    def downloaded(self, buffer: DeviceBuffer, start: int, nbytes: int) -> Array:
        """A host copy of `nbytes` bytes from `start`, read after everything that is queued has run."""
        require_own_process()
        array = np.empty(nbytes, np.uint8)
        if nbytes:
            self._read(buffer.memory, start, array)
        return array

    def kernel(self, source: str) -> Kernel:
        """The compiled function `run` of a source, from the caches if it is there."""
        if source not in self._kernels:
            require_own_process()
            self._kernels[source] = _checked(self._load(self._binary(self._prelude + source)))
        return self._kernels[source]

    def _binary(self, source: str) -> bytes:
        name = f"evenflow_{hashlib.sha256(f'{self._toolchain!r}{source}'.encode()).hexdigest()[:40]}"
        return disk_cache.read(name) or disk_cache.compile_and_store(name, lambda: self._compile(source))

    def library_product(self, contraction: Contraction) -> Launch | None:
        """The launch of the vendor's own matrix product, if there is one that can do this."""
        return None

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for everything that is queued."""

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
    def _write(self, memory: Memory, array: Array) -> None: ...

    @abc.abstractmethod
    def _read(self, memory: Memory, start: int, array: Array) -> None: ...

    @abc.abstractmethod
    def _compile(self, source: str) -> bytes: ...

    @abc.abstractmethod
    def _load(self, binary: bytes) -> Kernel: ...


def require_own_process() -> None:
    """Raise in a forked child: a driver's threads do not survive a fork, so a call there would hang."""
    if os.getpid() != _FIRST_PROCESS:
        raise RuntimeError("a GPU cannot be used in a process that was forked after its first use; use `cpu` there")


def _checked(kernel: Kernel) -> Kernel:
    def queue(blocks: int, arguments: Sequence[object]) -> None:
        require_own_process()
        if blocks > _MAX_BLOCKS:
            raise RuntimeError(f"the op needs {blocks:,} blocks of threads, and a GPU runs at most {_MAX_BLOCKS:,}")
        kernel(blocks, arguments)

    return queue
