"""Sorting, and elements chosen by their rank. Equal elements keep their order, and NaN is the largest."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from evenflow.core import dtypes
from evenflow.core.dtypes import NUMBERS
from evenflow.core.shapes import replaced, wrap_dim
from evenflow.engine import indexed
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import empty_like
from evenflow.operators.creation.ranges import arange
from evenflow.operators.reductions.extremes import Selection, occupied_dims, shared_among_equals
from evenflow.operators.shape.joining import cat

_SMALLEST_PART, _MOST_PARTS = 1 << 16, 64


def part_count(elements: int) -> int:
    """Into how many parts to cut an input whose temporaries would otherwise be several times its size."""
    return min(max(elements // _SMALLEST_PART, 1), _MOST_PARTS)


def _laid_out_like(input: Tensor, result: Tensor) -> Tensor:
    return result if input._meta.is_contiguous else empty_like(input, dtype=result.dtype).copy_(result)


@op(BOTH)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Tensor:
    """The indices that sort along a dimension. The sort is always stable."""
    return _laid_out_like(input, indexed.argsort(input, wrap_dim("argsort", dim, input.ndim), bool(descending)))


@op(BOTH)
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Selection:
    """The elements in order along a dimension, and their original indices. The sort is always stable."""
    order = argsort(input, wrap_dim("sort", dim, input.ndim), descending)
    return Selection(_laid_out_like(input, input.gather(dim, order)), order)


@op(BOTH)
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first dimension."""
    return sort(input, 0).values


def _length(input: Tensor, dim: int) -> int:
    return input._meta.shape[dim] if input.ndim else 1


@op(BOTH, accepts=NUMBERS, refusal=RuntimeError)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selection:
    """The `k` largest or smallest elements along a dimension, always in order."""
    dim = wrap_dim("topk", dim, input.ndim)
    if not 0 <= operator.index(k) <= _length(input, dim):
        raise RuntimeError(f"topk: k={k} is out of range for a dimension of size {_length(input, dim)}")
    if not input.ndim or (k == 1 and largest):
        return Selection(*input.max(dim, keepdim=True))
    indices = indexed.argsort(input, dim, bool(largest), operator.index(k))
    return Selection(input.gather(dim, indices), indices)


def _ranked(name: str, input: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor, int], Tensor]) -> Selection:
    """The element of a given rank in each slice along `dim`, and its index.

    `rank(sorted tensor, dim)` returns the element's position in the sorted order, and keeps `dim`.
    """
    (dim,) = occupied_dims(name, input, operator.index(dim)) or (0,)
    lines = input if input.ndim else input.view(1)

    def found_in(part: Tensor) -> Tensor:
        order = indexed.argsort(part, dim, False)
        return order.gather(dim, rank(part.gather(dim, order), dim))

    others = replaced(lines.shape, dim, 1)
    longest = others.index(max(others))
    parts = 1 if max(others) == 1 else part_count(lines.numel())
    if parts == 1:
        indices = found_in(lines.detach())
    else:
        indices = cat([found_in(part) for part in lines.detach().chunk(parts, longest)], longest).contiguous()
    values = lines.gather(dim, indices)
    return (
        Selection(values, indices) if keepdim and input.ndim else Selection(values.squeeze(dim), indices.squeeze(dim))
    )


@op(BOTH, accepts=NUMBERS)
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    """The `k`-th smallest element along a dimension, counted from 1."""

    def rank(ordered: Tensor, dim: int) -> Tensor:
        if not 1 <= operator.index(k) <= ordered.shape[dim]:
            raise RuntimeError(f"kthvalue: k={k} is out of range for a dimension of size {ordered.shape[dim]}")
        return ordered.new_full(replaced(ordered.shape, dim, 1), k - 1, dtype=dtypes.int64)

    return _ranked("kthvalue", input, dim, keepdim, rank)


def numbers_in(lines: Tensor, dim: int) -> Tensor:
    return (lines == lines).sum(dim, keepdim=True)


def _middle_or_first_nan(ordered: Tensor, dim: int) -> Tensor:
    numbers, length = numbers_in(ordered, dim), ordered.shape[dim]
    return numbers.where(numbers < length, (length - 1) // 2)


def _middle_of_numbers(ordered: Tensor, dim: int) -> Tensor:
    return (numbers_in(ordered, dim) - 1).clamp_min(0) // 2


@differentiable(input=shared_among_equals)
def _median(input: Tensor, rank: Callable[[Tensor, int], Tensor]) -> Tensor:
    if not input.numel():
        missing = input.new_full((), math.nan, dtype=dtypes.float32)
        return missing.to(input.dtype)
    return _ranked("median", input.flatten(), 0, False, rank).values.data


def _middle(name: str, input: Tensor, dim: int | None, keepdim: bool, rank: Callable[[Tensor, int], Tensor]) -> Any:
    if dim is None and keepdim:
        raise TypeError(f"{name}: `keepdim` needs a `dim`")
    return _median(input, rank) if dim is None else _ranked(name, input, dim, keepdim, rank)


@op(BOTH, accepts=NUMBERS)
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of the two middle ones, or NaN if any element is NaN.

    With `dim`, it returns the values and their indices.
    """
    return _middle("median", input, dim, keepdim, _middle_or_first_nan)


@op(BOTH, accepts=NUMBERS)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _middle("nanmedian", input, dim, keepdim, _middle_of_numbers)


def _end_of_longest_run(ordered: Tensor, dim: int) -> Tensor:
    lines = ordered.movedim(dim, -1)
    positions = arange(lines.shape[-1], device=lines.device)
    starts = positions.where(lines != lines.roll(1, -1), 0).cummax(-1).values
    return (positions - starts).argmax(-1).unsqueeze(dim)


@op(BOTH)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Selection:
    """The most frequent value along a dimension, and the last index that holds it. A tie goes to the smallest."""
    return _ranked("mode", input, dim, keepdim, _end_of_longest_run)
