"""Cumulative sums, products and extremes. `prod` is here too, because its gradient uses cumulative products."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, DType
from evenflow.core.scalars import Number
from evenflow.core.shapes import Shape, reduced_dims, wrap_dim
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import BOTH, IN_PLACE, op
from evenflow.engine.kernels import Position, Reduction
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import is_nan
from evenflow.operators.pointwise.elementary import logaddexp
from evenflow.operators.reductions.extremes import Selection
from evenflow.operators.reductions.sums import accumulated_dtype, as_accumulator, restored

_DOUBLED = {dtypes.float32: dtypes.float64, dtypes.complex64: dtypes.complex128}


def _as_scan_accumulator(value: Expr, *, into: DType) -> Expr:
    """An element in the dtype that a scan accumulates in. Rounding errors add up, so float32 runs in float64."""
    return as_accumulator(value, into=into).to(_DOUBLED.get(into, dtypes.widened(into)))


_CUMSUM = Reduction("cumsum", _as_scan_accumulator, operator.add, [0])
_CUMPROD = Reduction("cumprod", _as_scan_accumulator, operator.mul, [1])
_PROD = Reduction("prod", as_accumulator, operator.mul, [1])


@differentiable(input=lambda grad, dim: grad.flip(dim).cumsum(dim).flip(dim))
def _cumsum(input: Tensor, dim: int, dtype: DType) -> Tensor:
    return _CUMSUM.scan(dim, input, dtype=dtype, into=dtype)[0]


@op(BOTH | IN_PLACE, overflows=True)
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along a dimension."""
    return _cumsum(input, wrap_dim("cumsum", dim, input.ndim), accumulated_dtype("cumsum", input, dtype))


def _shifted(values: Tensor, dim: int, first: Number) -> Tensor:
    """`values` shifted one position along `dim`, with `first` in front."""
    result = values.new_full(values.shape, first)
    if values.ndim and (moved := values.shape[dim] - 1) > 0:
        result.narrow(dim, 1, moved).copy_(values.narrow(dim, 0, moved))
    return result


def _in_double_precision(factor: Expr, term: Expr) -> tuple[Expr, Expr]:
    dtype = dtypes.complex128 if term.dtype.is_complex else dtypes.float64
    return factor.cast(dtype), term.to(dtype)


_RECURRENCE = Reduction(
    "recurrence",
    _in_double_precision,
    lambda factor, term, next_factor, next_term: (factor * next_factor, term * next_factor + next_term),
    [1, 0],
    lambda factor, term, count: term,
)


def _recurrence_gradients(grad: Tensor, factors: Tensor, result: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    carried = _reverse_recurrence(factors, grad, dim)
    return carried * _shifted(result, dim, 0), carried


@differentiable({("factors", "terms"): _recurrence_gradients}, holomorphic=True)
def _recurrence(factors: Tensor, terms: Tensor, dim: int) -> Tensor:
    """`result[i] = factors[i] * result[i - 1] + terms[i]`."""
    return _RECURRENCE.scan(dim, factors, terms, dtype=terms.dtype)[0]


def _reverse_recurrence(factors: Tensor, grad: Tensor, dim: int) -> Tensor:
    """`result[i] = grad[i] + factors[i + 1] * result[i + 1]`. It never divides, so zeros need no special case."""
    return _recurrence(_shifted(factors.flip(dim), dim, 0), grad.flip(dim), dim).flip(dim)


@differentiable(
    input=lambda grad, input, result, dim: _shifted(result, dim, 1) * _reverse_recurrence(input, grad, dim),
    holomorphic=True,
)
def _cumprod(input: Tensor, dim: int, dtype: DType) -> Tensor:
    return _CUMPROD.scan(dim, input, dtype=dtype, into=dtype)[0]


@op(BOTH | IN_PLACE, overflows=True)
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along a dimension."""
    return _cumprod(input, wrap_dim("cumprod", dim, input.ndim), accumulated_dtype("cumprod", input, dtype))


def _prod_gradient(grad: Tensor, input: Tensor, dims: Shape) -> Tensor:
    lines, dim = (input, dims[0]) if len(dims) == 1 else (input.flatten(), 0)
    before, after = (_shifted(cumprod(each, dim), dim, 1) for each in (lines, lines.flip(dim)))
    return restored(grad, input.shape, dims) * (before * after.flip(dim)).reshape(input.shape)


@differentiable(input=_prod_gradient, holomorphic=True)
def _prod(input: Tensor, dims: Shape, keepdim: bool, dtype: DType) -> Tensor:
    return _PROD.reduce(dims, input, keepdim=keepdim, dtype=dtype, into=dtype)[0]


@op(BOTH, overflows=True)
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product along a dimension, or of all elements."""
    dims = reduced_dims("prod", dim if dim is None else operator.index(dim), input.ndim)
    return _prod(input, dims, keepdim, accumulated_dtype("prod", input, dtype))


_LOGCUMSUMEXP = Reduction("logcumsumexp", _as_scan_accumulator, logaddexp.formula, [-math.inf])


def _logcumsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    if MODE.enabled:
        # The logarithms below cannot be differentiated where `grad` is 0.
        return (input - result).exp() * _reverse_recurrence(
            (_shifted(result, dim, -math.inf) - result).exp(), grad, dim
        )
    if grad.dtype.is_complex:
        return (_logcumsumexp((grad.log() - result).flip(dim), dim).flip(dim) + input).exp()
    # The positive and negative parts are summed as logarithms, which rounds as PyTorch does for large inputs.
    gains, losses = ((part.clamp_min(0).log() - result).flip(dim) for part in (grad, -grad))
    return (_logcumsumexp(gains, dim).flip(dim) + input).exp() - (_logcumsumexp(losses, dim).flip(dim) + input).exp()


@differentiable(input=_logcumsumexp_gradient, holomorphic=True)
def _logcumsumexp(input: Tensor, dim: int) -> Tensor:
    return _LOGCUMSUMEXP.scan(dim, input, dtype=input.dtype, into=input.dtype)[0]


@op(BOTH, accepts=FLOATS + dtypes.COMPLEX)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))`, without overflow."""
    return _logcumsumexp(input, wrap_dim("logcumsumexp", dim, input.ndim))


def _running_extreme(name: str, matches: Callable[[Expr, Expr], Expr], worst: Callable[[DType], Number]) -> Reduction:
    def latest(value: Expr, index: Expr, later: Expr, later_index: Expr) -> tuple[Expr, Expr]:
        wins = is_nan(later) | matches(later, value)
        return where(wins, later, value), where(wins, later_index, index)

    return Reduction(name, lambda value, index: (value, index), latest, [worst, 0])


_CUMMAX = _running_extreme("cummax", operator.ge, dtypes.lowest)
_CUMMIN = _running_extreme("cummin", operator.le, dtypes.highest)


def _cummax_gradient(grad: Tensor, second_result: Tensor, dim: int) -> Tensor:
    return grad.new_zeros(grad.shape).scatter_add_(dim, second_result, grad)


@differentiable(input=_cummax_gradient)
def _cummax(input: Tensor, dim: int, reduction: Reduction) -> Sequence[Tensor]:
    return reduction.scan(dim, input, Position.along(input._meta.shape, dim))


@op(BOTH, accepts=dtypes.STANDARD)
def cummax(input: Tensor, dim: int) -> Selection:
    """The running maximum, and the last index at which it occurred."""
    return Selection(*_cummax(input, wrap_dim("cummax", dim, input.ndim), _CUMMAX))


@op(BOTH, accepts=dtypes.STANDARD)
def cummin(input: Tensor, dim: int) -> Selection:
    """The running minimum, and the last index at which it occurred."""
    return Selection(*_cummax(input, wrap_dim("cummin", dim, input.ndim), _CUMMIN))
