"""The sort family: a merge sort, in which each element finds its own place by a binary search of the other run."""

from __future__ import annotations

import math

import numpy as np

from evenflow.core import dtypes, strides
from evenflow.core.dtypes import int64
from evenflow.core.shapes import Shape, ceil_div, replaced
from evenflow.formula.expr import Expr, where
from evenflow.formula.floats import bits_of
from evenflow.formula.primitives import is_nan
from evenflow.formula.program import Program
from evenflow.runtime.gpu.driver import GROUP, Driver
from evenflow.runtime.gpu.map import plan_map
from evenflow.runtime.gpu.sizes import NARROW_LIMIT
from evenflow.runtime.interface import Access, Launch, Source, Strided, temporary

_MERGE = """
// Merges each pair of sorted runs of `width` elements, in lines of `length`. A tie goes to the left run.
KERNEL void run(Index total, Index length, Index width,
                GLOBAL const i64* ranks, GLOBAL const i64* order, GLOBAL i64* merged_ranks, GLOBAL i64* merged_order) {
    Index own = (Index)BLOCK * GROUP + THREAD;
    if (own >= total) return;
    Index within = own % length, line = own - within;
    i64 rank = ranks[own];
    int is_right = (within & width) != 0;
    Index other = min((within & -width) ^ width, length), low = other, high = min(other + width, length);
    while (low < high) {
        Index middle = (low + high) / 2;
        i64 rival = ranks[line + middle];
        if (rival < rank || (is_right && rival == rank)) low = middle + 1;
        else high = middle;
    }
    Index place = own - (within & width) + (low - other);
    merged_ranks[place] = rank;
    merged_order[place] = order[own];
}
"""


def plan_sort(
    driver: Driver, shape: Shape, dim: int, count: int, descending: bool, order: Access, keys: Access
) -> Launch:
    total, length = math.prod(shape), shape[dim]
    others = [other for other in reversed(range(len(shape))) if other != dim]
    in_lines = Access(int64, strides.packed(shape, [dim, *others]))
    position = Access(int64, tuple(int(each == dim) for each in range(len(shape))), Source.POSITION)
    ranking = Program(lambda key, place: (~_rank(key) if descending else _rank(key), place), [keys.dtype, int64])
    begin = plan_map(driver, ranking, shape, [in_lines, in_lines], [keys, position])
    end = plan_map(driver, Program(lambda place: place, [int64]), replaced(shape, dim, count), [order], [in_lines])
    index = np.dtype(np.int32 if total < NARROW_LIMIT else np.int64)
    merge = driver.kernel(f"typedef i{index.itemsize * 8} Index;{_MERGE}")

    def launch(out: Strided, source: Strided) -> int:
        runs, spare = ([driver.allocate(total * int64.itemsize) for _ in range(2)] for _ in range(2))
        begin(*map(temporary, runs), source, None)
        for power in range((length - 1).bit_length()):
            sizes = map(index.type, (total, length, 1 << power))
            merge(ceil_div(total, GROUP), [*sizes, *(buffer.memory for buffer in runs + spare)])
            runs, spare = spare, runs
        return end(out, temporary(runs[1]))

    return launch


def _rank(key: Expr) -> Expr:
    """An int64 that sorts as `key` does. The two zeros are equal, and so are all NaNs, which are the largest."""
    if not key.dtype.is_floating_point:
        return key.to(int64) ^ (1 << 63) if key.dtype is dtypes.uint64 else key.to(int64)
    key = key.to(dtypes.widened(key.dtype))
    bits = bits_of(key)
    highest = dtypes.iinfo(bits.dtype).max
    return where(is_nan(key), highest, where(bits < 0, -(bits & highest), bits)).to(int64)
