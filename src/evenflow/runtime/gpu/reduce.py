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
from evenflow.runtime.gpu.operands import Operands
from evenflow.runtime.gpu.sizes import Sizes
from evenflow.runtime.interface import Access, Launch, Source
from evenflow.runtime.shared.dims import Dim, coalesced, volume

_WARP = 32  # neighbouring threads whose loads can be served together
_SHORTEST_RUN = 16  # so a short line is summed in order, as on the CPU
_SPLIT = ("lines", "length", "team", "pitch", "run", "chunks", "count", "is_resumed")

_TEAMS = """
typedef struct { Index line, chunk; int rank; } Member;

// The members of a team are `pitch` threads apart.
DEVICE Member member_of(int team, int pitch, Index chunks) {
    Index line = (Index)BLOCK / chunks * (GROUP / team) + THREAD / (pitch * team) * pitch + THREAD % pitch;
    Member member = {line, (Index)BLOCK % chunks, THREAD / pitch % team};
    return member;
}

#define JOIN_TEAM                                                               \\
    SHARED State states[GROUP];                                                 \\
    BEGIN;                                                                      \\
    Member member = member_of(sizes.team, sizes.pitch, sizes.chunks);           \\
    Offsets start = MOVED(origin, across, min(member.line, sizes.lines - 1));   \\
    Index length = member.line < sizes.lines ? sizes.length : 0

#define TERM(index) \\
    (sizes.is_resumed ? terms[member.line * length + (index)] : load(ARGUMENTS, MOVED(start, along, (index))))
"""

_REDUCE = """
KERNEL void run(SIZES, GLOBAL State* terms, GLOBAL State* totals, PARAMETERS) {
    JOIN_TEAM;
    State state = identity();
    Index first = member.chunk * sizes.team * sizes.run, last = min(first + sizes.team * sizes.run, length);
    for (Index index = first + member.rank; index < last; index += sizes.team) state = combine(state, TERM(index));
    for (int reach = sizes.team / 2; reach > 0; reach /= 2) {
        states[THREAD] = state;
        BARRIER();
        if (member.rank < reach) state = combine(state, states[THREAD + reach * sizes.pitch]);
        BARRIER();
    }
    if (length && !member.rank) {
        if (sizes.chunks > 1) totals[member.line * sizes.chunks + member.chunk] = state;
        else store(ARGUMENTS, start, state, sizes.count);
    }
}
"""

_SCAN = """
// With `wants_totals` it writes each chunk's total. Otherwise `totals` have been scanned, and it finishes each term.
KERNEL void run(SIZES, GLOBAL State* terms, GLOBAL State* totals, i32 wants_totals, PARAMETERS) {
    JOIN_TEAM;
    State state = identity();
    Index first = (member.chunk * sizes.team + member.rank) * sizes.run, last = min(first + sizes.run, length);
    for (Index index = first; index < last; index++) state = combine(state, TERM(index));
    states[THREAD] = state;
    BARRIER();
    for (int reach = 1; reach < sizes.team; reach *= 2) {
        if (member.rank >= reach) state = combine(states[THREAD - reach * sizes.pitch], state);
        BARRIER();
        states[THREAD] = state;
        BARRIER();
    }
    Index chunk = member.line * sizes.chunks + member.chunk;
    if (length && wants_totals && member.rank == sizes.team - 1) totals[chunk] = state;
    if (length && !wants_totals) {
        state = member.chunk ? totals[chunk - 1] : identity();
        if (member.rank) state = combine(state, states[THREAD - sizes.pitch]);
        for (Index index = first; index < last; index++) {
            state = combine(state, TERM(index));
            if (sizes.is_resumed) terms[member.line * length + index] = state;
            else store(ARGUMENTS, MOVED(start, along, index), state, sizes.count);
        }
    }
}
"""


class _Level(NamedTuple):
    """One launch of the tree. The first reads the operands, and each later one the totals of the one before."""

    blocks: int
    sizes: object
    totals_nbytes: int


def plan_reduce(
    driver: Driver, fold: Fold, shape: Shape, dims: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands = Operands(driver, fold.element, outputs, inputs)
    sizes, levels = _levels(operands, fold, shape, dims, longest_run=64)
    kernel = operands.kernel(sizes, operands.folding(fold), _TEAMS, _REDUCE)

    def launch(*arguments: Any, flag: Memory = None) -> int:
        bound = operands.bound(arguments, flag)
        for level, terms, totals in _chained(driver, levels):
            kernel(level.blocks, [level.sizes, terms, totals, *bound.values])
        return bound.faults()

    return launch


def plan_scan(
    driver: Driver, fold: Fold, shape: Shape, dim: int, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands = Operands(driver, fold.element, outputs, inputs)
    # A thread's run is contiguous here, so a long one would keep a warp's loads from coalescing.
    sizes, levels = _levels(operands, fold, shape, (dim,), longest_run=16)
    kernel = operands.kernel(sizes, operands.folding(fold), _TEAMS, _SCAN)

    def launch(*arguments: Any) -> int:
        bound, chain = operands.bound(arguments), _chained(driver, levels)
        for wants_totals, passes in ((True, chain[:-1]), (False, chain[::-1])):
            for level, terms, totals in passes:
                kernel(level.blocks, [level.sizes, terms, totals, np.int32(wants_totals), *bound.values])
        return bound.faults()

    return launch


def _levels(operands: Operands, fold: Fold, shape: Shape, dims: Shape, longest_run: int) -> tuple[Sizes, list[_Level]]:
    def extent(index: int) -> int:
        access = operands.strided[index]
        walked = (size for size, stride in zip(shape, access.strides, strict=True) if stride)
        return math.prod(walked) * (access.source is Source.MEMORY)

    lead = max(reversed(range(len(operands.strided))), key=extent)
    across = coalesced(operands.dims(shape, (dim for dim in range(len(shape)) if dim not in dims)), lead)
    along = coalesced(operands.dims(shape, dims), lead)
    lines, length = volume(across), volume(along)
    lies_along = _shortest_step(along, lead) <= _shortest_step(across, lead)
    sizes = operands.sizes(_SPLIT, lines * length, across=across, along=along)
    levels: list[_Level] = []
    while True:
        # Neighbouring threads take neighbouring elements: those of one line, or one each of several lines.
        side_by_side = 1 if lies_along or levels else min(_WARP, _power_of_two(lines))
        team = min(GROUP // side_by_side, _power_of_two(ceil_div(length, _SHORTEST_RUN)))
        run = min(longest_run, ceil_div(length, team))
        chunks = ceil_div(length, team * run)
        split = lines, length, team, GROUP // team if side_by_side > 1 else 1, run, chunks, volume(along), bool(levels)
        # No field of a state takes more than 8 bytes, with its padding.
        totals_nbytes = lines * chunks * 8 * len(fold.identity)
        levels.append(_Level(ceil_div(lines * team, GROUP) * chunks, sizes.argument(*split), totals_nbytes))
        if chunks == 1:
            return sizes, levels
        length = chunks


def _chained(driver: Driver, levels: Sequence[_Level]) -> list[tuple[_Level, Memory, Memory]]:
    """Each level with its terms and its totals. The first terms and the last totals are null pointers."""
    between = [None, *(driver.allocate(level.totals_nbytes).memory for level in levels[:-1]), None]
    return list(zip(levels, between, between[1:], strict=False))


def _shortest_step(dims: Sequence[Dim], operand: int) -> float:
    return (abs(dims[-1].strides[operand]) or math.inf) if dims else math.inf


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
