"""The product with a weight that was packed beforehand: a linear layer, or a convolution with its channels last.

Nothing is packed here. A task is some rows by one panel of the weight, and the left operand is read in place through
tables of offsets. Sums wait in scratch memory between the KCs of the depth, and the epilogue reads them from there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenflow.core.dtypes import float32, int64
from evenflow.core.shapes import ceil_div
from evenflow.formula.program import Program
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    branches,
    keep_order,
    literal,
    loop,
    multiply_add,
    select,
    smaller,
    strips,
    target,
    when,
)
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.gemm_packing import TABLE_PADDING, Index, index_words
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.lowering import applied
from evenflow.runtime.cpu.microkernel import microtile
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Launch, PackedContraction
from evenflow.runtime.shared import threads
from evenflow.runtime.shared.dims import coalesced, dims_of, even_step

_MAX_KC = 512
MAX_TASK_ROWS = 288  # whole microtiles on every processor
_LEFT_ELEMENTS = 1 << 16  # of one task, so that they stay in the second-level cache for the next panel
_FEWEST_TASK_ROWS = 48  # or else the weight would be read too often
_TASKS_PER_THREAD = 6
_UNROLL = 4
_LINE = 16  # elements in a cache line
_ONE = 1 << 16  # in fixed point


class _Varies(NamedTuple):
    """The indices along which an operand of the epilogue varies."""

    by_row: bool
    by_column: bool


def panel_width() -> int:
    return microtile(float32, host()).nr


def tasks_for(rows: int, mr: int, panels: int, cached_rows: int) -> tuple[int, bool]:
    """The rows of a task, and whether the threads divide the rows and not the panels.

    A thread that keeps its rows from layer to layer finds them in its own cache, but each then reads the whole weight.
    """
    workers = threads.ACTIVE.value
    if rows < workers * _FEWEST_TASK_ROWS:
        return even_step(rows, MAX_TASK_ROWS, mr), False
    for_balance = rows * panels // (_TASKS_PER_THREAD * workers)
    most = min(MAX_TASK_ROWS, max(2 * _FEWEST_TASK_ROWS + mr, min(cached_rows, for_balance)))
    return ceil_div(rows, ceil_div(rows, most * workers) * workers * mr) * mr, True


def plan_packed_contraction(product: PackedContraction) -> Launch:
    finish, (*sizes, columns), out, left, others, depth, pitch, panel_step = product
    tile, rows, k = microtile(float32, host()), math.prod(sizes), math.prod(size for size, _ in depth)
    panels, is_depthwise = ceil_div(columns, tile.nr), bool(left.strides[-1])
    task_rows, is_row_major = tasks_for(rows, tile.mr, panels, _LEFT_ELEMENTS // k)
    is_row_major |= is_depthwise

    varies = tuple(_Varies(any(each.strides[:-1]), bool(each.strides[-1])) for each in others)
    tabled = [out, left, *(each for each, own in zip(others, varies, strict=True) if own.by_row)]
    words = [rows, columns, k, task_rows, even_step(k, _MAX_KC), pitch, panel_step, is_row_major]
    words += index_words(coalesced(dims_of(tuple(sizes), tabled, range(len(sizes)))), lambda each: each[: len(tabled)])
    words += index_words([(size, (stride,)) for size, stride in depth], lambda each: each[:1])
    kernel = compiled(write_packed_gemm, finish, is_depthwise, varies)
    operands = [out, left, Access(float32, ()), *others]
    return launcher(kernel, operands, words, ceil_div(rows, task_rows) * panels, use_pool=True)


def write_packed_gemm(finish: Program, is_depthwise: bool, varies: Sequence[_Varies]) -> None:
    define_kernel(lambda kernel: _PackedGemm(kernel, finish, is_depthwise, varies).write())


class _PackedGemm:
    def __init__(self, kernel: Kernel, finish: Program, is_depthwise: bool, varies: Sequence[_Varies]) -> None:
        self.kernel, self.finish, self.is_depthwise, self.varies = kernel, finish, is_depthwise, varies
        self.tile = microtile(float32, target())
        self.rows, self.columns, self.depth, self.task_rows, self.kc = kernel.take(5)
        self.pitch, self.panel_step, self.is_row_major = kernel.take(3)

        def new_table() -> Pointer:
            return kernel.take_scratch(int64, MAX_TASK_ROWS + TABLE_PADDING)

        self.out_rows, self.left_rows = new_table(), new_table()
        self.other_rows = {number: new_table() for number, each in enumerate(varies) if each.by_row}
        self.row_index, self.depth_index = Index(kernel, 2 + len(self.other_rows)), Index(kernel, 1)
        self.left_depth = kernel.take_scratch(int64, _MAX_KC + TABLE_PADDING)
        self.sums = kernel.take_scratch(float32, MAX_TASK_ROWS * self.tile.nr)

    def write(self) -> None:
        nr = self.tile.nr
        blocks, panels = (self.rows + self.task_rows - 1) // self.task_rows, (self.columns + (nr - 1)) // nr
        tabulated_block, tabulated_start = Variable(-1), Variable(-1)
        for task in self.kernel.tasks():
            block = select(self.is_row_major != 0, task // panels, task % blocks)
            panel = select(self.is_row_major != 0, task % panels, task // blocks)
            first_row = block * self.task_rows
            rows = smaller(self.rows - first_row, self.task_rows)
            with when(block != tabulated_block.value):
                self.row_index.tabulate(first_row, rows, [self.out_rows, self.left_rows, *self.other_rows.values()])
                tabulated_block.value = block
            for start in loop(0, self.depth, self.kc):
                depth = smaller(self.depth - start, self.kc)
                with when(start != tabulated_start.value):
                    self.depth_index.tabulate(start, depth, [self.left_depth])
                    tabulated_start.value = start
                self._block(rows, panel, start, depth)

    def _block(self, rows: Value, panel: Value, start: Value, depth: Value) -> None:
        """One KC of a task."""
        mr, nr = self.tile.mr, self.tile.nr
        column, is_last = panel * nr, start + depth == self.depth
        columns = smaller(self.columns - column, nr)
        left = self.kernel.operand(1, float32) + (column if self.is_depthwise else 0)
        whole = self.kernel.operand(2, float32) + panel * self.panel_step
        weights = whole + start * self.pitch
        # The microtiles of this KC share out the prefetching of the next one, whose weights are likely far away.
        upcoming = whole + select(is_last, self.panel_step, (start + depth) * self.pitch)
        share = literal(_ONE) // ((rows + (mr - 1)) // mr)
        for row in loop(0, rows, mr):
            count = smaller(rows - row, mr)
            sums = self.sums + select(self.kc < self.depth, row * nr, 0)
            with when(is_last):
                self._prefetch_rows(row, column)
            lines = [left + self.left_rows[row + index] for index in range(mr)]
            ahead = upcoming + row // mr * depth * share // _ONE * self.pitch
            for height, vectors in self._variants(count, columns):
                totals = self._microkernel(lines[:height], weights, vectors, depth, ahead, share)
                places = [sums + (r * nr + v * self.tile.lanes) for r in range(height) for v in range(vectors)]
                with when(start != 0):
                    for total, place in zip(totals, places, strict=True):
                        total.value += place.load(self.tile.lanes)
                for total, place in zip(totals, places, strict=True):
                    place.store(total.value)
            with when(is_last):
                self._epilogue(sums, row, count, column, columns)

    def _variants(self, rows: Value, columns: Value) -> Iterator[tuple[int, int]]:
        """A branch for each size of microtile, as rows and vectors. Those at the edges are smaller."""
        _, lanes, mr, most, _ = self.tile
        needed = (columns + (lanes - 1)) // lanes
        for vectors in range(1, most + 1):
            with when(needed == vectors):
                if vectors < most or self.is_depthwise:
                    yield mr, vectors
                    continue
                for is_tall in branches(rows > mr - 2):
                    if is_tall:
                        yield mr, vectors
                        continue
                    for is_middling in branches(rows > 2):
                        yield mr - 2 if is_middling else 2, vectors

    def _microkernel(
        self, lines: Sequence[Pointer], weights: Pointer, vectors: int, depth: Value, ahead: Pointer, share: Value
    ) -> list[Variable]:
        """The sums of a microtile, row by row."""
        keep_order()
        lanes = self.tile.lanes
        sums = [[Variable(literal(0, float32).splat(lanes)) for _ in range(vectors)] for _ in lines]
        is_main = len(lines) * vectors == self.tile.mr * self.tile.vectors and not self.is_depthwise
        for first, count in strips(0, depth, (_UNROLL, 1) if is_main else (1,)):
            if not self.is_depthwise:
                place = ahead + first * share // _ONE * self.pitch
                for row in range(ceil_div(count, 2)):
                    for offset in range(0, self.tile.nr, _LINE):
                        (place + (self.pitch * row + offset)).prefetch()
            for k in (first + offset for offset in range(count)):
                tap, own = self.left_depth[k], weights + k * self.pitch
                factors = [(own + v * lanes).load(lanes) for v in range(vectors)]
                for line, totals in zip(lines, sums, strict=True):
                    element = None if self.is_depthwise else line[tap].splat(lanes)
                    for v, (factor, total) in enumerate(zip(factors, totals, strict=True)):
                        value = (line + tap + v * lanes).load(lanes) if element is None else element
                        total.value = multiply_add(value, factor, total.value)
        return [total for totals in sums for total in totals]

    def _other(self, number: int, column: Value) -> Pointer:
        start = self.kernel.operand(3 + number, self.finish.inputs[1 + number])
        return start + column if self.varies[number].by_column else start

    def _prefetch_rows(self, row: Value, column: Value) -> None:
        streams = [(self._other(n, column), table) for n, table in self.other_rows.items() if self.varies[n].by_column]
        for start, table in (self.kernel.operand(0, self.finish.outputs[0]) + column, self.out_rows), *streams:
            for index in range(self.tile.mr):
                for offset in range(0, self.tile.nr, _LINE):
                    (start + table[row + index] + offset).prefetch()

    def _epilogue(self, sums: Pointer, first_row: Value, rows: Value, first_column: Value, columns: Value) -> None:
        lanes, nr = self.tile.lanes, self.tile.nr
        for index, width in strips(0, columns, (nr, lanes, lanes // 2, 1)):
            column = first_column + index
            out = self.kernel.operand(0, self.finish.outputs[0]) + column
            starts = [self._other(number, column) for number in range(len(self.varies))]
            widths = [width if each.by_column else 1 for each in self.varies]
            values = {n: start.load(widths[n]) for n, start in enumerate(starts) if n not in self.other_rows}
            for row in loop(0, rows):
                for n, table in self.other_rows.items():
                    values[n] = (starts[n] + table[first_row + row]).load(widths[n])
                total = (sums + (row * nr + index)).load(width)
                (result,) = applied(self.finish, total, *(values[n] for n in range(len(starts))))
                (out + self.out_rows[first_row + row]).store(result.splat(width))
