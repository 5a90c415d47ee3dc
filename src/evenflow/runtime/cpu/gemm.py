"""The contraction kernel: a packed, register-tiled matrix product.

The output is cut into blocks. For each stretch of depth, a block packs its part of the right operand into panels that
stay in the second-level cache. Each group of `TILE_ROWS` left rows then sweeps those panels, with a tile of the
output in registers. Left rows that are contiguous are read where they lie, so weights are seldom copied.
Where blocks are few, each is several pieces of some rows. A thread keeps its panels from one to the next, so small
pieces cost little, and a thread that is done can help a slower one.
A few columns past the last whole vector, as an image of 7 by 7 has, are dot products along the depth instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core.dtypes import DType, int64
from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    branches,
    literal,
    loop,
    multiply_add,
    select,
    smaller,
    stack_array,
    strips,
    target,
    when,
)
from evenflow.runtime.cpu.gemm_packing import ONE_RUN, TABLE_PADDING, Index, classify, is_one_run, squares, transposed
from evenflow.runtime.cpu.launcher import Kernel, define_kernel
from evenflow.runtime.cpu.pool import SCRATCH_BYTES
from evenflow.runtime.cpu.target import Target

TILE_ROWS = 6
ROW_GROUP = 48  # left rows packed at a time: whole tiles, whole vectors and whole cache lines
MAX_DEPTH_STEP = 512
MAX_COLUMN_STEP = 1024
PANEL_BYTES = 256 << 10
KEPT_PANEL_BYTES = SCRATCH_BYTES - (512 << 10)  # the rest is for the tables and the left operand
_LEFT_PITCH = MAX_DEPTH_STEP + 16  # not a power of two, so that rows fall in different cache sets
_UNROLL = 8


class Tile(NamedTuple):
    lanes: int
    vectors: int

    @classmethod
    def of(cls, dtype: DType, processor: Target) -> Tile:
        # Three quarters of the registers accumulate.
        return cls(min(processor.lanes(dtype), 16), processor.registers * 3 // 4 // TILE_ROWS)

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors

    @property
    def most_odd_columns(self) -> int:
        return self.lanes // 2


class Blocking(NamedTuple):
    """The kernel's first parameters. The depth is cut into slices, which each have an output of their own."""

    rows: int
    columns: int
    depth: int
    row_step: int
    column_step: int
    depth_step: int
    slice_depth: int
    slice_stride: int
    piece_rows: int
    panel_stride: int  # from one stretch of depth to the next, or 0 if a block is one piece and they share a place
    is_row_major: bool  # pieces are numbered as the output lies, so a thread keeps the part that it has in other ops


def write_gemm(dtype: DType, left_along_depth: bool, right_along_depth: bool) -> None:
    """The flags say along which index each operand is loaded."""
    define_kernel(lambda kernel: _Gemm(kernel, dtype, left_along_depth, right_along_depth).write())


class _Gemm:
    def __init__(self, kernel: Kernel, dtype: DType, left_along_depth: bool, right_along_depth: bool) -> None:
        self.kernel, self.dtype, self.tile = kernel, dtype, Tile.of(dtype, target())
        self.left_along_depth, self.right_along_depth = left_along_depth, right_along_depth
        self.sizes, self.steps = kernel.take(3), kernel.take(3)
        self.slice_depth, self.slice_stride, self.piece_rows, self.panel_stride, self.is_row_major = kernel.take(5)
        self.batch, self.rows, self.columns, self.depth = (Index(kernel, count) for count in (3, 2, 2, 2))

        self._free = kernel.scratch
        self.packed_block = self._carve(int64, 1)  # 1 + the number of the block whose panels are there
        self.out_rows, self.left_rows = (self._carve(int64, 2 * ROW_GROUP + TABLE_PADDING) for _ in range(2))
        self.left_depth, self.right_depth = (self._carve(int64, MAX_DEPTH_STEP + TABLE_PADDING) for _ in range(2))
        self.out_columns, self.right_columns, self.out_kinds, self.kinds = (
            self._carve(int64, MAX_COLUMN_STEP + TABLE_PADDING) for _ in range(4)
        )
        self.left_block = self._carve(dtype, ROW_GROUP * _LEFT_PITCH)
        self.odd_columns = self._carve(dtype, self.tile.most_odd_columns * MAX_DEPTH_STEP)
        self.panels = self._free.to(dtype)

    def _carve(self, dtype: DType, count: int) -> Pointer:
        start, self._free = self._free, self._free + ceil_div(count * dtype.itemsize, 64) * 64
        return start.to(dtype)

    def write(self) -> None:
        steps = (self.steps[0], self.steps[1], self.slice_depth)
        down, across, slices = ((size + step - 1) // step for size, step in zip(self.sizes, steps, strict=True))
        pieces = (self.steps[0] + self.piece_rows - 1) // self.piece_rows
        for piece in self.kernel.pieces():
            number = piece // pieces
            block, copy = number % (down * across), number // (down * across)
            by_rows, by_columns = (block // across, block % across), (block % down, block // down)
            indices = [
                *(select(self.is_row_major != 0, *pair) for pair in zip(by_rows, by_columns, strict=True)),
                copy % slices,
            ]
            bounds = zip(indices, steps, self.sizes, strict=True)
            spans = [(index * step, smaller((index + 1) * step, size)) for index, step, size in bounds]
            out, left, right = (
                Pointer.at(self.kernel.operands[index], self.dtype) + offset
                for index, offset in enumerate(self.batch.offsets(copy // slices))
            )
            first_row = spans[0][0] + piece % pieces * self.piece_rows
            spans[0], out = (first_row, spans[0][1]), out + indices[2] * self.slice_stride
            with when(first_row < spans[0][1]):
                self._piece(out, left, right, spans, packs=self.packed_block[0] != number + 1)
                self.packed_block[0] = number + 1

    def _piece(
        self, out: Pointer, left: Pointer, right: Pointer, spans: Sequence[tuple[Value, Value]], packs: Value
    ) -> None:
        (first_row, block_end), (first_column, last_column), (first_depth, last_depth) = spans
        last_row, columns = smaller(first_row + self.piece_rows, block_end), last_column - first_column
        self.columns.tabulate(first_column, columns, [self.out_columns, self.right_columns])
        odd = columns % self.tile.lanes
        odd = select(odd <= self.tile.most_odd_columns, odd, 0)
        columns -= odd
        classify(self.out_columns, columns, self.tile.lanes, self.out_kinds)
        for start in loop(first_depth, last_depth, self.steps[2]):
            depth = smaller(last_depth - start, self.steps[2])
            self.depth.tabulate(start, depth, [self.left_depth, self.right_depth])
            pitch = (depth + (self.tile.lanes - 1)) & -self.tile.lanes
            panels = self.panels + (start - first_depth) // self.steps[2] * self.panel_stride
            with when(packs):
                self._pack_right(right, panels, columns, depth, pitch)
            for column in loop(0, odd):
                line = right + self.right_columns[columns + column]
                for level in loop(0, depth):
                    self.odd_columns[column * MAX_DEPTH_STEP + level] = line[self.right_depth[level]]
            in_place = is_one_run(self.left_depth, depth)
            for group in loop(first_row, last_row, ROW_GROUP):
                # The tables reach a group further, for prefetching.
                self.rows.tabulate(group, smaller(block_end - group, 2 * ROW_GROUP), [self.out_rows, self.left_rows])
                rows = smaller(last_row - group, ROW_GROUP)
                with when(~in_place):
                    self._pack_left(left, rows, depth)
                for row in loop(0, rows, TILE_ROWS):
                    lines = self._lines(left, row, rows, in_place)
                    for column in loop(0, columns, self.tile.columns):
                        upcoming = self._upcoming(left, row, column // self.tile.columns, in_place)
                        sweep = _Sweep(lines, panels + column * pitch, depth, *upcoming)
                        self._tile(sweep, out, row, column, columns - column, start != first_depth)
                    for column in loop(0, odd):
                        sums = _dots(lines, self.odd_columns + column * MAX_DEPTH_STEP, depth, self.tile.lanes)
                        self._put(sums, out + self.out_columns[columns + column], row, start != first_depth)

    def _lines(self, left: Pointer, row: Value, rows: Value, in_place: Value) -> list[Pointer]:
        """The left rows of a tile. Those past the edge repeat the last."""
        base = select(in_place, (left + self.left_depth[0]).address(), self.left_block.address())
        numbers = [smaller(row + index, rows - 1) for index in range(TILE_ROWS)]
        return [Pointer.at(base, self.dtype) + select(in_place, self.left_rows[n], n * _LEFT_PITCH) for n in numbers]

    def _upcoming(self, left: Pointer, row: Value, panel: Value, in_place: Value) -> tuple[Pointer, Pointer]:
        """A left row that is needed soon, and its offsets by depth. The sweeps share such rows out among them."""
        if self.left_along_depth:
            ahead = select(in_place, TILE_ROWS, ROW_GROUP) + (panel + row // TILE_ROWS) % TILE_ROWS
            return left + self.left_rows[row + ahead], self.left_depth
        # Neighbouring rows share cache lines, but each level of the depth has its own.
        return left + self.left_rows[row + (ROW_GROUP + TILE_ROWS - 1)], self.left_depth + panel % _UNROLL

    def _pack_right(self, right: Pointer, panels: Pointer, columns: Value, depth: Value, pitch: Value) -> None:
        """Panels of [depth, tile columns]."""
        by_column, by_depth = (self.right_columns, columns), (self.right_depth, depth)
        lines, steps = (by_column, by_depth) if self.right_along_depth else (by_depth, by_column)
        for line, step, vectors in squares(right, *lines, *steps, self.tile.lanes, self.kinds):
            column, level = (line, step) if self.right_along_depth else (step, line)
            within = column % self.tile.columns
            corner = panels + ((column - within) * pitch + level * self.tile.columns + within)
            for index, vector in enumerate(transposed(vectors) if self.right_along_depth else vectors):
                (corner + index * self.tile.columns).store(vector)

    def _pack_left(self, left: Pointer, rows: Value, depth: Value) -> None:
        """A block of [rows, depth]."""
        by_row, by_depth = (self.left_rows, rows), (self.left_depth, depth)
        lines, steps = (by_row, by_depth) if self.left_along_depth else (by_depth, by_row)
        for line, step, vectors in squares(left, *lines, *steps, self.tile.lanes, self.kinds):
            row, level = (line, step) if self.left_along_depth else (step, line)
            corner = self.left_block + (row * _LEFT_PITCH + level)
            for index, vector in enumerate(vectors if self.left_along_depth else transposed(vectors)):
                (corner + index * _LEFT_PITCH).store(vector)

    def _tile(self, sweep: _Sweep, out: Pointer, row: Value, column: Value, remaining: Value, adds: Value) -> None:
        lanes = self.tile.lanes
        needed = smaller((remaining + (lanes - 1)) // lanes, self.tile.vectors)
        for index in range(TILE_ROWS):
            (out + self.out_rows[row + index] + self.out_columns[column + (self.tile.columns - 1)]).prefetch()
        for vectors in range(1, self.tile.vectors + 1):
            with when(needed == vectors):
                for index, sums in enumerate(sweep.multiply(self.tile, vectors)):
                    self._store(sums, out, row, column + index * lanes, smaller(remaining - index * lanes, lanes), adds)

    def _store(self, sums: list[Value], out: Pointer, row: Value, column: Value, count: Value, adds: Value) -> None:
        """Write one vector of each row of a tile."""
        lanes = self.tile.lanes
        for is_contiguous in branches(self.out_kinds[column // lanes] == ONE_RUN):
            if is_contiguous:
                self._put(sums, out + self.out_columns[column], row, adds)
                continue
            spilled = stack_array(self.dtype, TILE_ROWS * lanes)
            for index, vector in enumerate(sums):
                (spilled + index * lanes).store(vector)
            for lane in loop(0, count):
                values = [spilled[lane + index * lanes] for index in range(TILE_ROWS)]
                self._put(values, out + self.out_columns[column + lane], row, adds)

    def _put(self, values: Sequence[Value], column: Pointer, row: Value, adds: Value) -> None:
        # Rows past the edge repeat the last one. Reading all before writing any makes that harmless.
        places = [column + self.out_rows[row + index] for index in range(TILE_ROWS)]
        for adding in branches(adds):
            totals = [v + p.load(v.lanes) if adding else v for p, v in zip(places, values, strict=True)]
            for place, total in zip(places, totals, strict=True):
                place.store(total)


def _dots(lines: Sequence[Pointer], column: Pointer, depth: Value, lanes: int) -> list[Value]:
    """The product of each left row with one column, in vectors along the depth."""
    zero = literal(0, column.dtype)
    sums = {width: [Variable(zero.splat(width)) for _ in lines] for width in (lanes, 1)}
    for level, width in strips(0, depth, (lanes, 1)):
        right = (column + level).load(width)
        for line, total in zip(lines, sums[width], strict=True):
            total.value = multiply_add((line + level).load(width), right, total.value)
    vectors = [total.value for total in sums[lanes]]
    while half := vectors[0].lanes // 2:
        vectors = [vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half)) for vector in vectors]
    return [vector + rest.value for vector, rest in zip(vectors, sums[1], strict=True)]


class _Sweep(NamedTuple):
    """One pass of some left rows over one panel."""

    lines: list[Pointer]
    panel: Pointer
    depth: Value
    upcoming: Pointer  # a left row to fetch meanwhile
    upcoming_offsets: Pointer

    def multiply(self, tile: Tile, vectors: int) -> list[list[Value]]:
        """The sums, as [vector][row]."""
        zero = literal(0, self.panel.dtype).splat(tile.lanes)
        sums = [[Variable(zero) for _ in self.lines] for _ in range(vectors)]
        for start, count in strips(0, self.depth, (_UNROLL, 1)):
            (self.upcoming + self.upcoming_offsets[start]).prefetch()
            for level in (start + offset for offset in range(count)):
                right = [
                    (self.panel + (level * tile.columns + v * tile.lanes)).load(tile.lanes) for v in range(vectors)
                ]
                for row, line in enumerate(self.lines):
                    left = line[level].splat(tile.lanes)
                    for vector in range(vectors):
                        sums[vector][row].value = multiply_add(left, right[vector], sums[vector][row].value)
        return [[variable.value for variable in column] for column in sums]
