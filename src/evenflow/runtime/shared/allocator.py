"""Host memory. Large blocks are aligned and reused, because touching fresh pages costs as much as a kernel."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from evenflow.core import system
from evenflow.core.shapes import ceil_div
from evenflow.runtime.interface import Array

_BYTE = np.dtype(np.uint8)
_ALIGNMENT = 64
_SMALLEST_POOLED = 32 << 10
_IDLE_ALLOWANCE = 64 << 20
_SMALLEST_CHECKED = 16 << 20  # filling this much takes far longer than asking how much memory is left


class _Block(np.ndarray[Any, Any]):
    """Pooled memory, which is leased out as a plain array.

    NumPy shortens a chain of bases only among arrays of one class, so each view of that array keeps it alive.
    """

    __slots__ = ("lease", "start")
    start: int  # the first aligned byte
    lease: _Lease | None


class _Lease(weakref.ref[Array]):
    """A weak reference to a leased array, whose callback returns the block to the pool when the array dies.

    The callback runs no Python code. A `__del__` would, and could swallow a Ctrl-C.
    """

    __slots__ = ("block",)
    block: _Block


class Pool:
    """Idle blocks by size. Idle ones are freed when it holds over a quarter more than was ever in use at once.

    There is no lock, as a block can come back in the middle of any line: a list's `pop` and `append` are atomic.
    """

    def __init__(self) -> None:
        self._idle: dict[int, list[_Lease]] = {}
        self._peak = 0
        self.held = 0

    def allocator(self, nbytes: int) -> Callable[[], Array]:
        # Sixteen sizes to each doubling, so that shapes which vary still find a block.
        step = 1 << (nbytes.bit_length() - 5)
        size = ceil_div(nbytes, step) * step
        idle = self._idle.setdefault(size, [])
        give_back = idle.append

        def allocate() -> Array:
            try:
                block = idle.pop().block
            except IndexError:
                block = self._grow(size, nbytes)
            array: Array = np.ndarray(nbytes, _BYTE, block, block.start)
            block.lease = lease = _Lease(array, give_back)
            lease.block = block
            return array

        return allocate

    def retire(self, array: Array) -> None:
        """Free the array's block when the array dies, and do not keep it for reuse."""
        if type(block := array.base) is _Block and block.lease is not None:
            block.lease = None
            self.held -= block.nbytes - _ALIGNMENT

    def _grow(self, size: int, wanted: int) -> _Block:
        block = _new_block(size, wanted)
        if block is None:
            self._shrink_to(0)
            if (block := _new_block(size, wanted)) is None:
                raise RuntimeError(f"cannot allocate {wanted:,} bytes: there is not enough memory")
        self.held += size
        self._peak = max(self._peak, self.held - sum(each * len(idle) for each, idle in self._idle.copy().items()))
        self._shrink_to(self._peak + max(self._peak // 4, _IDLE_ALLOWANCE))
        return block

    def _shrink_to(self, limit: int) -> None:
        for size, idle in sorted(self._idle.copy().items(), reverse=True):
            while idle and self.held > limit:
                with contextlib.suppress(IndexError):
                    idle.pop().block.lease = None  # breaks their reference cycle
                    self.held -= size


def _new_block(size: int, wanted: int) -> _Block | None:
    """A block of `size` bytes, or None if there is not enough memory to fill `wanted` of them."""
    if wanted >= _SMALLEST_CHECKED and wanted > system.memory_left():
        return None
    try:
        block = _Block(size + _ALIGNMENT, _BYTE)
    except (MemoryError, ValueError):
        return None
    block.start = -block.ctypes.data % _ALIGNMENT
    return block


POOL = Pool()


def allocator(nbytes: int) -> Callable[[], Array]:
    if nbytes < _SMALLEST_POOLED:
        return functools.partial(np.empty, nbytes, _BYTE)
    return POOL.allocator(nbytes)
