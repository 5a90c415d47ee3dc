"""The frame of every kernel: its entry function, its operands, its parameters and its loop over tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from evenflow.core.dtypes import DType
from evenflow.runtime.cpu import pool
from evenflow.runtime.cpu.builder import Pointer, Value, Variable, define, loop


class Kernel:
    """What the code of a kernel is given: its operands, and its parameters in the order that they were packed."""

    def __init__(self, operands: Value, parameters: Value, first: Value, last: Value, scratch: Value) -> None:
        self.operands = Pointer.at(operands)
        self._free = pool.aligned_scratch(scratch)
        self.faults = Variable(0)
        self._cursor, self._first, self._last = Pointer.at(parameters), first, last

    def take(self, count: int) -> list[Value]:
        """The next `count` parameters."""
        block = self.take_block(count)
        return [block[index] for index in range(count)]

    def take_block(self, count: Value | int) -> Pointer:
        """A pointer to the next `count` parameters."""
        block, self._cursor = self._cursor, self._cursor + count
        return block

    def take_scratch(self, dtype: DType, count: Value | int) -> Pointer:
        """Room for `count` elements in the thread's scratch memory, which only a kernel that uses the pool has."""
        start, self._free = self._free, self._free + ((count * dtype.itemsize + 63) & -64)
        return start.to(dtype)

    def operand(self, index: Value | int, dtype: DType) -> Pointer:
        return Pointer.at(self.operands[index], dtype)

    def tasks(self) -> Iterator[Value]:
        """A loop over the numbers of the tasks that this call must run."""
        return loop(self._first, self._last)


def define_kernel(body: Callable[[Kernel], None]) -> None:
    """Write a kernel's entry function around `body`. The function returns the bits of any `Fault`."""

    def entry(*arguments: Value) -> Value:
        kernel = Kernel(*arguments)
        body(kernel)
        return kernel.faults.value

    define(entry, 5, entry=True)
