"""Stable sorting in host memory, on NumPy's sorts."""

from __future__ import annotations

import numpy as np

from evenflow.runtime.interface import Array

_SAMPLES = 8  # a line is split into this many groups for each wanted element, and each group's best is a sample
_FEW = 16  # filtering pays only if at most one element in this many passes


def first_in_order(lines: Array, count: int, descending: bool) -> Array:
    """The indices of the first `count` elements of each line, which is the last axis. Halves have been widened."""
    length = lines.shape[-1]
    are_few = 0 < count * _SAMPLES * _FEW <= length
    if are_few and (chosen := _first_few(lines.reshape(-1, length), count, descending)) is not None:
        return chosen.reshape(*lines.shape[:-1], count)
    ranks = _ranks(lines, descending)
    index_bits = length.bit_length()
    if ranks.size and 8 * ranks.itemsize + index_bits > 63:
        lowest, highest = ranks.min(), ranks.max()
        if (int(highest) - int(lowest)).bit_length() + index_bits > 63:
            return np.argsort(ranks, kind="stable")[..., :count]
        ranks = ranks - lowest
    # With its index in the low bits, each key is unique. The vectorised sort and partition are then stable too.
    keys = ranks.astype(np.int64, order="C")
    keys <<= index_bits
    keys |= np.arange(length)
    if count < length // 2:
        keys.partition(count)
        keys = keys[..., :count]
    keys.sort()
    indices: Array = keys[..., :count] & ((1 << index_bits) - 1)
    return indices


def _first_few(lines: Array, count: int, descending: bool) -> Array | None:
    """The indices of the first `count` elements, found by sorting only those that pass a threshold.

    The threshold comes from samples, so `count` elements are sure to pass. Returns None if too many do, as ties may.
    """
    groups = _SAMPLES * count
    grouped = lines[:, : lines.shape[1] // groups * groups].reshape(len(lines), -1, groups)
    bests = np.sort(grouped.max(1) if descending else grouped.min(1))
    # Comparisons with NaN are false, so a NaN passes, and everything passes if the threshold is NaN.
    passes = ~(lines < bests[:, -count, None] if descending else lines > bests[:, count - 1, None])
    if np.count_nonzero(passes) * _FEW > lines.size:
        return None
    line, index = np.divmod(np.flatnonzero(passes), lines.shape[1])
    order = np.lexsort((_ranks(lines[line, index], descending), line))
    chosen: Array = index[order[np.searchsorted(line, np.arange(len(lines)))[:, None] + np.arange(count)]]
    return chosen


def _ranks(values: Array, descending: bool) -> Array:
    return ~_as_integers(values) if descending else _as_integers(values)


def _as_integers(values: Array) -> Array:
    """Integers that sort as `values` do. The two zeros are equal, and so are all NaNs, which are the largest."""
    if values.dtype.kind != "f":
        return values
    bits = values.view(f"i{values.itemsize}")
    highest, signs = np.iinfo(bits.dtype).max, bits >> (8 * bits.itemsize - 1)
    # The magnitude, negated where the sign is set.
    ranks: Array = bits & highest
    ranks ^= signs
    ranks -= signs
    np.copyto(ranks, highest, where=np.isnan(values))
    return ranks
