"""The contraction kernel: a packed matrix product (GEMM), in the manner and the words of BLIS.

It computes `out[m, n] = left[m, k] @ right[k, n]`, where k is called the depth. `gemm_plan.py` cuts the output into
blocks of at most NC columns, and each block into one or more tasks by rows. A task runs these loops:

    for each KC of the depth:
        pack right[KC, NC] into micro-panels of [KC, NR], which stay in the second-level cache
        for each MC rows:
            pack left[MC, KC], unless its rows are contiguous already (so weights are seldom copied)
            for each MR rows, which are a left micro-panel:
                for each NR columns, which are a right micro-panel:
                    microkernel: sum an [MR, NR] microtile in registers over KC, and store it or add it to `out`
                for each edge column:
                    MR dot products along the depth

The loops over MR and NR are nested the other way round than in BLIS: one left micro-panel meets every right one.
Edge columns are the few past the last whole vector, such as the 49th of a 7 by 7 image.

With few blocks, each is split into several tasks. A thread keeps the packed right operand from one task of a block
to the next, so small tasks cost little, and a thread that is done can help a slower one.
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
from evenflow.runtime.cpu.gemm_packing import (
    CONTIGUOUS,
    TABLE_PADDING,
    Index,
    classify,
    is_contiguous_table,
    load_squares,
    transposed,
)
from evenflow.runtime.cpu.launcher import Kernel, define_kernel
from evenflow.runtime.cpu.pool import SCRATCH_BYTES
from evenflow.runtime.cpu.target import Target

MR = 6  # rows of a microtile
MC = 48  # left rows packed at a time: whole microtiles, whole vectors and whole cache lines
MAX_KC = 512  # the plan chooses KC and NC for each shape, up to these
MAX_NC = 1024
PACKED_RIGHT_BYTES = 256 << 10  # the limit on one packed [KC, NC] block
# The limit on all that a thread keeps packed between tasks. The rest is for the offset tables and the left operand.
KEPT_RIGHT_BYTES = SCRATCH_BYTES - (512 << 10)
_LEFT_PITCH = MAX_KC + 16  # not a power of two, so that rows fall in different cache sets
_UNROLL = 8


class Microtile(NamedTuple):
    """The part of the output that the microkernel holds in registers: MR rows of `vectors` vectors each."""

    lanes: int
    vectors: int

    @classmethod
    def of(cls, dtype: DType, processor: Target) -> Microtile:
        # Three quarters of the registers hold sums, and the rest hold operands.
        return cls(min(processor.lanes(dtype), 16), processor.registers * 3 // 4 // MR)

    @property
    def nr(self) -> int:
        return self.lanes * self.vectors

    @property
    def max_edge_columns(self) -> int:
        """Up to this many leftover columns are computed as dot products. More are padded to a whole vector."""
        return self.lanes // 2


class Blocking(NamedTuple):
    """The kernel's first parameters. The depth may be split into slices (split-K), each with its own output."""

    rows: int
    columns: int
    depth: int
    block_rows: int
    nc: int
    kc: int
    slice_depth: int
    slice_stride: int
    task_rows: int
    packed_stride: int  # from one packed [KC, NC] block to the next, or 0 if each overwrites the one before
    is_row_major: bool  # tasks follow the output's memory order, so a thread gets the same part as in other ops


def write_gemm(dtype: DType, left_along_depth: bool, right_along_depth: bool) -> None:
    """Write the kernel. A flag says that an operand is loaded in vectors along the depth, not across it."""
    define_kernel(lambda kernel: _Gemm(kernel, dtype, left_along_depth, right_along_depth).write())


class _Gemm:
    """Writes the kernel's loops. The offset tables and the packed operands live in the thread's scratch memory."""

    def __init__(self, kernel: Kernel, dtype: DType, left_along_depth: bool, right_along_depth: bool) -> None:
        self.kernel, self.dtype, self.tile = kernel, dtype, Microtile.of(dtype, target())
        self.left_along_depth, self.right_along_depth = left_along_depth, right_along_depth
        self.sizes = kernel.take(3)
        self.block_rows, self.nc, self.kc = kernel.take(3)
        self.slice_depth, self.slice_stride, self.task_rows, self.packed_stride, self.is_row_major = kernel.take(5)
        self.batch, self.rows, self.columns, self.depth = (Index(kernel, count) for count in (3, 2, 2, 2))

        self._free = kernel.scratch
        self.packed_block = self._take_scratch(int64, 1)  # 1 + the number of the block that `packed_right` holds
        self.out_rows, self.left_rows = (self._take_scratch(int64, 2 * MC + TABLE_PADDING) for _ in range(2))
        self.left_depth, self.right_depth = (self._take_scratch(int64, MAX_KC + TABLE_PADDING) for _ in range(2))
        self.out_columns, self.right_columns, self.out_patterns, self.patterns = (
            self._take_scratch(int64, MAX_NC + TABLE_PADDING) for _ in range(4)
        )
        self.packed_left = self._take_scratch(dtype, MC * _LEFT_PITCH)
        self.edge_columns = self._take_scratch(dtype, self.tile.max_edge_columns * MAX_KC)
        self.packed_right = self._free.to(dtype)

    def _take_scratch(self, dtype: DType, count: int) -> Pointer:
        start, self._free = self._free, self._free + ceil_div(count * dtype.itemsize, 64) * 64
        return start.to(dtype)

    def write(self) -> None:
        """Write the loop over tasks, which finds each task's matrices and its rows, columns and depth."""
        steps = (self.block_rows, self.nc, self.slice_depth)
        down, across, slices = ((size + step - 1) // step for size, step in zip(self.sizes, steps, strict=True))
        tasks = (self.block_rows + self.task_rows - 1) // self.task_rows
        for task in self.kernel.tasks():
            number = task // tasks
            block, product = number % (down * across), number // (down * across)
            by_rows, by_columns = (block // across, block % across), (block % down, block // down)
            indices = [
                *(select(self.is_row_major != 0, *pair) for pair in zip(by_rows, by_columns, strict=True)),
                product % slices,
            ]
            bounds = zip(indices, steps, self.sizes, strict=True)
            spans = [(index * step, smaller((index + 1) * step, size)) for index, step, size in bounds]
            out, left, right = (
                Pointer.at(self.kernel.operands[index], self.dtype) + offset
                for index, offset in enumerate(self.batch.offsets(product // slices))
            )
            first_row = spans[0][0] + task % tasks * self.task_rows
            spans[0], out = (first_row, spans[0][1]), out + indices[2] * self.slice_stride
            with when(first_row < spans[0][1]):
                self._task(out, left, right, spans, must_pack=self.packed_block[0] != number + 1)
                self.packed_block[0] = number + 1

    def _task(
        self, out: Pointer, left: Pointer, right: Pointer, spans: Sequence[tuple[Value, Value]], must_pack: Value
    ) -> None:
        """Write the loops that the module's docstring shows."""
        (first_row, block_end), (first_column, last_column), (first_depth, last_depth) = spans
        last_row, columns = smaller(first_row + self.task_rows, block_end), last_column - first_column
        self.columns.tabulate(first_column, columns, [self.out_columns, self.right_columns])
        edge = columns % self.tile.lanes
        edge = select(edge <= self.tile.max_edge_columns, edge, 0)
        columns -= edge
        classify(self.out_columns, columns, self.tile.lanes, self.out_patterns)
        for start in loop(first_depth, last_depth, self.kc):
            depth = smaller(last_depth - start, self.kc)
            self.depth.tabulate(start, depth, [self.left_depth, self.right_depth])
            pitch = (depth + (self.tile.lanes - 1)) & -self.tile.lanes
            packed_right = self.packed_right + (start - first_depth) // self.kc * self.packed_stride
            with when(must_pack):
                self._pack_right(right, packed_right, columns, depth, pitch)
            for column in loop(0, edge):
                line = right + self.right_columns[columns + column]
                for k in loop(0, depth):
                    self.edge_columns[column * MAX_KC + k] = line[self.right_depth[k]]
            in_place = is_contiguous_table(self.left_depth, depth)
            for ic in loop(first_row, last_row, MC):
                # The tables reach MC rows further, for prefetching.
                self.rows.tabulate(ic, smaller(block_end - ic, 2 * MC), [self.out_rows, self.left_rows])
                rows = smaller(last_row - ic, MC)
                with when(~in_place):
                    self._pack_left(left, rows, depth)
                for row in loop(0, rows, MR):
                    lines = self._left_micro_panel(left, row, rows, in_place)
                    for column in loop(0, columns, self.tile.nr):
                        prefetch = self._row_to_prefetch(left, row, column // self.tile.nr, in_place)
                        microkernel = _Microkernel(lines, packed_right + column * pitch, depth, *prefetch)
                        self._update_microtile(microkernel, out, row, column, columns - column, start != first_depth)
                    for column in loop(0, edge):
                        sums = _dot_products(lines, self.edge_columns + column * MAX_KC, depth, self.tile.lanes)
                        self._write_rows(sums, out + self.out_columns[columns + column], row, start != first_depth)

    def _left_micro_panel(self, left: Pointer, row: Value, rows: Value, in_place: Value) -> list[Pointer]:
        """Pointers to the MR left rows of a microtile. Rows past the end of the matrix repeat the last one."""
        base = select(in_place, (left + self.left_depth[0]).address(), self.packed_left.address())
        numbers = [smaller(row + index, rows - 1) for index in range(MR)]
        return [Pointer.at(base, self.dtype) + select(in_place, self.left_rows[n], n * _LEFT_PITCH) for n in numbers]

    def _row_to_prefetch(self, left: Pointer, row: Value, panel: Value, in_place: Value) -> tuple[Pointer, Pointer]:
        """A left row that is needed soon, and its offsets by depth. The microkernel calls take such rows in turn."""
        if self.left_along_depth:
            ahead = select(in_place, MR, MC) + (panel + row // MR) % MR
            return left + self.left_rows[row + ahead], self.left_depth
        # Neighbouring rows share cache lines, but each k has a cache line of its own.
        return left + self.left_rows[row + (MC + MR - 1)], self.left_depth + panel % _UNROLL

    def _pack_right(self, right: Pointer, packed_right: Pointer, columns: Value, depth: Value, pitch: Value) -> None:
        """Pack `depth` by `columns` of the right operand, as micro-panels of [depth, NR]."""
        by_column, by_depth = (self.right_columns, columns), (self.right_depth, depth)
        lines, steps = (by_column, by_depth) if self.right_along_depth else (by_depth, by_column)
        for line, step, vectors in load_squares(right, *lines, *steps, self.tile.lanes, self.patterns):
            column, k = (line, step) if self.right_along_depth else (step, line)
            within = column % self.tile.nr
            corner = packed_right + ((column - within) * pitch + k * self.tile.nr + within)
            for index, vector in enumerate(transposed(vectors) if self.right_along_depth else vectors):
                (corner + index * self.tile.nr).store(vector)

    def _pack_left(self, left: Pointer, rows: Value, depth: Value) -> None:
        """Pack `rows` by `depth` of the left operand, with each row contiguous."""
        by_row, by_depth = (self.left_rows, rows), (self.left_depth, depth)
        lines, steps = (by_row, by_depth) if self.left_along_depth else (by_depth, by_row)
        for line, step, vectors in load_squares(left, *lines, *steps, self.tile.lanes, self.patterns):
            row, k = (line, step) if self.left_along_depth else (step, line)
            corner = self.packed_left + (row * _LEFT_PITCH + k)
            for index, vector in enumerate(vectors if self.left_along_depth else transposed(vectors)):
                (corner + index * _LEFT_PITCH).store(vector)

    def _update_microtile(
        self, microkernel: _Microkernel, out: Pointer, row: Value, column: Value, remaining: Value, accumulates: Value
    ) -> None:
        """Run the microkernel on as many vectors as the `remaining` columns need, and store the sums."""
        lanes = self.tile.lanes
        needed = smaller((remaining + (lanes - 1)) // lanes, self.tile.vectors)
        for index in range(MR):
            (out + self.out_rows[row + index] + self.out_columns[column + (self.tile.nr - 1)]).prefetch()
        for vectors in range(1, self.tile.vectors + 1):
            with when(needed == vectors):
                for index, sums in enumerate(microkernel.multiply(self.tile, vectors)):
                    self._store(
                        sums, out, row, column + index * lanes, smaller(remaining - index * lanes, lanes), accumulates
                    )

    def _store(
        self, sums: list[Value], out: Pointer, row: Value, column: Value, count: Value, accumulates: Value
    ) -> None:
        """Write one vector of each row of a microtile, lane by lane if the output's columns are not contiguous."""
        lanes = self.tile.lanes
        for is_contiguous in branches(self.out_patterns[column // lanes] == CONTIGUOUS):
            if is_contiguous:
                self._write_rows(sums, out + self.out_columns[column], row, accumulates)
                continue
            spilled = stack_array(self.dtype, MR * lanes)
            for index, vector in enumerate(sums):
                (spilled + index * lanes).store(vector)
            for lane in loop(0, count):
                values = [spilled[lane + index * lanes] for index in range(MR)]
                self._write_rows(values, out + self.out_columns[column + lane], row, accumulates)

    def _write_rows(self, values: Sequence[Value], column: Pointer, row: Value, accumulates: Value) -> None:
        # Rows past the end repeat the last one. Reading all before writing any makes that harmless.
        places = [column + self.out_rows[row + index] for index in range(MR)]
        for adding in branches(accumulates):
            totals = [v + p.load(v.lanes) if adding else v for p, v in zip(places, values, strict=True)]
            for place, total in zip(places, totals, strict=True):
                place.store(total)


def _dot_products(lines: Sequence[Pointer], column: Pointer, depth: Value, lanes: int) -> list[Value]:
    """The dot product of each left row with one edge column, computed in vectors along the depth."""
    zero = literal(0, column.dtype)
    sums = {width: [Variable(zero.splat(width)) for _ in lines] for width in (lanes, 1)}
    for k, width in strips(0, depth, (lanes, 1)):
        right = (column + k).load(width)
        for line, total in zip(lines, sums[width], strict=True):
            total.value = multiply_add((line + k).load(width), right, total.value)
    vectors = [total.value for total in sums[lanes]]
    while half := vectors[0].lanes // 2:
        vectors = [vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half)) for vector in vectors]
    return [vector + rest.value for vector, rest in zip(vectors, sums[1], strict=True)]


class _Microkernel(NamedTuple):
    """The innermost loop: it multiplies a left micro-panel (`lines`, its MR rows) by a right one (`panel`)."""

    lines: list[Pointer]
    panel: Pointer
    depth: Value
    prefetch_row: Pointer  # a left row that a later call needs
    prefetch_offsets: Pointer

    def multiply(self, tile: Microtile, vectors: int) -> list[list[Value]]:
        """The microtile's sums, indexed as [vector][row]."""
        zero = literal(0, self.panel.dtype).splat(tile.lanes)
        sums = [[Variable(zero) for _ in self.lines] for _ in range(vectors)]
        for start, count in strips(0, self.depth, (_UNROLL, 1)):
            (self.prefetch_row + self.prefetch_offsets[start]).prefetch()
            for k in (start + offset for offset in range(count)):
                right = [(self.panel + (k * tile.nr + v * tile.lanes)).load(tile.lanes) for v in range(vectors)]
                for row, line in enumerate(self.lines):
                    left = line[k].splat(tile.lanes)
                    for vector in range(vectors):
                        sums[vector][row].value = multiply_add(left, right[vector], sums[vector][row].value)
        return [[variable.value for variable in column] for column in sums]
