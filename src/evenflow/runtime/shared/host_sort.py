"""Stable sorting in host memory, on NumPy's sorts."""

from __future__ import annotations

import numpy as np

from evenflow.runtime.interface import Array

_INDEX_MASK = 0xFFFFFFFF
_SAMPLES = 8  # a line is split into this many groups for each wanted element, and each group's best is a sample
_FEW = 16  # filtering pays only if at most one element in this many passes


def first_in_order(lines: Array, count: int, descending: bool) -> Array:
    """The indices of the first `count` elements of each line, which is the last axis. Halves have been widened."""
    length = lines.shape[-1]
    are_few = 0 < count * _SAMPLES * _FEW <= length
    if are_few and (chosen := _first_few(lines.reshape(-1, length), count, descending)) is not None:
        return chosen.reshape(*lines.shape[:-1], count)
    ranks = _ranks(lines, descending)
    if lines.itemsize > 4 or length > _INDEX_MASK:
        return np.argsort(ranks, kind="stable")[..., :count]
    # With its index in the low half, each key is unique. The vectorised sort and partition are then stable too.
    keys = ranks.astype(np.int64, order="C")
    keys <<= 32
    keys |= np.arange(length)
    if count < length // 2:
        keys.partition(count)
        keys = keys[..., :count]
    keys.sort()
    return keys[..., :count] & _INDEX_MASK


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
    if values.dtype == np.uint32:  # a key holds these in its signed upper half
        return (values ^ np.uint32(1 << 31)).view(np.int32)
    if values.dtype.kind != "f":
        return values
    bits = values.view(f"i{values.itemsize}")
    highest = np.iinfo(bits.dtype).max
    return np.where(np.isnan(values), highest, np.copysign(1, values).astype(bits.dtype) * (bits & highest))
