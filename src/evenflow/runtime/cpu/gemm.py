"""The contraction kernel: a packed matrix product (GEMM), in the manner and the words of BLIS.

It computes `out[m, n] = finish(left[m, k] @ right[k, n] + bias)`, where k is called the depth. `gemm_plan.py` cuts the
output into blocks of at most NC columns, and each block into one or more tasks by rows. A task runs these loops:

    for each KC of the depth:
        pack right[KC, NC] into micro-panels of [KC, NR], which stay in the second-level cache
        for each MC rows:
            pack left[MC, KC], unless its rows are contiguous and need no conversion (so weights are seldom copied)
            for each MR rows, which are a left micro-panel:
                for each NR columns, which are a right micro-panel:
                    microkernel: sum an [MR, NR] microtile in registers over KC, and hand it to `gemm_output.py`
                for each edge column:
                    MR dot products along the depth

The loops over MR and NR are nested the other way round than in BLIS: one left micro-panel meets every right one.
Edge columns are the few past the last whole vector, such as the 49th of a 7 by 7 image. Packing widens halves, unless
the processor multiplies pairs of bfloat16 itself.

With few blocks, each is split into several tasks. A thread keeps the packed right operand from one task of a block
to the next, so small tasks cost little, and a thread that is done can help a slower one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenflow.core.dtypes import DType, bfloat16, bool_, int32, int64
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    across_lanes,
    literal,
    loop,
    multiply_add,
    select,
    smaller,
    strips,
    target,
    transposed,
    when,
)
from evenflow.runtime.cpu.gemm_output import MAX_NC, MC, Output
from evenflow.runtime.cpu.gemm_packing import TABLE_PADDING, Index, is_contiguous_table, load_squares
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.lowering import converted
from evenflow.runtime.cpu.microkernel import Microtile, microtile
from evenflow.runtime.cpu.target import Target
from evenflow.runtime.interface import Storage

MAX_KC = 512  # the plan chooses KC and NC for each shape
KEPT_RIGHT_BYTES = 2 << 20  # the limit on all that a thread keeps packed between tasks
_LEFT_PITCH = MAX_KC + 16  # not a power of two, so that rows fall in different cache sets
_UNROLL = 8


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
    is_swapped: bool  # the launch takes the right operand before the left


def multiplies_pairs(left: DType, right: DType, processor: Target) -> bool:
    return left is right is bfloat16 and processor.has_bfloat16_dot


def max_edge_columns(tile: Microtile, in_pairs: bool) -> int:
    """Up to this many leftover columns are computed as dot products. More are padded to a whole vector."""
    return 0 if in_pairs else tile.lanes // 2


def write_gemm(dtype: DType, storage: Storage, left_along_depth: bool, right_along_depth: bool) -> None:
    """Write the kernel. A flag says that an operand is loaded in vectors along the depth, not across it."""
    define_kernel(lambda kernel: _Gemm(kernel, dtype, storage, left_along_depth, right_along_depth).write())


class _Gemm:
    """Writes the kernel's loops. The offset tables and the packed operands live in the thread's scratch memory."""

    def __init__(
        self, kernel: Kernel, dtype: DType, storage: Storage, left_along_depth: bool, right_along_depth: bool
    ) -> None:
        self.kernel, self.dtype, self.storage, self.tile = kernel, dtype, storage, microtile(dtype, target())
        self.left_along_depth, self.right_along_depth = left_along_depth, right_along_depth
        self.in_pairs = multiplies_pairs(storage.left, storage.right, target())
        self.sizes = kernel.take(3)
        self.block_rows, self.nc, self.kc, self.slice_depth, self.slice_stride = kernel.take(5)
        self.task_rows, self.packed_stride, self.is_row_major, self.is_swapped = kernel.take(4)

        take = kernel.take_scratch
        self.packed_block = take(int64, 1)  # 1 + the number of the block that `packed_right` holds
        self.output = Output(kernel, self.tile, storage)
        self.batch, self.rows, self.columns, self.depth = (Index(kernel, count) for count in (4, 2, 2, 2))
        self.left_rows = take(int64, 2 * MC + TABLE_PADDING)
        self.left_depth, self.right_depth = (take(int64, MAX_KC + TABLE_PADDING) for _ in range(2))
        self.right_columns, self.patterns = (take(int64, MAX_NC + TABLE_PADDING) for _ in range(2))
        self.packed_left = take(bfloat16 if self.in_pairs else dtype, MC * _LEFT_PITCH)
        self.edge_columns = take(dtype, self.tile.lanes * MAX_KC)
        self.packed_right = take(int32 if self.in_pairs else dtype, KEPT_RIGHT_BYTES // dtype.itemsize)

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
            in_out, in_left, in_right, in_bias = self.batch.offsets(product // slices)
            left = self.kernel.operand(self.is_swapped + 1, self.storage.left) + in_left
            right = self.kernel.operand(literal(2) - self.is_swapped, self.storage.right) + in_right
            self.output.begin_task(in_out + indices[2] * self.slice_stride, in_bias, has_bias=indices[2] == 0)
            first_row = spans[0][0] + task % tasks * self.task_rows
            spans[0] = first_row, spans[0][1]
            with when(first_row < spans[0][1]):
                self._task(left, right, spans, must_pack=self.packed_block[0] != number + 1)
                self.packed_block[0] = number + 1

    def _task(self, left: Pointer, right: Pointer, spans: Sequence[tuple[Value, Value]], must_pack: Value) -> None:
        """Write the loops that the module's docstring shows."""
        (first_row, block_end), (first_column, last_column), (first_depth, last_depth) = spans
        last_row, columns = smaller(first_row + self.task_rows, block_end), last_column - first_column
        tile, output = self.tile, self.output
        with when(must_pack):
            self.columns.tabulate(first_column, columns, [output.columns, self.right_columns])
            output.begin_columns(first_column, columns)
        edge = columns % tile.lanes
        edge = select(edge <= max_edge_columns(tile, self.in_pairs), edge, 0)
        columns -= edge
        for start in loop(first_depth, last_depth, self.kc):
            depth = smaller(last_depth - start, self.kc)
            self.depth.tabulate(start, depth, [self.left_depth, self.right_depth])
            pitch = (depth + (tile.lanes - 1)) & -tile.lanes
            packed_right = self.packed_right + (start - first_depth) // self.kc * self.packed_stride
            with when(must_pack | (self.packed_stride == 0)):
                self._pack_right(right, packed_right, columns, depth, pitch // 2 if self.in_pairs else pitch)
            for column in loop(0, edge):
                line = right + self.right_columns[columns + column]
                for k in loop(0, depth):
                    self.edge_columns[column * MAX_KC + k] = converted(line[self.right_depth[k]], self.dtype)
            in_place = self._can_read_in_place(depth)
            output.begin_depth(is_first=start == first_depth, is_last=start + depth == last_depth)
            for ic in loop(first_row, last_row, MC):
                # The tables reach MC rows further, for prefetching.
                self.rows.tabulate(ic, smaller(block_end - ic, 2 * MC), [output.rows, self.left_rows])
                rows = smaller(last_row - ic, MC)
                output.begin_rows(ic, ic - first_row, rows, columns)
                with when(~in_place):
                    self._pack_left(left, rows, depth)
                for row in loop(0, rows, tile.mr):
                    lines = self._left_micro_panel(left, row, rows, in_place)
                    for column in loop(0, columns, tile.nr):
                        panel = packed_right + column * (pitch // 2 if self.in_pairs else pitch)
                        output.prefetch(row, column)
                        prefetch = self._prefetcher(left, row, column // tile.nr, in_place, columns <= 2 * tile.nr)
                        sums = self._microkernel(lines, panel, depth, columns - column, prefetch)
                        output.add_microtile(sums, row, column, columns - column)
                    if not self.in_pairs:
                        for column in loop(0, edge):
                            totals = _dot_products(lines, self.edge_columns + column * MAX_KC, depth, tile.lanes)
                            output.add_edge(totals, row, columns, column)

    def _can_read_in_place(self, depth: Value) -> Value:
        if self.storage.left is not self.packed_left.dtype:
            return literal(False, bool_)
        is_contiguous = is_contiguous_table(self.left_depth, depth)
        return is_contiguous & (depth % 2 == 0) if self.in_pairs else is_contiguous

    def _left_micro_panel(self, left: Pointer, row: Value, rows: Value, in_place: Value) -> list[Pointer]:
        """Pointers to the MR left rows of a microtile. Rows past the end of the matrix repeat the last one."""
        base = select(in_place, (left + self.left_depth[0]).address(), self.packed_left.address())
        numbers = [smaller(row + index, rows - 1) for index in range(self.tile.mr)]
        start = Pointer.at(base, self.packed_left.dtype)
        return [start + select(in_place, self.left_rows[n], n * _LEFT_PITCH) for n in numbers]

    def _prefetcher(
        self, left: Pointer, row: Value, panel: Value, in_place: Value, is_thin: Value
    ) -> Callable[[Value], None]:
        """What one call of the microkernel prefetches at each strip of the depth: parts of left rows that come soon.

        The calls take such rows in turn. A thin product has too few calls for that, so each takes all the rows.
        """
        mr = self.tile.mr
        if not self.left_along_depth:
            # Neighbouring rows share cache lines, but each k has a cache line of its own.
            start = left + self.left_rows[row + (MC + mr - 1)]
            return lambda k: (start + self.left_depth[k + panel % _UNROLL]).prefetch()
        first = row + select(in_place, mr, MC) + select(is_thin, 0, (panel + row // mr) % mr)
        start, pitch = (
            left + self.left_rows[first],
            select(is_thin, self.left_rows[first + 1] - self.left_rows[first], 0),
        )

        def prefetch(k: Value) -> None:
            # A strip covers half a cache line of each row, so even and odd strips take every other row.
            place = start + (self.left_depth[k] + pitch * (k // _UNROLL & 1))
            for index in range(0, mr, 2):
                (place + pitch * index).prefetch()

        return prefetch

    def _microkernel(
        self,
        lines: Sequence[Pointer],
        panel: Pointer,
        depth: Value,
        remaining: Value,
        prefetch: Callable[[Value], None],
    ) -> list[list[Variable]]:
        """The sums of a microtile, of which only as many vectors are computed as the `remaining` columns need."""
        tile, sums, per_step = self.tile, self.tile.zeros(), 1 + self.in_pairs
        needed = smaller((remaining + (tile.lanes - 1)) // tile.lanes, tile.vectors)
        for vectors in range(1, tile.vectors + 1):
            with when(needed == vectors):
                tile.accumulate(
                    sums[:vectors],
                    lambda row, k: lines[row].to(panel.dtype)[k],
                    panel,
                    (depth + (per_step - 1)) // per_step,
                    _UNROLL if vectors == tile.vectors else _UNROLL // 2,
                    lambda k: prefetch(k * per_step),
                )
        return sums

    def _pack_right(self, right: Pointer, packed_right: Pointer, columns: Value, depth: Value, pitch: Value) -> None:
        """Pack `depth` by `columns` of the right operand, as micro-panels of [pitch, NR]."""
        by_column, by_depth, nr = (self.right_columns, columns), (self.right_depth, depth), self.tile.nr
        lines, steps = (by_column, by_depth) if self.right_along_depth else (by_depth, by_column)
        for line, step, loaded in load_squares(right, *lines, *steps, self.tile.lanes, self.patterns):
            column, k = (line, step) if self.right_along_depth else (step, line)
            vectors = [each.cast("zext", int32) if self.in_pairs else converted(each, self.dtype) for each in loaded]
            vectors = transposed(vectors) if self.right_along_depth else vectors
            if self.in_pairs:
                # An odd depth ends with half a pair, whose other half is 0.
                seconds = [select(k + index < depth, vectors[index], 0) for index in range(1, len(vectors), 2)]
                vectors, k = [a | b.binary("shl", 16) for a, b in zip(vectors[::2], seconds, strict=True)], k // 2
            within = column % nr
            corner = packed_right + ((column - within) * pitch + k * nr + within)
            for index, vector in enumerate(vectors):
                (corner + index * nr).store(vector)

    def _pack_left(self, left: Pointer, rows: Value, depth: Value) -> None:
        """Pack `rows` by `depth` of the left operand, with each row contiguous."""
        by_row, by_depth = (self.left_rows, rows), (self.left_depth, depth)
        lines, steps = (by_row, by_depth) if self.left_along_depth else (by_depth, by_row)
        for line, step, loaded in load_squares(left, *lines, *steps, self.tile.lanes, self.patterns):
            row, k = (line, step) if self.left_along_depth else (step, line)
            corner = self.packed_left + (row * _LEFT_PITCH + k)
            vectors = [converted(each, self.packed_left.dtype) for each in loaded]
            for index, vector in enumerate(vectors if self.left_along_depth else transposed(vectors)):
                (corner + index * _LEFT_PITCH).store(vector)
        if self.in_pairs:
            for row in loop(0, rows):
                self.packed_left[row * _LEFT_PITCH + depth] = 0


def _dot_products(lines: Sequence[Pointer], column: Pointer, depth: Value, lanes: int) -> list[Value]:
    """The dot product of each left row with one edge column, computed in vectors along the depth."""
    zero = literal(0, column.dtype)
    sums = {width: [Variable(zero.splat(width)) for _ in lines] for width in (lanes, 1)}
    for k, width in strips(0, depth, (lanes, 1)):
        right = (column + k).load(width)
        for line, total in zip(lines, sums[width], strict=True):
            total.value = multiply_add((line + k).load(width), right, total.value)
    return [across_lanes(operator.add, a.value) + b.value for a, b in zip(sums[lanes], sums[1], strict=True)]
