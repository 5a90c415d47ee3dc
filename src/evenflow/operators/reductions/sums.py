"""Sums, means and counts. Integers widen to int64, and halves accumulate in float32."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence

from evenflow.core import dtypes
from evenflow.core.dtypes import COMPLEX, DIFFERENTIABLE, FLOATS, DType
from evenflow.core.meta import Meta, shape_cache
from evenflow.core.shapes import Dims, Shape, reduced_dims, unpacked, wrap_dims
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.registry import BOTH, METHOD, SPECIAL, op
from evenflow.engine.kernels import Reduction
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula import elementary
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import is_nan, maximum
from evenflow.runtime.interface import Launch


def accumulated_dtype(op: str, input: Tensor | Meta, dtype: DType | None) -> DType:
    """The result dtype of a sum or a product."""
    if dtype is None:
        return input.dtype if input.dtype in DIFFERENTIABLE else dtypes.int64
    return dtypes.dtype_from(op, dtype)


def as_accumulator(value: Expr, *, into: DType) -> Expr:
    """An element in the accumulator's dtype. As in PyTorch, it is first cast to the result's dtype."""
    return value.cast(into).to(dtypes.widened(into))


def restored(reduced: Tensor, shape: Sequence[int], dims: Shape) -> Tensor:
    """A reduction's result or gradient with the reduced dimensions back as size 1, to broadcast against `shape`."""
    return reduced.reshape([1 if dim in dims else size for dim, size in enumerate(shape)]) if reduced.ndim else reduced


def spread(grad: Tensor, input_meta: Meta, dims: Shape) -> Tensor:
    """A reduction's result or gradient, repeated along the dimensions that it lost."""
    return restored(grad, input_meta.shape, dims).expand(input_meta.shape)


def reduced_count(shape: Sequence[int], dims: Shape) -> int:
    """How many elements go into each result."""
    return math.prod(shape[dim] for dim in dims)


def averaged(total: Expr, count: Expr) -> Expr:
    return total / count.to(total.dtype)


def add_pairs(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    """The merged state of two sums that are taken in one pass."""
    return a + c, b + d


_SUM = Reduction("sum", as_accumulator, operator.add, [0])
MEAN = Reduction("mean", as_accumulator, operator.add, [0], averaged)


@differentiable(input=spread)
def _sum(input: Tensor, dims: Shape, keepdim: bool, dtype: DType) -> Tensor:
    return _SUM.reduce(dims, input, keepdim=keepdim, dtype=dtype, into=dtype)[0]


_SUMS: dict[Hashable, tuple[Launch, Sequence[Meta]]] = plans.new_cache()


def _plan_sum(meta: Meta, dim: int | None, keepdim: bool, dtype: DType | None) -> tuple[Launch, Sequence[Meta]]:
    dtype = accumulated_dtype("sum", meta, dtype)
    return _SUM.planned(reduced_dims("sum", dim, len(meta.shape)), meta, keepdim=keepdim, dtype=dtype, into=dtype)


@op(BOTH, overflows=True)
def sum(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over some dimensions, or over all."""
    if input._tracked or not (dim is None or type(dim) is int):
        return _sum(input, reduced_dims("sum", dim, input.ndim), keepdim, accumulated_dtype("sum", input, dtype))
    # With nothing to record, a call is one lookup, one allocation and one launch.
    key = (input._meta, dim, keepdim, dtype)
    launch, (meta,) = _SUMS.get(key) or plans.remember(_SUMS, key, _plan_sum(*key))
    result = allocate(meta)
    launch(result, input)
    return result


def _mean_gradient(grad: Tensor, input_meta: Meta, dims: Shape) -> Tensor:
    return spread(grad / reduced_count(input_meta.shape, dims), input_meta, dims)


@differentiable(input=_mean_gradient)
def _mean(input: Tensor, dims: Shape, keepdim: bool, dtype: DType) -> Tensor:
    return MEAN.reduce(dims, input, keepdim=keepdim, dtype=dtype, into=dtype)[0]


@op(BOTH)
def mean(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean over some dimensions, or over all. An integer tensor needs a floating `dtype`."""
    dtype = input.dtype if dtype is None else dtypes.dtype_from("mean", dtype)
    if dtype not in DIFFERENTIABLE:
        raise RuntimeError(f"mean: got {dtype.name}; it takes a floating or complex dtype, so pass dtype=float32")
    return _mean(input, reduced_dims("mean", dim, input.ndim), keepdim, dtype)


@op(METHOD)
def sum_to_size(input: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Undo broadcasting: sum down to a shape that expands to this tensor's."""
    shape = unpacked(size)
    dims = _expanded_dims(shape, input._meta.shape)
    if not dims and shape:
        return input
    dtype = input._meta.dtype
    total = _sum(input, dims, False, dtype) if dtype in DIFFERENTIABLE else sum(input, dims)
    return total if total._meta.shape == shape else total.view(shape)


@shape_cache
def _expanded_dims(shape: Shape, expanded: Shape) -> Shape:
    added = len(expanded) - len(shape)
    if added < 0 or any(wanted not in (1, given) for wanted, given in zip(shape, expanded[added:], strict=True)):
        raise RuntimeError(f"sum_to_size: {list(shape)} does not expand to {list(expanded)}")
    return tuple(dim for dim, given in enumerate(expanded) if dim < added or given != shape[dim - added])


_NANSUM = Reduction(
    "nansum", lambda value, *, into: as_accumulator(where(is_nan(value), 0, value), into=into), operator.add, [0]
)


@differentiable(input=lambda grad, input, dims: restored(grad, input.shape, dims) * (input == input))
def _nansum(input: Tensor, dims: Shape, keepdim: bool, dtype: DType) -> Tensor:
    return _NANSUM.reduce(dims, input, keepdim=keepdim, dtype=dtype, into=dtype)[0]


@op(BOTH, overflows=True)
def nansum(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """`sum`, with NaN counted as 0."""
    return _nansum(input, reduced_dims("nansum", dim, input.ndim), keepdim, accumulated_dtype("nansum", input, dtype))


@op(BOTH, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def nanmean(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    return nansum(input, dim, keepdim, dtype=dtype) / sum(input == input, dim, keepdim)


NONZERO = Reduction("count_nonzero", lambda value: (value != 0).to(dtypes.int64), operator.add, [0])
_ANY = Reduction("any", lambda value: value != 0, operator.or_, [False])
_ALL = Reduction("all", lambda value: value != 0, operator.and_, [True])


@op(BOTH)
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    """How many elements are not 0."""
    return NONZERO.reduce(reduced_dims("count_nonzero", dim, input.ndim), input)[0]


def _truth(reduction: Reduction, input: Tensor, dim: Dims | None, keepdim: bool) -> Tensor:
    # Unlike other reductions, these take an empty list of dimensions to mean none.
    dims = (
        reduced_dims(reduction.name, dim, input.ndim)
        if dim is None or wrap_dims(reduction.name, dim, input.ndim)
        else ()
    )
    dtype = dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool_
    return reduction.reduce(dims, input != 0 if input.dtype in dtypes.FLOAT8 else input, keepdim=keepdim, dtype=dtype)[
        0
    ]


@op(BOTH, name="any")
def any_nonzero(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether some element is not 0: a bool, or a uint8 for uint8."""
    return _truth(_ANY, input, dim, keepdim)


@op(BOTH, name="all")
def all_nonzero(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether no element is 0: a bool, or a uint8 for uint8."""
    return _truth(_ALL, input, dim, keepdim)


def _shifted_exponential(value: Expr, largest: Expr) -> tuple[Expr, Expr]:
    shift = where(abs(largest) == math.inf, 0, largest)
    return elementary.exp(value - shift), shift


_LARGEST = Reduction("logsumexp", lambda value: value.real, maximum, [-math.inf])
_LOGSUMEXP = Reduction(
    "logsumexp",
    _shifted_exponential,
    lambda total, shift, more, same_shift: (total + more, maximum(shift, same_shift)),
    [0, -math.inf],
    lambda total, shift, count: elementary.log(total) + shift,
)


def _logsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    return restored(grad, input.shape, dims) * (input - restored(result, input.shape, dims)).exp()


@differentiable(input=_logsumexp_gradient, holomorphic=True)
def _logsumexp(input: Tensor, dims: Shape, keepdim: bool) -> Tensor:
    return _LOGSUMEXP.reduce(dims, input, *_LARGEST.reduce(dims, input, keepdim=True), keepdim=keepdim)[0]


@op(BOTH | SPECIAL)
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    if not wrap_dims("logsumexp", dim, input.ndim) and input.ndim and not keepdim:
        raise RuntimeError("logsumexp: got no dimensions; name those to reduce")
    floating = input if input.dtype in DIFFERENTIABLE else input.to(dtypes.defaults.dtype)
    return _logsumexp(floating, reduced_dims("logsumexp", dim, input.ndim), keepdim)


@op(BOTH, accepts=dtypes.NUMBERS + COMPLEX, overflows=True)
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: got {input.ndim} dimensions; it takes a matrix")
    return sum(input.diagonal())
