"""Loop nests over strided operands, split into tasks for the thread pool.

Any number of dimensions runs as three loops: outer, rows and columns. Rows and columns are plain loops, and the outer
index is split into its dimensions by division. All sizes and strides are parameters, so a kernel serves every shape.
The tasks depend on the shape alone, never on the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu.builder import Value, Variable, literal, loop, smaller
from evenflow.runtime.cpu.kernel import Kernel
from evenflow.runtime.shared.dims import Dim, even_step, unit_dim, volume

_COLUMN_MULTIPLE = 64  # tasks hold whole vectors and whole cache lines


class LoopNest:
    """The plan of a loop nest, with about `task_size` points in each task. `words` are the kernel's parameters."""

    def __init__(self, dims: Sequence[Dim], operands: int, task_size: int, column_limit: int | None = None) -> None:
        *outer, (rows, row_strides), self.columns = dims if len(dims) > 1 else ([unit_dim(operands)] * 2 + [*dims])[-2:]
        (columns, column_strides), planes, limit = self.columns, volume(outer), column_limit or task_size
        if planes * rows * columns <= task_size and columns <= limit:
            self.tasks, self.words = 1, [planes, rows, columns, planes, rows, columns, 1, 1]
        else:
            across = (
                columns if columns <= limit else min(columns, even_step(columns, limit, min(limit, _COLUMN_MULTIPLE)))
            )
            down = even_step(rows, task_size // across)
            deep = even_step(planes, task_size // (across * down))
            row_count, column_count = ceil_div(rows, down), ceil_div(columns, across)
            self.tasks = ceil_div(planes, deep) * row_count * column_count
            self.words = [planes, rows, columns, deep, down, across, row_count, column_count]
        self.words += (*row_strides, *column_strides, len(outer))
        for size, strides in reversed(outer):
            self.words += (size, *strides)


class Span(NamedTuple):
    start: Value
    stop: Value


class Bounds(NamedTuple):
    """The ranges of the three loops that one task covers."""

    outer: Span
    rows: Span
    columns: Span


class LoopNestCode:
    """Writes the loops of a nest, whose parameters at run time are the `words` of a `LoopNest`."""

    def __init__(self, kernel: Kernel, operands: int) -> None:
        self._sizes, self._steps, self._counts = kernel.take(3), kernel.take(3), kernel.take(2)
        self._row_strides, self.column_strides = kernel.take(operands), kernel.take(operands)
        (self._rank,) = kernel.take(1)
        self._outer = kernel.take_block(self._rank * (1 + operands))
        self.origin = [literal(0)] * operands

    def bounds(self, task: Value) -> Bounds:
        row_count, column_count = self._counts
        indices = (task // column_count // row_count, task // column_count % row_count, task % column_count)
        starts = [index * step for index, step in zip(indices, self._steps, strict=True)]
        ranges = zip(starts, self._steps, self._sizes, strict=True)
        return Bounds(*(Span(start, smaller(start + step, size)) for start, step, size in ranges))

    def whole(self) -> Bounds:
        return Bounds(*(Span(literal(0), size) for size in self._sizes))

    def planes(self, bounds: Bounds, origin: Sequence[Value]) -> Iterator[list[Value]]:
        """Each operand's offset at row 0 and column 0 of each outer index."""
        for outer in loop(*bounds.outer):
            offsets, rest = [Variable(offset) for offset in origin], Variable(outer)
            for dim in loop(0, self._rank):
                words = self._outer + dim * (1 + len(offsets))
                index, rest.value = rest.value % words[0], rest.value // words[0]
                for operand, offset in enumerate(offsets):
                    offset.value += index * words[1 + operand]
            yield [offset.value for offset in offsets]

    def at_row(self, plane: Sequence[Value], row: Value) -> list[Value]:
        return advanced(plane, self._row_strides, row)

    def rows(self, bounds: Bounds, origin: Sequence[Value]) -> Iterator[list[Value]]:
        """Each operand's offset at column 0 of each row."""
        for plane in self.planes(bounds, origin):
            for row in loop(*bounds.rows):
                yield self.at_row(plane, row)

    def points(self, bounds: Bounds, origin: Sequence[Value]) -> Iterator[list[Value]]:
        """Each operand's offset at each point."""
        for offsets in self.rows(bounds, origin):
            for column in loop(*bounds.columns):
                yield advanced(offsets, self.column_strides, column)


def advanced(offsets: Sequence[Value], strides: Sequence[Value], count: Value) -> list[Value]:
    """Each operand's offset after `count` steps of its stride."""
    return [offset + stride * count for offset, stride in zip(offsets, strides, strict=True)]
