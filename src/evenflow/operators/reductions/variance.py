"""Variances, standard deviations and covariances. Each subtracts the mean first, so a large mean loses no digits."""

from __future__ import annotations

import math

from evenflow.core import dtypes
from evenflow.core.dtypes import COMPLEX, FLOATS, INTEGERS, NUMBERS, DTypes
from evenflow.core.shapes import Dims, Shape, reduced_dims
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, op
from evenflow.engine.kernels import Reduction
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.formula.primitives import maximum, sqrt
from evenflow.operators.arguments import both_given
from evenflow.operators.reductions.sums import MEAN, averaged, reduced_count, restored
from evenflow.operators.shape.complex_views import view_as_complex, view_as_real


def _deviation(value: Expr, mean: Expr, degrees: Expr) -> tuple[Expr, Expr, Expr]:
    """The state for one element: its deviation, the square of that, and the degrees of freedom.

    They are float64, in which no square of a float32 overflows. `degrees` is in the state so that the last step has it.
    """
    difference = value.to(dtypes.float64) - mean.to(dtypes.float64)
    return difference, difference * difference, degrees.to(dtypes.float64)


def _add_deviations(
    total: Expr, squares: Expr, degrees: Expr, more: Expr, more_squares: Expr, same_degrees: Expr
) -> tuple[Expr, Expr, Expr]:
    return total + more, squares + more_squares, maximum(degrees, same_degrees)


def _per_degree(total: Expr, squares: Expr, degrees: Expr, count: Expr) -> Expr:
    # The deviations would add up to 0 if the mean were exact, so their sum corrects for its rounding.
    return maximum(squares - averaged(total * total, count), 0) / degrees


_VAR = Reduction("var", _deviation, _add_deviations, [0, 0, 0], _per_degree)
_STD = Reduction("std", _deviation, _add_deviations, [0, 0, 0], lambda *state: sqrt(_per_degree(*state)))


def _var_gradient(grad: Tensor, input: Tensor, dims: Shape, degrees: float) -> Tensor:
    deviations = input - input.mean(dims, keepdim=True)
    slopes = deviations * (2 / degrees) if degrees else deviations.abs() * math.inf
    return slopes * restored(grad, input.shape, dims)


def _std_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape, degrees: float) -> Tensor:
    return _var_gradient(grad / (2 * result.where(result != 0, math.inf)), input, dims, degrees)


def _about_mean(reduction: Reduction, input: Tensor, dims: Shape, keepdim: bool, degrees: float) -> Tensor:
    (mean,) = MEAN.reduce(dims, input, keepdim=True, dtype=dtypes.widened(input.dtype), into=dtypes.float64)
    return reduction.reduce(dims, input, mean, degrees, keepdim=keepdim, dtype=input.dtype)[0]


@differentiable(input=_var_gradient)
def _var(input: Tensor, dims: Shape, keepdim: bool, degrees: float) -> Tensor:
    return _about_mean(_VAR, input, dims, keepdim, degrees)


@differentiable(input=_std_gradient)
def _std(input: Tensor, dims: Shape, keepdim: bool, degrees: float) -> Tensor:
    return _about_mean(_STD, input, dims, keepdim, degrees)


def _dispersion(
    name: str, input: Tensor, dim: Dims | None, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Tensor, Shape]:
    """The variance or standard deviation that the op `name` asks for, and the dimensions that were reduced."""
    if isinstance(dim, bool):
        if unbiased is not None:
            raise both_given(name, "a bool for `dim`", "`unbiased`")
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise both_given(name, "`unbiased`", "`correction`")
    dims = reduced_dims(name, dim, input.ndim)
    degrees = float(max(reduced_count(input._meta.shape, dims) - correction, 0))
    if not input._meta.dtype.is_complex:
        return (_std if name.startswith("std") else _var)(input, dims, keepdim, degrees), dims
    total = _var(input.real, dims, keepdim, degrees) + _var(input.imag, dims, keepdim, degrees)
    # The mask gives the root of 0 a gradient of 0, as `_std` does.
    return total.masked_fill(total == 0, 0).sqrt() if name.startswith("std") else total, dims


@op(BOTH, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def var(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The sum of squared deviations from the mean, divided by their count minus `correction` (by default 1)."""
    return _dispersion("var", input, dim, unbiased, keepdim, correction)[0]


@op(BOTH, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def std(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _dispersion("std", input, dim, unbiased, keepdim, correction)[0]


@op(FUNCTION, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def var_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    result, dims = _dispersion("var_mean", input, dim, unbiased, keepdim, correction)
    return result, input.mean(dims, keepdim)


@op(FUNCTION, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def std_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    result, dims = _dispersion("std_mean", input, dim, unbiased, keepdim, correction)
    return result, input.mean(dims, keepdim)


def _require_weights(argument: str, weights: Tensor | None, count: int, accepts: DTypes) -> None:
    if weights is None:
        return
    if weights.ndim > 1 or weights.numel() != count or weights.dtype not in accepts:
        raise RuntimeError(
            f"cov: got {argument} of {weights._meta}; it takes a vector of {count}, in {dtypes.listed(accepts)}"
        )
    if (weights < 0).any():
        raise RuntimeError(f"cov: {argument} must not be negative")


@op(BOTH, accepts=NUMBERS + COMPLEX, refusal=RuntimeError)
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance matrix of the rows. Each column is an observation, with a frequency and an importance if given."""
    if input.ndim > 2:
        raise RuntimeError(f"cov: got {input.ndim} dimensions; it takes at most 2")
    rows = input if input.ndim == 2 else input.reshape(1, input.numel())
    count = rows.shape[1]
    _require_weights("fweights", fweights, count, INTEGERS)
    _require_weights("aweights", aweights, count, FLOATS)
    weights = aweights if fweights is None else fweights if aweights is None else fweights * aweights
    total = rows.new_tensor(count, dtype=dtypes.int64) if weights is None else weights.sum()
    if weights is not None and total == 0:
        raise RuntimeError("cov: the weights add up to 0")
    deviations = rows - (rows if weights is None else rows * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None or weights is None else correction * (aweights * weights).sum() / total
    weighted = deviations if weights is None else deviations * weights
    return (deviations @ weighted.mH / (total - lost).clamp_min(0)).squeeze()


@op(BOTH, accepts=NUMBERS + COMPLEX, refusal=RuntimeError)
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlation between each pair of rows."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().real.sqrt()
    ratios = covariances / deviations.unsqueeze(1) / deviations
    return view_as_complex(view_as_real(ratios).clamp(-1, 1)) if ratios.is_complex() else ratios.clamp(-1, 1)
