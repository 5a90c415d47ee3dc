"""The epilogue of the contraction kernel: what becomes of a microtile's sums.

Until the last KC of the depth, they wait in scratch memory. So the output is written once, whatever its dtype and
strides. Rows and columns past the end of the matrix repeat the last one, and are written again with the same values.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from evenflow.core.dtypes import int64
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    branches,
    from_lanes,
    loop,
    smaller,
    stack_array,
    transposed,
    vector_of,
    when,
)
from evenflow.runtime.cpu.gemm_packing import CONTIGUOUS, TABLE_PADDING, classify
from evenflow.runtime.cpu.kernel import Kernel
from evenflow.runtime.cpu.lowering import applied, converted
from evenflow.runtime.cpu.microkernel import Microtile
from evenflow.runtime.interface import Storage

MC = 48  # rows at a time: whole microtiles, whole vectors and whole cache lines
MAX_NC = 1024
PARTIAL_BYTES = 1 << 20  # the limit on a task's sums, if its depth is more than one KC

# The index along which the bias varies.
NO_BIAS, BY_ROW, BY_COLUMN = range(3)


def partial_pitch(columns: int, tile: Microtile) -> int:
    """An upper bound on the sums that one row of a block keeps."""
    return columns + tile.nr + tile.lanes


class Output:
    """Writes the epilogue. It takes two parameters: the index of the bias, and its stride."""

    def __init__(self, kernel: Kernel, tile: Microtile, storage: Storage) -> None:
        self._kernel, self._tile, self._storage = kernel, tile, storage
        self._bias_index, self._bias_stride = kernel.take(2)
        self.rows = kernel.take_scratch(int64, 2 * MC + TABLE_PADDING)
        self.columns, self._patterns = (kernel.take_scratch(int64, MAX_NC + TABLE_PADDING) for _ in range(2))
        self._biases = kernel.take_scratch(tile.dtype, MAX_NC + TABLE_PADDING)
        self._partials = kernel.take_scratch(tile.dtype, PARTIAL_BYTES // tile.dtype.itemsize)

    def begin_task(self, offset: Value, bias_offset: Value, has_bias: Value) -> None:
        (dtype,) = self._storage.finish.outputs
        self._out = self._kernel.operand(0, dtype) + offset
        self._bias_offset = bias_offset
        self._by_row, self._by_column = (has_bias & (self._bias_index == index) for index in (BY_ROW, BY_COLUMN))

    def begin_columns(self, first: Value, count: Value) -> None:
        """Call it once `columns` holds their offsets."""
        classify(self.columns, count, self._tile.lanes, self._patterns)
        with when(self._by_column):
            self._load_biases(first, count, self._tile.nr)

    def begin_depth(self, is_first: Value, is_last: Value) -> None:
        self._is_first, self._is_last = is_first, is_last

    def begin_rows(self, first: Value, in_task: Value, count: Value, columns: Value) -> None:
        nr = self._tile.nr
        self._edge_start = (columns + (nr - 1)) // nr * nr
        self._pitch = self._edge_start + self._tile.lanes
        self._rows_partials = self._partials + in_task * self._pitch
        with when(self._by_row & self._is_last):
            self._load_biases(first, count, self._tile.mr)

    def _load_biases(self, first: Value, count: Value, padding: int) -> None:
        # A product with no bias never gets here, but shares the kernel of one whose bias has the dtype of the sums.
        bias = self._kernel.operand(3, self._storage.bias or self._tile.dtype) + self._bias_offset
        for index in loop(0, count + padding):
            value = bias[(first + smaller(index, count - 1)) * self._bias_stride]
            self._biases[index] = converted(value, self._tile.dtype)

    def prefetch(self, row: Value, column: Value) -> None:
        with when(self._is_last):
            for index in range(self._tile.mr):
                (self._out + self.rows[row + index] + self.columns[column + (self._tile.nr - 1)]).prefetch()

    def add_microtile(self, sums: Sequence[Sequence[Variable]], row: Value, column: Value, remaining: Value) -> None:
        lanes, mr = self._tile.lanes, self._tile.mr
        flat = [total for totals in sums for total in totals]
        for _ in self._when_complete(flat, self._rows_partials + (row * self._pitch + column * mr), lanes):
            with when(self._by_row):
                for index, total in enumerate(flat):
                    total.value += self._biases[row + index % mr]
            with when(self._by_column):
                for index, total in enumerate(flat):
                    total.value += (self._biases + (column + index // mr * lanes)).load(lanes)
            values = [applied(self._storage.finish, total.value)[0] for total in flat]
            spilled, is_irregular = stack_array(self._out.dtype, len(flat) * lanes), Variable(0)
            for vector in range(len(sums)):
                start, own = column + vector * lanes, values[vector * mr :][:mr]
                with when(remaining > vector * lanes):
                    for is_contiguous in branches(self._patterns[start // lanes] == CONTIGUOUS):
                        for index, value in enumerate(own):
                            if is_contiguous:
                                (self._out + self.columns[start] + self.rows[row + index]).store(value)
                            else:
                                (spilled + (vector * mr + index) * lanes).store(value)
                        if not is_contiguous:
                            is_irregular.value |= 1 << vector
            for number in loop(0, len(sums)):
                with when((is_irregular.value.binary("lshr", number) & 1) != 0):
                    self._store_across(spilled + number * (mr * lanes), row, column + number * lanes)

    def add_edge(self, totals: Sequence[Value], row: Value, columns: Value, edge: Value) -> None:
        """Take the sums of MR rows in the column that is `edge` past the `columns` of whole vectors."""
        total, column = Variable(from_lanes(totals)), columns + edge
        partial = self._rows_partials + (row * self._pitch + (self._edge_start + edge) * len(totals))
        for _ in self._when_complete([total], partial, len(totals)):
            with when(self._by_row):
                total.value += (self._biases + row).load(len(totals))
            with when(self._by_column):
                total.value += self._biases[column]
            for index in range(len(totals)):
                (value,) = applied(self._storage.finish, total.value.lane(index))
                self._out[self.columns[column] + self.rows[row + index]] = value

    def _when_complete(self, sums: Sequence[Variable], partial: Pointer, lanes: int) -> Iterator[None]:
        """Add the sums of the earlier KCs. After the last KC, yield once; before it, keep the totals for the next."""
        with when(~self._is_first):
            for index, total in enumerate(sums):
                total.value += (partial + index * lanes).load(lanes)
        for is_last in branches(self._is_last):
            if is_last:
                yield
                continue
            for index, total in enumerate(sums):
                (partial + index * lanes).store(total.value)

    def _store_across(self, values: Pointer, row: Value, column: Value) -> None:
        """Write MR vectors whose columns are not contiguous: transposed if the rows are, and else one by one."""
        lanes, mr = self._tile.lanes, self._tile.mr
        strays = (self.rows + row).load(mr) != vector_of(range(mr)) + self.rows[row]
        for is_scattered in branches(strays.any()):
            if is_scattered:
                for lane in loop(0, lanes):
                    for index in range(mr):
                        self._out[self.columns[column + lane] + self.rows[row + index]] = values[lane + index * lanes]
                continue
            for first in range(0, mr, lanes):
                count = min(lanes, mr - first)
                square = [(values + (first + min(index, count - 1)) * lanes).load(lanes) for index in range(lanes)]
                for step, vector in enumerate(transposed(square)):
                    place = self._out + self.columns[column + step] + self.rows[row + first]
                    place.store(vector.shuffle(range(count)))
