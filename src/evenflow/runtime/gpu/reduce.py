"""The reduce and scan families, as trees.

A line is the elements behind one output. A team of threads in one block reduces a chunk of a line: each thread combines
a few elements, and then the team combines its states in shared memory. A line of several chunks leaves a state for
each, and the same kernel then reduces those. The split depends on the shape alone, and there are no atomics, so the
rounding is always the same.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflow.core.shapes import Shape, ceil_div
from evenflow.formula.program import Fold
from evenflow.runtime.gpu.driver import GROUP, Driver, Memory
from evenflow.runtime.gpu.operands import Operands, index_words, uploaded_words
from evenflow.runtime.interface import Access, Launch, Source
from evenflow.runtime.shared.dims import Dim, coalesced, volume

_WARP = 32  # neighbouring threads whose loads can be served together
_SHORTEST_RUN = 16  # so a short line is summed in order, as on the CPU

_TEAMS = """
typedef struct { i64 lines, length, team, pitch, run, chunks, count, is_resumed; } Split;
typedef struct { i64 line, chunk; int rank; } Member;

// The members of a team are `pitch` threads apart.
DEVICE Member member_of(Split split) {
    int team = split.team, pitch = split.pitch;
    i64 line = BLOCK / split.chunks * (GROUP / team) + THREAD / (pitch * team) * pitch + THREAD % pitch;
    Member member = {line, BLOCK % split.chunks, THREAD / pitch % team};
    return member;
}

#define JOIN_TEAM                                                           \\
    SHARED State states[GROUP];                                             \\
    Split split = *(GLOBAL const Split*)words;                              \\
    Member member = member_of(split);                                       \\
    Words across = words + sizeof(Split) / 8, along = after(across);        \\
    Offsets origin = ORIGIN, start = moved(origin, across, member.line);    \\
    i64 length = member.line < split.lines ? split.length : 0

#define TERM(index) \\
    (split.is_resumed ? terms[member.line * length + (index)] : load(ARGUMENTS, moved(start, along, (index))))
"""

_REDUCE = """
KERNEL void run(Words words, GLOBAL State* terms, GLOBAL State* totals, PARAMETERS) {
    JOIN_TEAM;
    State state = identity();
    i64 first = member.chunk * split.team * split.run, last = min(first + split.team * split.run, length);
    for (i64 index = first + member.rank; index < last; index += split.team) state = combine(state, TERM(index));
    for (int reach = split.team / 2; reach > 0; reach /= 2) {
        states[THREAD] = state;
        BARRIER();
        if (member.rank < reach) state = combine(state, states[THREAD + reach * split.pitch]);
        BARRIER();
    }
    if (length && !member.rank) {
        if (split.chunks > 1) totals[member.line * split.chunks + member.chunk] = state;
        else store(ARGUMENTS, start, state, split.count);
    }
}
"""

_SCAN = """
// With `wants_totals` it writes each chunk's total. Otherwise `totals` have been scanned, and it finishes each term.
KERNEL void run(Words words, GLOBAL State* terms, GLOBAL State* totals, i32 wants_totals, PARAMETERS) {
    JOIN_TEAM;
    State state = identity();
    i64 first = (member.chunk * split.team + member.rank) * split.run, last = min(first + split.run, length);
    for (i64 index = first; index < last; index++) state = combine(state, TERM(index));
    states[THREAD] = state;
    BARRIER();
    for (int reach = 1; reach < split.team; reach *= 2) {
        if (member.rank >= reach) state = combine(states[THREAD - reach * split.pitch], state);
        BARRIER();
        states[THREAD] = state;
        BARRIER();
    }
    i64 chunk = member.line * split.chunks + member.chunk;
    if (length && wants_totals && member.rank == split.team - 1) totals[chunk] = state;
    if (length && !wants_totals) {
        state = member.chunk ? totals[chunk - 1] : identity();
        if (member.rank) state = combine(state, states[THREAD - split.pitch]);
        for (i64 index = first; index < last; index++) {
            state = combine(state, TERM(index));
            if (split.is_resumed) terms[member.line * length + index] = state;
            else store(ARGUMENTS, moved(start, along, index), state, split.count);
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
    driver: Driver, fold: Fold, shape: Shape, dims: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands = Operands(driver, fold.element, outputs, inputs)
    kernel = operands.kernel(operands.folding(fold), _TEAMS, _REDUCE)
    levels = _levels(driver, operands, fold, shape, dims, longest_run=64)

    def launch(*arguments: Any) -> int:
        bound = operands.bound(arguments)
        for level, terms, totals in _chained(driver, levels):
            kernel(level.blocks, [level.words, terms, totals, *bound.values])
        return bound.faults()

    return launch


def plan_scan(
    driver: Driver, fold: Fold, shape: Shape, dim: int, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands = Operands(driver, fold.element, outputs, inputs)
    kernel = operands.kernel(operands.folding(fold), _TEAMS, _SCAN)
    # A thread's run is contiguous here, so a long one would keep a warp's loads from coalescing.
    levels = _levels(driver, operands, fold, shape, (dim,), longest_run=16)

    def launch(*arguments: Any) -> int:
        bound, chain = operands.bound(arguments), _chained(driver, levels)
        for wants_totals, passes in ((True, chain[:-1]), (False, chain[::-1])):
            for level, terms, totals in passes:
                kernel(level.blocks, [level.words, terms, totals, np.int32(wants_totals), *bound.values])
        return bound.faults()

    return launch


def _levels(
    driver: Driver, operands: Operands, fold: Fold, shape: Shape, dims: Shape, longest_run: int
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
        split = lines, length, team, GROUP // team if side_by_side > 1 else 1, run, chunks, volume(along), bool(levels)
        words = uploaded_words(driver, *split, *index_words(across), *index_words(along))
        # No field of a state takes more than 8 bytes, with its padding.
        levels.append(_Level(ceil_div(lines * team, GROUP) * chunks, words, lines * chunks * 8 * len(fold.identity)))
        if chunks == 1:
            return levels
        length = chunks


def _chained(driver: Driver, levels: Sequence[_Level]) -> list[tuple[_Level, Memory, Memory]]:
    """Each level with its terms and its totals. The first terms and the last totals are unused placeholders."""
    unused = levels[0].words
    between = [unused, *(driver.allocate(level.totals_nbytes).memory for level in levels[:-1]), unused]
    return list(zip(levels, between, between[1:], strict=False))


def _shortest_step(dims: Sequence[Dim], operand: int) -> float:
    return (abs(dims[-1].strides[operand]) or math.inf) if dims else math.inf


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
