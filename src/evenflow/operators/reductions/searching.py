"""Binary search: `searchsorted`, `bucketize`, and `isin`, which is built on it."""

from __future__ import annotations

import operator
from collections.abc import Callable

from evenflow.core import dtypes
from evenflow.core.dtypes import NUMBERS, DType
from evenflow.core.meta import packed_meta
from evenflow.core.promotion import common_dtype
from evenflow.core.scalars import Number, as_number
from evenflow.engine.dispatch.registry import FUNCTION, op, require_dtype
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.primitives import displaced, minimum, repeat

Test = Callable[[Expr, Expr], Expr]


@Map
def _bisect(value: Expr, first: Expr, length: Expr, stride: Expr, *, precedes: Test) -> Expr:
    def halve(low: Expr, high: Expr) -> tuple[Expr, Expr]:
        # A finished SIMD lane keeps reading while the other lanes go on, so its index must stay in bounds.
        middle = minimum((low + high) >> 1, length - 1)
        is_later = precedes(displaced(first, middle * stride), value)
        return where(is_later, middle + 1, low), where(is_later, high, middle)

    return repeat([constant(0, dtypes.int64), length.to(dtypes.int64)], operator.lt, halve)[0]


def _count_preceding(sequences: Tensor, values: Tensor, precedes: Test, dtype: DType = dtypes.int64) -> Tensor:
    """For each value, how many leading entries of its sorted sequence satisfy `precedes(entry, value)`."""
    sequences = sequences.data  # the kernel trusts its length, so no other thread may rebind it
    result = allocate(packed_meta(dtype, values._meta.shape, values.device))
    (*batch, length), (*steps, stride) = sequences._meta.shape, sequences._meta.strides
    if not sequences.numel():
        return result.zero_()
    firsts = restrided(sequences, (*batch, 1), (*steps, 0)) if batch else restrided(sequences, (), ())
    _bisect(values, firsts, length, stride, out=result.data, precedes=precedes)
    return result


def _in_one_dtype(name: str, first: Tensor | Number, second: Tensor | Number) -> tuple[Tensor, Tensor]:
    reference = first if isinstance(first, Tensor) else second
    given = [each if isinstance(each, Tensor) else as_number(each) for each in (first, second)]
    if not isinstance(reference, Tensor) or any(each is None for each in given):
        raise TypeError(
            f"{name}: got {type(first).__name__} and {type(second).__name__}; it takes tensors or one number"
        )
    dtype = common_dtype(each._meta if isinstance(each, Tensor) else type(each) for each in given)

    def converted(each: Tensor | Number | None) -> Tensor:
        if isinstance(each, Tensor):
            return each.detach().to(dtype)
        # An int that does not fit wraps around.
        return reference.new_tensor(each, dtype=dtype if dtype.is_floating_point else dtypes.int64).to(dtype)

    return converted(given[0]), converted(given[1])


def _is_not_above(entry: Expr, value: Expr) -> Expr:
    return ~(entry > value)


def _is_not_at_or_above(entry: Expr, value: Expr) -> Expr:
    return ~(entry >= value)


def _search(name: str, sequence: Tensor, input: Tensor | Number, out_int32: bool, right: bool) -> Tensor:
    sequences, values = _in_one_dtype(name, sequence, input)
    require_dtype(name, sequences.dtype, NUMBERS)
    if not sequences.ndim or (sequences.ndim > 1 and sequences.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"{name}: got a sequence of shape {list(sequences.shape)} and values of {list(values.shape)}; "
            "the sequence must be a vector, or match the values in all but the last dimension"
        )
    precedes = _is_not_above if right else _is_not_at_or_above
    return _count_preceding(sequences, values, precedes, dtypes.int32 if out_int32 else dtypes.int64)


@op(FUNCTION)
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """The index at which to insert each value so that the last dimension stays sorted.

    A value goes before the entries that equal it, or after them with `right`.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: got side={side!r} and right={right}; it takes 'left' or 'right', in accord")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(f"searchsorted: got a sorter of {sorter._meta}; it takes int64 in the sequence's shape")
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    return _search("searchsorted", sorted_sequence, input, out_int32, right or side == "right")


@op(FUNCTION)
def bucketize(input: Tensor | Number, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket that each value falls in: `searchsorted` in a vector of boundaries."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: got boundaries of shape {list(boundaries.shape)}; it takes a vector")
    return _search("bucketize", boundaries, input, out_int32, right)


@op(FUNCTION)
def isin(
    elements: Tensor | Number, test_elements: Tensor | Number, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each element equals one of `test_elements`."""
    for each in (elements, test_elements):
        if isinstance(each, bool) or (isinstance(each, Tensor) and each.dtype is dtypes.bool_):
            require_dtype("isin", dtypes.bool_, NUMBERS, RuntimeError)
    values, members = _in_one_dtype("isin", elements, test_elements)
    if not members.numel():
        return values.new_full(values.shape, invert, dtype=dtypes.bool_)
    ordered = members.flatten().sort().values
    nearest = ordered.take(_count_preceding(ordered, values, operator.lt).clamp_max(len(ordered) - 1))
    return (nearest != values if invert else nearest == values).contiguous()
