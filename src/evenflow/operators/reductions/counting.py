"""Ops that find which values occur, and how often: `unique`, `bincount` and the histograms."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, INTEGERS
from evenflow.core.shapes import wrap_dim
from evenflow.engine.dispatch.registry import BOTH, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.ranges import arange, linspace
from evenflow.operators.reductions.searching import bucketize
from evenflow.operators.reductions.sorting import part_count


def _rows(name: str, input: Tensor, dim: int | None) -> Tensor:
    """The items that `unique` compares, along the first dimension: the elements, or the slices of `dim`."""
    if dim is None:
        return input.flatten()
    if not input.ndim:
        raise IndexError(f"{name}: a 0-dim tensor has no dimension {dim}")
    rows = input.movedim(wrap_dim(name, dim, input.ndim), 0)
    if 0 in rows.shape[1:]:
        raise RuntimeError(f"{name}: in shape {list(input.shape)}, only dimension {dim} may be empty")
    return rows


def _lexicographic_order(rows: Tensor) -> Tensor:
    if rows.ndim == 1:
        return rows.argsort()
    order = arange(len(rows), device=rows.device)
    for column in reversed(rows.detach().flatten(1).unbind(1)):
        order = order[column[order].argsort()]
    return order


def _distinct(
    name: str, input: Tensor, dim: int | None, sort_first: bool, return_inverse: bool, return_counts: bool
) -> Tensor | tuple[Tensor, ...]:
    rows = _rows(name, input, dim)
    order = _lexicographic_order(rows) if sort_first else None
    rows = rows if order is None else rows.index_select(0, order)
    is_first = rows.new_ones(len(rows), dtype=dtypes.bool_)
    is_first[1:] = (rows[1:] != rows[:-1]).any(tuple(range(1, rows.ndim)))
    (firsts,) = is_first.nonzero(as_tuple=True)
    values = rows.index_select(0, firsts)
    results = [values if dim is None else values.movedim(0, dim)]
    if return_inverse:
        groups = is_first.cumsum(0) - 1
        inverse = groups if order is None else groups.scatter(0, order, groups)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(firsts.diff(append=firsts.new_full((1,), len(rows))))
    return tuple(results) if len(results) > 1 else results[0]


def _distinct_by_counting(
    offsets: Tensor, lowest: int, input: Tensor, return_inverse: bool, return_counts: bool
) -> Tensor | tuple[Tensor, ...]:
    """`unique` of integers that lie close together, such as labels. Counting each value takes the place of a sort."""
    counts = bincount(offsets.flatten())
    (present,) = counts.nonzero(as_tuple=True)
    results = [(present + lowest).to(input.dtype)]
    if return_inverse:
        results.append(((counts > 0).cumsum(0) - 1).take(offsets.contiguous()))
    if return_counts:
        results.append(counts[present])
    return tuple(results) if len(results) > 1 else results[0]


@op(BOTH)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements or slices, always sorted, and on request the inverse indices and the counts."""
    if dim is None and input.dtype in INTEGERS and input.numel():
        lowest, highest = map(int, input.aminmax())
        if highest - lowest < input.numel():
            return _distinct_by_counting(input.to(dtypes.int64) - lowest, lowest, input, return_inverse, return_counts)
    return _distinct("unique", input, dim, True, return_inverse, return_counts)


@op(BOTH)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but it merges only neighbours, and sorts nothing."""
    return _distinct("unique_consecutive", input, dim, False, return_inverse, return_counts)


@op(BOTH, accepts=INTEGERS)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 on occurs in a vector, or the sum of its weights."""
    if input.ndim != 1 or operator.index(minlength) < 0 or (weights is not None and weights.shape != input.shape):
        raise RuntimeError(
            f"bincount: got shape {list(input.shape)} and minlength {minlength}; "
            "it takes a vector, weights of the same shape, and a minlength >= 0"
        )
    if not len(input):
        return input.new_zeros(minlength, dtype=dtypes.int64)
    lowest, highest = map(int, input.aminmax())
    if not 0 <= lowest <= highest < dtypes.highest(dtypes.int64):
        raise RuntimeError(f"bincount: got values from {lowest} to {highest}; each must be the index of a bin")
    if weights is None:
        weights = input.new_ones((), dtype=dtypes.int64).expand(input.shape)
    elif weights.dtype is not dtypes.float32:
        weights = weights.to(dtypes.float64)
    return weights.new_zeros(max(highest + 1, minlength)).scatter_add_(0, input.to(dtypes.int64), weights)


def _span(name: str, input: Tensor, bins: int, given: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """The range that equal bins cover, by default the data's. A range of one point is widened by `margin`."""
    if given is None:
        given = [float(end) for end in input.aminmax()] if input.numel() else [0, 1]
    if operator.index(bins) <= 0 or len(given) != 2 or not -math.inf < given[0] <= given[1] < math.inf:
        raise RuntimeError(f"{name}: got {bins} bins over {list(given)}; it takes >= 1, over a finite, ascending range")
    low, high = given
    return (low, high) if low < high else (low - margin, high + margin)


def bin_counts(
    locate: Callable[[Tensor], tuple[Tensor, Tensor]], values: Tensor, bins: int, weights: Tensor | None = None
) -> Tensor:
    """The count or weight in each bin. For some of the values, `locate` gives their bins and which are inside.

    The last bin includes its upper edge. Values outside the range go to an extra bin, which is dropped.
    """
    weights = values.new_ones((), dtype=dtypes.int64).expand(len(values)) if weights is None else weights
    counts, parts = weights.new_zeros(bins + 1), part_count(values.numel())
    for part, part_weights in zip(values.chunk(parts), weights.chunk(parts), strict=True):
        indices, is_inside = locate(part)
        counts.scatter_add_(0, indices.clamp_(0, bins - 1).masked_fill_(~is_inside, bins), part_weights)
    return counts[:bins].clone()


@op(BOTH, accepts=FLOATS)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The count in each of `bins` equal parts of [min, max]. If `min` equals `max`, the data's range is used."""
    values = input.detach().flatten()
    low, high = map(values.new_tensor, _span("histc", values, bins, None if min == max else (min, max), 1))

    def locate(part: Tensor) -> tuple[Tensor, Tensor]:
        return ((part - low) * bins / (high - low)).to(dtypes.int64), (part >= low) & (part <= high)

    return bin_counts(locate, values, bins).to(input.dtype)


class Histogram(NamedTuple):
    """The result of `histogram`."""

    hist: Tensor
    bin_edges: Tensor


class JointHistogram(NamedTuple):
    """The result of `histogramdd`."""

    hist: Tensor
    bin_edges: tuple[Tensor, ...]


def bin_edges(name: str, values: Tensor, bins: int | Tensor, span: Sequence[float] | None) -> Tensor:
    """The edges for a vector of values. `bins` is a number of equal bins, or the edges."""
    if not isinstance(bins, Tensor):
        return linspace(*_span(name, values, bins, span, 0.5), bins + 1, dtype=values.dtype, device=values.device)
    if span is not None:
        raise TypeError(f"{name}: `range` goes with a number of bins, not with their edges")
    if bins.ndim != 1 or len(bins) < 2 or bins.dtype is not values.dtype:
        raise RuntimeError(f"{name}: got edges of {bins._meta}; it takes a vector of at least 2 {values.dtype.name}")
    return bins.detach().clone()


def binned(values: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """The bin of each value, and whether the value lies within the edges."""
    return bucketize(values, edges[1:-1], right=True), (values >= edges[0]) & (values <= edges[-1])


def bin_weights(name: str, weight: Tensor | None, values: Tensor) -> Tensor | None:
    """The weight of each value as a vector, in the dtype to add in."""
    if weight is not None and (weight.dtype is not values.dtype or weight.numel() != len(values)):
        raise RuntimeError(f"{name}: got weights of {weight._meta}; it takes {len(values)} of {values.dtype.name}")
    return None if weight is None else weight.detach().flatten().to(dtypes.widened(values.dtype))


@op(BOTH, accepts=FLOATS)
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The count, weight or density in each bin, and the bins' edges. `bins` is a number of equal bins, or the edges."""
    values = input.detach().flatten()
    edges, weights = bin_edges("histogram", values, bins, range), bin_weights("histogram", weight, values)
    counts = bin_counts(lambda part: binned(part, edges), values, len(edges) - 1, weights).to(input.dtype)
    return Histogram(counts / counts.sum() / edges.diff() if density else counts, edges)
