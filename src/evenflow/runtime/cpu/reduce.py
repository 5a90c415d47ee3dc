"""The reduce family.

No accumulator sums more than about a hundred elements. A longer reduction is split into chunks, whose partial states
are then reduced in the same way. That bounds the rounding error as pairwise summation does, and gives the pool tasks.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core.dtypes import int32, int64
from evenflow.core.shapes import Shape, ceil_div
from evenflow.formula.program import Fold, Program, program_cache
from evenflow.runtime.cpu.builder import Value, Variable, literal, loop, select, smaller, stack_array, vector_of, when
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import TEMPORARY, chained, launcher
from evenflow.runtime.cpu.loop_nest import Bounds, LoopNest, LoopNestCode, advanced
from evenflow.runtime.cpu.lowering import applied
from evenflow.runtime.cpu.operands import SHORT_FORMULA, Operand, Operands, along, task_size, vector_widths
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Launch, Place, Source, Step
from evenflow.runtime.shared.dims import Dim, coalesced, dims_of, unit_dim, volume

_CHAIN = 64  # sets how many elements one accumulator takes in a row
_SHORTEST_ROW, _LONG_ROW = 8, 1 << 16
_LONG_STRIDE = 1024  # elements; the processor can follow only a few streams that lie this far apart


class _Space(NamedTuple):
    """The dimensions of a reduction, with the strides of its outputs and then its inputs."""

    kept: list[Dim]
    reduced: list[Dim]
    outputs: Sequence[Access]
    inputs: Sequence[Access]
    terms: int  # the number of original elements behind each output


class _Strategy(NamedTuple):
    """How a reduction is vectorised: along the reduced rows, with the lanes combined last, or across outputs."""

    along_rows: bool
    lanes: int
    chunk: int  # reduced elements in one task


def plan_reduce(fold: Fold, shape: Shape, dims: Shape, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
    accesses = [*outputs, *inputs]
    kept = dims_of(shape, accesses, (dim for dim in range(len(shape)) if dim not in dims))
    reduced = dims_of(shape, accesses, dims)
    return _plan(fold, _Space(kept, reduced, outputs, inputs, volume(reduced)))


def _plan(fold: Fold, space: _Space) -> Launch:
    accesses = [*space.outputs, *space.inputs]

    def extent(index: int) -> int:
        is_memory = accesses[index].source is Source.MEMORY
        return volume(dim for dim in space.kept + space.reduced if dim.strides[index]) * is_memory

    lead = max(range(len(space.outputs), len(accesses)), key=extent)
    kept, reduced = (coalesced(dims, lead) or [unit_dim(len(accesses))] for dims in (space.kept, space.reduced))
    space = space._replace(kept=kept, reduced=reduced)
    along_rows = _vector_merit(reduced[-1], lead) >= _vector_merit(kept[-1], lead)
    lanes = lanes_along(fold, (reduced if along_rows else kept)[-1], accesses)
    is_far = abs(reduced[-1].strides[lead]) >= _LONG_STRIDE
    strategy = _Strategy(along_rows, lanes, 2 * _CHAIN * lanes if along_rows else _CHAIN // 4 if is_far else _CHAIN)
    chunks = LoopNest(reduced, len(accesses), strategy.chunk).tasks
    return _stage(fold, space, strategy) if chunks == 1 else _in_two_stages(fold, space, strategy, chunks)


def _vector_merit(dim: Dim, lead: int) -> tuple[int, float]:
    """A sort key for the dimension to vectorise: long enough first, and then the smallest stride."""
    return min(dim.size, _SHORTEST_ROW), -(abs(dim.strides[lead]) or math.inf)


def lanes_along(fold: Fold, dim: Dim, accesses: Sequence[Access]) -> int:
    """The widest vector that fits the dimension."""
    return next(lanes for lanes, shortest in _widths(fold, along(dim, accesses)) if shortest <= dim.size)


@program_cache
def _widths(fold: Fold, specialised: Sequence[Operand]) -> list[tuple[int, int]]:
    """Each width, and the shortest row that gets it. Several registers of states hide the latency of `combine`."""
    natural = vector_widths(host(), specialised, fold.element)[-2:][0]
    registers = natural * sum(dtype.itemsize for dtype in fold.element.outputs) // host().vector_bytes
    fits = natural > 1 and registers <= 2 and not any(node.opcode == "loop" for node in fold.element.nodes)
    widest = 4 * natural if fits and all(each.step is not None for each in specialised) else natural
    widths = [(lanes, lanes) for lanes in sorted({widest, natural, min(natural, 4), 1}, reverse=True)]
    if widest > natural and registers == 1 and len(fold.element.nodes) <= SHORT_FORMULA:
        return [(2 * widest, _LONG_ROW), *widths]  # twice the elements to a chunk, in chains of the same length
    return widths


@program_cache
def _halves(fold: Fold) -> tuple[Fold, Fold]:
    """The fold that stops at a state, and the one that goes on from such states."""
    states = fold.element.outputs
    unfinished = dataclasses.replace(fold, finish=Program(lambda *state: state[:-1], (*states, int64)))
    return unfinished, dataclasses.replace(fold, element=Program(lambda *state: state, states))


def _in_two_stages(fold: Fold, space: _Space, strategy: _Strategy, chunks: int) -> Launch:
    """A launch that reduces each chunk into a temporary of [chunk, kept], and then reduces over the chunks."""
    kept, reduced, outputs, inputs, count = space
    states, split = fold.element.outputs, len(outputs)
    partials = [Access(dtype, ()) for dtype in states]
    packed = [(dim, (volume(kept[number + 1 :]),) * len(states)) for number, dim in enumerate(kept)]

    into_partials = [Dim(dim.size, steps + dim.strides[split:]) for dim, steps in packed]
    within_chunks = [Dim(dim.size, (0,) * len(states) + dim.strides[split:]) for dim in reduced]
    unfinished, resumed = _halves(fold)
    first = _stage(unfinished, _Space(into_partials, within_chunks, partials, inputs, count), strategy)

    from_partials = [Dim(dim.size, dim.strides[:split] + steps) for dim, steps in packed]
    across_chunks = [Dim(chunks, (0,) * split + (volume(kept),) * len(states))]
    second = _plan(resumed, _Space(from_partials, across_chunks, outputs, partials, count))

    # Each part of the state has a whole number of cache lines.
    lines = [ceil_div(chunks * volume(kept) * dtype.itemsize, 64) for dtype in states]
    starts = [64 * count for count in itertools.accumulate(lines, initial=0)]
    between = [Place(TEMPORARY, start // dtype.itemsize) for start, dtype in zip(starts, states, strict=False)]
    arguments = [Place(index) for index in range(split + len(inputs))]
    steps = [Step(first, between + arguments[split:]), Step(second, arguments[:split] + between)]
    return chained(steps, len(arguments), starts[-1])


def _stage(fold: Fold, space: _Space, strategy: _Strategy) -> Launch:
    kept, reduced, outputs, inputs, count = space
    accesses, size = [*outputs, *inputs], task_size(fold.element, fold.combine)
    inner = LoopNest(reduced, len(accesses), strategy.chunk)
    outer = LoopNest(
        kept, len(accesses), max(size // min(volume(reduced), strategy.chunk), 1 if strategy.along_rows else 2048)
    )
    specialised = along((inner if strategy.along_rows else outer).columns, accesses)
    kernel = compiled(write_reduce, fold, specialised, strategy.along_rows, strategy.lanes)
    words = [count, inner.tasks, volume(kept), *outer.words, *inner.words]
    return launcher(kernel, accesses, words, outer.tasks * inner.tasks, volume(kept) * volume(reduced) > 2 * size)


class State:
    """The accumulators of a fold."""

    def __init__(self, fold: Fold, lanes: int) -> None:
        self._fold, self._lanes = fold, lanes
        identity = zip(fold.identity, fold.element.outputs, strict=True)
        self._parts = [Variable(literal(value, dtype).splat(lanes)) for value, dtype in identity]

    @property
    def values(self) -> list[Value]:
        return [part.value for part in self._parts]

    def absorb(self, values: Sequence[Value]) -> None:
        """Combine a later state into this one. If it has more lanes, its halves are combined first."""
        while (half := values[0].lanes // 2) >= self._lanes:
            low, high = ([value.shuffle(range(start, start + half)) for value in values] for start in (0, half))
            values = applied(self._fold.combine, *low, *high)
        for part, value in zip(self._parts, applied(self._fold.combine, *self.values, *values), strict=True):
            part.value = value

    def finished(self, count: Value) -> list[Value]:
        return applied(self._fold.finish, *self.values, count)


def write_reduce(fold: Fold, specialised: Sequence[Operand], along_rows: bool, lanes: int) -> None:
    """Write the kernel. It has no scalar tail: a row is at least a vector long, and its last two vectors overlap."""
    outputs = len(fold.finish.outputs)

    def body(kernel: Kernel) -> None:
        count, chunks, chunk_stride = kernel.take(3)
        kept, reduced = LoopNestCode(kernel, len(specialised)), LoopNestCode(kernel, len(specialised))
        operands = Operands(kernel, specialised, outputs, (reduced if along_rows else kept).column_strides)

        def fold_rows(bounds: Bounds, chunk: Bounds, origin: Sequence[Value]) -> None:
            start, stop = chunk.columns
            tail = (stop - start) % lanes
            for place in kept.points(bounds, origin):
                state, total = State(fold, lanes), State(fold, 1)
                for row in reduced.rows(chunk, place):
                    for column in loop(start, stop - tail, lanes):
                        state.absorb(operands.evaluate(fold.element, operands.at_column(row, column), lanes))
                    with when(tail > 0):
                        values = operands.evaluate(fold.element, operands.at_column(row, stop - lanes), lanes)
                        is_new = vector_of(range(lanes), int32) >= (tail * -1 + lanes).to(int32)
                        state.absorb([select(is_new, *pair) for pair in zip(values, fold.identity, strict=True)])
                total.absorb(state.values)
                operands.store(total.finished(count), place, 1)

        def fold_columns(bounds: Bounds, chunk: Bounds, origin: Sequence[Value]) -> None:
            # A chunk is short, and every vector walks it, so its offsets are listed once.
            listed, length = stack_array(int64, _CHAIN * len(specialised)), Variable(0)
            for offsets in reduced.points(chunk, reduced.origin):
                for index, offset in enumerate(offsets):
                    listed[length.value + index] = offset
                length.value += len(offsets)
            for row in kept.rows(bounds, origin):
                for column in loop(*bounds.columns, lanes):
                    place, state = (
                        operands.at_column(row, smaller(column, bounds.columns.stop - lanes)),
                        State(fold, lanes),
                    )
                    for entry in loop(0, length.value, len(place)):
                        offsets = [start + listed[entry + index] for index, start in enumerate(place)]
                        state.absorb(operands.evaluate(fold.element, offsets, lanes))
                    operands.store(state.finished(count), place, lanes)

        for task in kernel.tasks():
            chunk_strides = [chunk_stride if index < outputs else literal(0) for index in range(len(specialised))]
            origin = advanced(kept.origin, chunk_strides, task % chunks)
            run = fold_rows if along_rows else fold_columns
            run(kept.bounds(task // chunks), reduced.bounds(task % chunks), origin)

    define_kernel(body)
