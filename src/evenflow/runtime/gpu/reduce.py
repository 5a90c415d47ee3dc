"""The reduce and scan families, as trees.

A team of threads in one block folds a chunk of a line: each thread a short run, and then the team in shared memory.
A line of several chunks leaves a state for each, and those are folded in their turn, by the same kernel. The cut
depends on the shape alone, and there are no atomics, so every run rounds alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflow.core.shapes import Shape, ceil_div
from evenflow.formula.program import Fold
from evenflow.runtime.gpu.driver import GROUP, Memory, Runtime
from evenflow.runtime.gpu.operands import Operands, index_words, uploaded_words
from evenflow.runtime.interface import Access, Launch, Source
from evenflow.runtime.shared.dims import Dim, coalesced, volume

_WARP = 32  # neighbouring threads whose loads can be served together
_SHORTEST_RUN = 16  # so a short line is summed in order, as on the CPU

_TEAMS = """
typedef struct { i64 lines, length, team, pitch, run, chunks, count, is_resumed; } Cut;
typedef struct { i64 line, chunk; int rank; } Seat;

// The members of a team are `pitch` threads apart.
DEVICE Seat seat_in(Cut cut) {
    int team = cut.team, pitch = cut.pitch;
    i64 line = BLOCK / cut.chunks * (GROUP / team) + THREAD / (pitch * team) * pitch + THREAD % pitch;
    Seat seat = {line, BLOCK % cut.chunks, THREAD / pitch % team};
    return seat;
}

#define TAKE_SEAT                                                       \\
    SHARED State states[GROUP];                                         \\
    Cut cut = *(GLOBAL const Cut*)words;                                \\
    Seat seat = seat_in(cut);                                           \\
    Words across = words + sizeof(Cut) / 8, along = after(across);      \\
    Offsets origin = ORIGIN, start = moved(origin, across, seat.line);  \\
    i64 length = seat.line < cut.lines ? cut.length : 0

#define TERM(index) \\
    (cut.is_resumed ? terms[seat.line * length + (index)] : load(ARGUMENTS, moved(start, along, (index))))
"""

_REDUCE = """
KERNEL void run(Words words, GLOBAL State* terms, GLOBAL State* totals, PARAMETERS) {
    TAKE_SEAT;
    State state = identity();
    i64 first = seat.chunk * cut.team * cut.run, last = min(first + cut.team * cut.run, length);
    for (i64 index = first + seat.rank; index < last; index += cut.team) state = combine(state, TERM(index));
    for (int reach = cut.team / 2; reach > 0; reach /= 2) {
        states[THREAD] = state;
        BARRIER();
        if (seat.rank < reach) state = combine(state, states[THREAD + reach * cut.pitch]);
        BARRIER();
    }
    if (length && !seat.rank) {
        if (cut.chunks > 1) totals[seat.line * cut.chunks + seat.chunk] = state;
        else store(ARGUMENTS, start, state, cut.count);
    }
}
"""

_SCAN = """
// With `wants_totals` it leaves each chunk's total. Otherwise `totals` have been scanned, and it finishes each term.
KERNEL void run(Words words, GLOBAL State* terms, GLOBAL State* totals, i32 wants_totals, PARAMETERS) {
    TAKE_SEAT;
    State state = identity();
    i64 first = (seat.chunk * cut.team + seat.rank) * cut.run, last = min(first + cut.run, length);
    for (i64 index = first; index < last; index++) state = combine(state, TERM(index));
    states[THREAD] = state;
    BARRIER();
    for (int reach = 1; reach < cut.team; reach *= 2) {
        if (seat.rank >= reach) state = combine(states[THREAD - reach * cut.pitch], state);
        BARRIER();
        states[THREAD] = state;
        BARRIER();
    }
    i64 chunk = seat.line * cut.chunks + seat.chunk;
    if (length && wants_totals && seat.rank == cut.team - 1) totals[chunk] = state;
    if (length && !wants_totals) {
        state = seat.chunk ? totals[chunk - 1] : identity();
        if (seat.rank) state = combine(state, states[THREAD - cut.pitch]);
        for (i64 index = first; index < last; index++) {
            state = combine(state, TERM(index));
            if (cut.is_resumed) terms[seat.line * length + index] = state;
            else store(ARGUMENTS, moved(start, along, index), state, cut.count);
        }
    }
}
"""


class _Level(NamedTuple):
    """One launch of the tree. The first reads the operands, and each later one the totals of the one before."""

    blocks: int
    words: Memory
    totals_nbytes: int


def plan_reduce(
    runtime: Runtime, fold: Fold, shape: Shape, dims: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands = Operands(runtime, fold.element, outputs, inputs)
    kernel = operands.kernel(operands.folding(fold), _TEAMS, _REDUCE)
    levels = _levels(runtime, operands, fold, shape, dims, longest_run=64)

    def launch(*arguments: Any) -> int:
        bound = operands.bound(arguments)
        for level, terms, totals in _chained(runtime, levels):
            kernel(level.blocks, [level.words, terms, totals, *bound.values])
        return bound.faults()

    return launch


def plan_scan(
    runtime: Runtime, fold: Fold, shape: Shape, dim: int, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands = Operands(runtime, fold.element, outputs, inputs)
    kernel = operands.kernel(operands.folding(fold), _TEAMS, _SCAN)
    # A thread's run is contiguous here, so a long one would spread a warp's loads thinly.
    levels = _levels(runtime, operands, fold, shape, (dim,), longest_run=16)

    def launch(*arguments: Any) -> int:
        bound, chain = operands.bound(arguments), _chained(runtime, levels)
        for wants_totals, passes in ((True, chain[:-1]), (False, chain[::-1])):
            for level, terms, totals in passes:
                kernel(level.blocks, [level.words, terms, totals, np.int32(wants_totals), *bound.values])
        return bound.faults()

    return launch


def _levels(
    runtime: Runtime, operands: Operands, fold: Fold, shape: Shape, dims: Shape, longest_run: int
) -> list[_Level]:
    def extent(index: int) -> int:
        access = operands.strided[index]
        walked = (size for size, stride in zip(shape, access.strides, strict=True) if stride)
        return math.prod(walked) * (access.source is Source.MEMORY)

    lead = max(reversed(range(len(operands.strided))), key=extent)
    across = coalesced(operands.dims(shape, (dim for dim in range(len(shape)) if dim not in dims)), lead)
    along = coalesced(operands.dims(shape, dims), lead)
    lines, length = volume(across), volume(along)
    lies_along = _shortest_step(along, lead) <= _shortest_step(across, lead)
    levels: list[_Level] = []
    while True:
        # Neighbouring threads take neighbouring elements: those of one line, or one each of several lines.
        side_by_side = 1 if lies_along or levels else min(_WARP, _power_of_two(lines))
        team = min(GROUP // side_by_side, _power_of_two(ceil_div(length, _SHORTEST_RUN)))
        run = min(longest_run, ceil_div(length, team))
        chunks = ceil_div(length, team * run)
        cut = lines, length, team, GROUP // team if side_by_side > 1 else 1, run, chunks, volume(along), bool(levels)
        words = uploaded_words(runtime, *cut, *index_words(across), *index_words(along))
        # No field of a state takes more than 8 bytes, with its padding.
        levels.append(_Level(ceil_div(lines * team, GROUP) * chunks, words, lines * chunks * 8 * len(fold.identity)))
        if chunks == 1:
            return levels
        length = chunks


def _chained(runtime: Runtime, levels: Sequence[_Level]) -> list[tuple[_Level, Memory, Memory]]:
    """Each level with its terms and its totals. The two ends are never touched, so any memory stands in for them."""
    unused = levels[0].words
    between = [unused, *(runtime.allocate(level.totals_nbytes).memory for level in levels[:-1]), unused]
    return list(zip(levels, between, between[1:], strict=False))


def _shortest_step(dims: Sequence[Dim], operand: int) -> float:
    return (abs(dims[-1].strides[operand]) or math.inf) if dims else math.inf


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
