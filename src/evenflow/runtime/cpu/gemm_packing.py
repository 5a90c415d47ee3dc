"""Packing: copying a contraction's operands, whatever their strides, into blocks that the microkernel reads in order.

An element's offset is the sum of two terms, one for each of its indices, so a block is described by two short
tables. That covers transposes, batches of images and the windows of a convolution, with no im2col buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from evenflow.core.dtypes import bool_
from evenflow.core.meta import MAX_DIMS
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    branches,
    from_lanes,
    literal,
    loop,
    select,
    smaller,
    stack_array,
    strips,
    vector_of,
    when,
    while_,
)
from evenflow.runtime.cpu.kernel import Kernel
from evenflow.runtime.interface import MAX_OPERANDS

# Tables repeat their last entry this many times, so that whole vectors and microtiles can run past the end.
TABLE_PADDING = 64
_TABLE_LANES = 4
_ENDLESS = 2**62, (0,) * MAX_OPERANDS  # the last axis of every index, so that counting never runs off the end

# Access patterns: a vector of elements takes one load, two loads and a blend, or a load for each lane.
CONTIGUOUS, TWO_RUNS, SCATTERED = range(3)


def index_words(dims: Sequence[tuple[int, Sequence[int]]], pick: Callable[[Sequence[int]], Sequence[int]]) -> list[int]:
    """The parameters of an `Index` over these sizes, for the operands whose strides `pick` takes."""
    words = [len(dims) + 1]
    for size, strides in (*dims[::-1], _ENDLESS):
        words += (size, *pick(strides))
    return words


class Index:
    """One index of a contraction (batch, rows, columns or depth), flattened from any number of axes."""

    def __init__(self, kernel: Kernel, operands: int) -> None:
        self._operands = operands
        (self._rank,) = kernel.take(1)
        self._axes = kernel.take_block(self._rank * (1 + operands))
        self._digits = stack_array(self._rank.dtype, MAX_DIMS + 1)

    def offsets(self, number: Value) -> list[Value]:
        """Each operand's offset at one value of the index."""
        offsets, rest = [Variable(0) for _ in range(self._operands)], Variable(number)
        for axis in loop(0, self._rank):
            size = self._size(axis)
            self._digits[axis], rest.value = rest.value % size, rest.value // size
            self._move(offsets, axis, self._digits[axis])
        return [offset.value for offset in offsets]

    def tabulate(self, start: Value, count: Value, tables: Sequence[Pointer]) -> None:
        """Write each operand's offsets for `count` values, counting like an odometer."""
        offsets = [Variable(offset) for offset in self.offsets(start)]
        filled, ramp = Variable(0), vector_of(range(_TABLE_LANES))
        with while_(lambda: filled.value < count):
            # The rest of the fastest axis, in vectors that may run over into the padding.
            run = smaller(self._size(literal(0)) - self._digits[0], count - filled.value)
            for operand, (table, offset) in enumerate(zip(tables, offsets, strict=True)):
                stride = self._axes[1 + operand]
                for entry in loop(0, run, _TABLE_LANES):
                    (table + (filled.value + entry)).store(ramp * stride + (offset.value + entry * stride))
            filled.value += run
            self._digits[0] += run - 1
            self._move(offsets, literal(0), run - 1)
            axis = Variable(0)
            with while_(lambda: self._digits[axis.value] + 1 == self._size(axis.value)):
                self._move(offsets, axis.value, self._digits[axis.value] * -1)
                self._digits[axis.value] = 0
                axis.value += 1
            self._digits[axis.value] += 1
            self._move(offsets, axis.value, literal(1))
        for table in tables:
            (table + count).store(table[count - 1].splat(TABLE_PADDING))

    def _size(self, axis: Value) -> Value:
        return self._axes[axis * (1 + self._operands)]

    def _move(self, offsets: Sequence[Variable], axis: Value, steps: Value) -> None:
        for operand, offset in enumerate(offsets):
            offset.value += steps * self._axes[axis * (1 + self._operands) + (1 + operand)]


def classify(table: Pointer, count: Value, lanes: int, patterns: Pointer) -> None:
    """Write the access pattern of each vector of offsets. Two runs occur where a vector spans two rows of an image."""
    for start in loop(0, count, lanes):
        in_first, in_last = _runs(table + start, lanes)
        # Both loads lie between the first and the last offset, and so in the tensor, if those are a vector apart.
        is_two = ~(~(in_first | in_last)).any() & (table[start + (lanes - 1)] - table[start] >= lanes - 1)
        patterns[start // lanes] = select((~in_first).any(), select(is_two, TWO_RUNS, SCATTERED), CONTIGUOUS)


def is_contiguous_table(table: Pointer, count: Value) -> Value:
    """Whether the first `count` offsets are consecutive."""
    strays = Variable(literal(False, bool_))
    for entry, lanes in strips(0, count, (_TABLE_LANES, 1)):
        strays.value |= ((table + entry).load(lanes) != vector_of(range(lanes)) + (table[0] + entry)).any()
    return ~strays.value


def _runs(offsets: Pointer, lanes: int) -> tuple[Value, Value]:
    """Two masks: the lanes that are contiguous with the first lane, and those contiguous with the last."""
    starts = offsets.load(lanes) - vector_of(range(lanes))
    return starts == starts.lane(0), starts == starts.lane(lanes - 1)


def load_squares(
    source: Pointer, lines: Pointer, line_count: Value, steps: Pointer, step_count: Value, lanes: int, patterns: Pointer
) -> Iterator[tuple[Value, Value, list[Value]]]:
    """Load a matrix in squares of `lanes` by `lanes`, and yield (line, step, vectors) for each square.

    `lines` and `steps` are offset tables. Lane j of vector i is `source[lines[line + i] + steps[step + j]]`.
    """
    classify(steps, step_count, lanes, patterns)
    gathered = stack_array(source.dtype, lanes * lanes)
    for line in loop(0, line_count, lanes):
        starts = [source + lines[line + index] for index in range(lanes)]
        ahead = lines[line + lanes] - lines[line]
        for step in loop(0, step_count, lanes):
            pattern, first = patterns[step // lanes], steps[step]
            vectors = [Variable(literal(0, source.dtype).splat(lanes)) for _ in starts]
            for start in starts:
                (start + (first + ahead)).prefetch()
            for is_scattered in branches(pattern == SCATTERED):
                if is_scattered:
                    offsets = [steps[step + lane] for lane in range(lanes)]
                    for row in loop(0, lanes):
                        start = source + lines[line + row]
                        (gathered + row * lanes).store(from_lanes([start[offset] for offset in offsets]))
                    for index, vector in enumerate(vectors):
                        vector.value = (gathered + index * lanes).load(lanes)
                    continue
                for start, vector in zip(starts, vectors, strict=True):
                    vector.value = (start + first).load(lanes)
                with when(pattern == TWO_RUNS):
                    in_first, second = _runs(steps + step, lanes)[0], steps[step + (lanes - 1)] - (lanes - 1)
                    for start, vector in zip(starts, vectors, strict=True):
                        vector.value = select(in_first, vector.value, (start + second).load(lanes))
            yield line, step, [vector.value for vector in vectors]
