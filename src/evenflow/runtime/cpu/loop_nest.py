"""Loop nests over strided operands, cut into pieces for the pool.

Any number of dimensions runs as three: outer, rows and columns. Rows and columns are plain loops, and the outer index
is taken apart by division. All sizes and strides are parameters, so a kernel serves every shape. The cut depends on
the shape alone, never on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu.builder import Value, Variable, literal, loop, smaller
from evenflow.runtime.cpu.launcher import Kernel
from evenflow.runtime.shared.dims import Dim, even_step, unit_dim, volume

_COLUMN_MULTIPLE = 64  # pieces hold whole vectors and whole cache lines


class Nest:
    """The plan of a nest, with about `piece_size` points to a piece."""

    def __init__(self, dims: Sequence[Dim], operands: int, piece_size: int, column_limit: int | None = None) -> None:
        *outer, rows, columns = [unit_dim(operands)] * (2 - len(dims)) + list(dims)
        column_limit = column_limit or piece_size
        column_step = min(columns.size, even_step(columns.size, column_limit, min(column_limit, _COLUMN_MULTIPLE)))
        row_step = even_step(rows.size, piece_size // column_step)
        outer_step = even_step(volume(outer), piece_size // (column_step * row_step))
        sizes, steps = (volume(outer), rows.size, columns.size), (outer_step, row_step, column_step)
        counts = [ceil_div(size, step) for size, step in zip(sizes, steps, strict=True)]
        self.columns = columns
        self.pieces = math.prod(counts)
        self.words = [*sizes, *steps, *counts[1:], *rows.strides, *columns.strides, len(outer)]
        self.words += [word for dim in reversed(outer) for word in (dim.size, *dim.strides)]


class Span(NamedTuple):
    start: Value
    stop: Value


class Piece(NamedTuple):
    outer: Span
    rows: Span
    columns: Span


class NestCode:
    """The loops of a nest. It reads the words of a `Nest`."""

    def __init__(self, kernel: Kernel, operands: int) -> None:
        self._sizes, self._steps, self._counts = kernel.take(3), kernel.take(3), kernel.take(2)
        self._row_strides, self.column_strides = kernel.take(operands), kernel.take(operands)
        (self._rank,) = kernel.take(1)
        self._outer = kernel.take_block(self._rank * (1 + operands))
        self.origin = [literal(0)] * operands

    def piece(self, number: Value) -> Piece:
        row_count, column_count = self._counts
        indices = (number // column_count // row_count, number // column_count % row_count, number % column_count)
        starts = [index * step for index, step in zip(indices, self._steps, strict=True)]
        bounds = zip(starts, self._steps, self._sizes, strict=True)
        return Piece(*(Span(start, smaller(start + step, size)) for start, step, size in bounds))

    def whole(self) -> Piece:
        return Piece(*(Span(literal(0), size) for size in self._sizes))

    def rows(self, piece: Piece, origin: Sequence[Value]) -> Iterator[list[Value]]:
        """Each operand's offset at column 0 of each row."""
        for outer in loop(*piece.outer):
            offsets, rest = [Variable(offset) for offset in origin], Variable(outer)
            for dim in loop(0, self._rank):
                words = self._outer + dim * (1 + len(offsets))
                index, rest.value = rest.value % words[0], rest.value // words[0]
                for operand, offset in enumerate(offsets):
                    offset.value += index * words[1 + operand]
            for row in loop(*piece.rows):
                yield advanced([offset.value for offset in offsets], self._row_strides, row)

    def points(self, piece: Piece, origin: Sequence[Value]) -> Iterator[list[Value]]:
        """Each operand's offset at each point."""
        for offsets in self.rows(piece, origin):
            for column in loop(*piece.columns):
                yield advanced(offsets, self.column_strides, column)


def advanced(offsets: Sequence[Value], strides: Sequence[Value], count: Value) -> list[Value]:
    return [offset + stride * count for offset, stride in zip(offsets, strides, strict=True)]
