"""Host memory. Large blocks are aligned and reused, because touching fresh pages costs as much as a kernel."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from evenflow.backends.interface import Array
from evenflow.core import system

_BYTE = np.dtype(np.uint8)
_ALIGNMENT = 64
_SMALLEST_POOLED = 32 << 10
_IDLE_ALLOWANCE = 64 << 20
_SMALLEST_CHECKED = 16 << 20  # beside filling this much, asking what is left costs nothing


class _Block:
    __slots__ = ("address", "memory")

    def __init__(self, nbytes: int) -> None:
        self.memory = np.empty(nbytes + _ALIGNMENT, _BYTE)
        self.address = -(-self.memory.ctypes.data // _ALIGNMENT) * _ALIGNMENT


class _Lease:
    """The base of the array that is handed out. It dies with the last view of it."""

    __slots__ = ("__array_interface__", "__weakref__", "receipt")

    def __init__(self, block: _Block, nbytes: int, idle: list[_Receipt]) -> None:
        self.receipt = _Receipt(self, idle.append)
        self.receipt.block = block
        self.__array_interface__: dict[str, Any] = {
            "data": (block.address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


class _Receipt(weakref.ref[_Lease]):
    """Brings a block back when its lease dies. That runs no Python code, where a `__del__` would swallow Ctrl-C."""

    __slots__ = ("block",)
    block: _Block


class Pool:
    """Idle blocks by size. It grows only while it holds under a quarter more than was ever in use at once.

    There is no lock, as a block can come back in the middle of any line: a list's `pop` and `append` are atomic.
    """

    def __init__(self) -> None:
        self._idle: dict[int, list[_Receipt]] = {}
        self._peak = 0
        self.held = 0

    def allocate(self, nbytes: int) -> Array:
        # Sixteen sizes to each doubling, so that shapes which vary still find a block.
        step = 1 << (nbytes.bit_length() - 5)
        size = -(-nbytes // step) * step
        idle = self._idle.setdefault(size, [])
        try:
            block = idle.pop().block
        except IndexError:
            block = self._grow(size, nbytes)
        return np.asarray(_Lease(block, nbytes, idle))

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
                del idle[-1:]
                self.held -= size


def _new_block(size: int, wanted: int) -> _Block | None:
    """A block of `size` bytes, if the `wanted` ones of them can be filled."""
    if wanted >= _SMALLEST_CHECKED and wanted > system.memory_left():
        return None
    try:
        return _Block(size)
    except (MemoryError, ValueError):
        return None


POOL = Pool()


def allocator(nbytes: int) -> Callable[[], Array]:
    if nbytes < _SMALLEST_POOLED:
        return functools.partial(np.empty, nbytes, _BYTE)
    return functools.partial(POOL.allocate, nbytes)
