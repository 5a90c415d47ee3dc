"""Roots, exponentials and logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenflow.core.dtypes import COMPLEX, FLOATS
from evenflow.engine.autograd.fused_rules import Fused
from evenflow.engine.dispatch.pointwise import Call, Pointwise, TensorOrNumber
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import BOTH, SPECIAL, require_tensor
from evenflow.engine.tensor import Tensor
from evenflow.formula import elementary, expr, primitives
from evenflow.formula.expr import Expr
from evenflow.operators.pointwise.masking import blend as where
from evenflow.operators.pointwise.shorthands import EVERY_FORM, analytic, floating


@analytic(EVERY_FORM, derivative=Fused(lambda grad, result: grad / (2 * result)))
def sqrt(input: Expr) -> Expr:
    """The square root."""
    return primitives.sqrt(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, result: -0.5 * grad * (result * result * result)))
def rsqrt(input: Expr) -> Expr:
    """The reciprocal of the square root."""
    return 1 / primitives.sqrt(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, result: -grad * (result * result)))
def reciprocal(input: Expr) -> Expr:
    """`1 / input`."""
    return 1 / input


@pointwise(
    accepts=FLOATS,
    derivative={
        "input": lambda grad, input, result: grad * (input / result),
        "other": lambda grad, other, result: grad * (other / result),
    },
)
def hypot(input: Expr, other: Expr) -> Expr:
    """`sqrt(input**2 + other**2)`, without overflow on the way."""
    return primitives.libm("hypot", input, other)


@analytic(EVERY_FORM, derivative=lambda grad, result: grad * result)
def exp(input: Expr) -> Expr:
    """e to the power of `input`."""
    return elementary.exp(input)


@analytic(EVERY_FORM | SPECIAL, derivative=Fused(lambda grad, result: grad * result * math.log(2)))
def exp2(input: Expr) -> Expr:
    """2 to the power of `input`."""
    return elementary.exp2(input)


@analytic(EVERY_FORM | SPECIAL, derivative=Fused(lambda grad, result: grad * (result + 1)))
def expm1(input: Expr) -> Expr:
    """`exp(input) - 1`, precise near 0."""
    return elementary.expm1(input)


@analytic(EVERY_FORM, derivative=lambda grad, input: grad / input)
def log(input: Expr) -> Expr:
    """The natural logarithm."""
    return elementary.log(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, input: grad / (input * math.log(2))))
def log2(input: Expr) -> Expr:
    """The logarithm to base 2."""
    return elementary.log2(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, input: grad / (input * math.log(10))))
def log10(input: Expr) -> Expr:
    """The logarithm to base 10."""
    return elementary.log10(input)


@analytic(EVERY_FORM | SPECIAL, derivative=Fused(lambda grad, input: grad / (input + 1)))
def log1p(input: Expr) -> Expr:
    """`log(1 + input)`, precise near 0."""
    return elementary.log1p(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, result: grad * (1 - result) * result))
def sigmoid(input: Expr) -> Expr:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return elementary.sigmoid(input)


@choice(SPECIAL)
def expit(input: Tensor) -> Call:
    """`sigmoid`."""
    return sigmoid.on(input)


def _logit_gradient(grad: Tensor, input: Tensor, margin: float, outside: float) -> Tensor:
    return where(input < margin, outside, where(input > 1 - margin, outside, grad / (input * (1 - input))))


@floating(derivative=lambda grad, input: _logit_gradient(grad, input, 0, math.nan))
def _logit(input: Expr) -> Expr:
    return elementary.log(input / (1 - input))


@floating(name="logit", coefficients=["eps"], derivative=lambda grad, input, eps: _logit_gradient(grad, input, eps, 0))
def _clamped_logit(input: Expr, eps: Expr) -> Expr:
    return _logit.formula(expr.where(input < eps, eps, expr.where(input > 1 - eps, 1 - eps, input)))


@choice(EVERY_FORM | SPECIAL)
def logit(input: Tensor, eps: float | None = None) -> Call:
    """The inverse of `sigmoid`. With `eps`, the input is first clamped to [eps, 1 - eps]."""
    return _logit.on(input) if eps is None or eps < 0 else _clamped_logit.on(input, eps)


def _log_of_sum(a: Expr, b: Expr, power: Callable[[Expr], Expr], unit: float) -> Expr:
    if a.dtype.is_complex:
        large, small = expr.where(a.real > b.real, a, b), expr.where(a.real > b.real, b, a)
        rise = expr.where(a.real == b.real, 0, small.real - large.real)
        return large + elementary.log1p(power(expr.complex_from(rise, small.imag - large.imag)))
    # Subtracting equal infinities would give NaN.
    gap = expr.where(a == b, 0, -abs(a - b))
    return expr.where(a > b, a, b) + elementary.log1p(power(gap)) * unit


@pointwise(
    BOTH,
    accepts=FLOATS + COMPLEX,
    derivative={
        "input": lambda grad, input, other: grad * sigmoid(input - other),
        "other": lambda grad, input, other: grad * sigmoid(other - input),
    },
)
def logaddexp(input: Expr, other: Expr) -> Expr:
    """`log(exp(input) + exp(other))`, without overflow on the way."""
    return _log_of_sum(input, other, elementary.exp, 1)


@pointwise(
    BOTH,
    accepts=FLOATS,
    derivative={
        "input": lambda grad, input, other: grad / (1 + exp2(other - input)),
        "other": lambda grad, input, other: grad / (1 + exp2(input - other)),
    },
)
def logaddexp2(input: Expr, other: Expr) -> Expr:
    """`logaddexp` in base 2."""
    return _log_of_sum(input, other, elementary.exp2, math.log2(math.e))


def _with_a_tensor(op: Pointwise, input: TensorOrNumber, other: TensorOrNumber) -> Call:
    if not isinstance(input, Tensor):
        require_tensor(op.name, "other", other)
    return op.on(input, other)


def _weighted_log(weight: Expr, argument: Expr, logarithm: Expr) -> Expr:
    return expr.where((weight == 0) & ~primitives.is_nan(argument), 0, weight * logarithm)


def _xlogy_gradient(grad: Tensor, input: Tensor, other: Tensor | float) -> Tensor:
    return where((input == 0) & (other <= 0), 0, _xlogy(grad, other))


@floating(
    derivative={
        "input": _xlogy_gradient,
        "other": lambda grad, input, other: grad * input / other,
    },
)
def _xlogy(input: Expr, other: Expr) -> Expr:
    return _weighted_log(input, other, elementary.log(other))


@choice(EVERY_FORM | SPECIAL)
def xlogy(input: TensorOrNumber, other: TensorOrNumber) -> Call:
    """`input * log(other)`, and 0 where `input` is 0."""
    return _with_a_tensor(_xlogy, input, other)


def _xlog1py_gradient(grad: Tensor, input: Tensor, other: Tensor | float) -> Tensor:
    return where((input == 0) & (other <= -1), 0, _xlog1py(grad, other))


@floating(
    derivative={
        "input": _xlog1py_gradient,
        "other": lambda grad, input, other: grad * input / (other + 1),
    },
)
def _xlog1py(input: Expr, other: Expr) -> Expr:
    return _weighted_log(input, other, elementary.log1p(other))


@choice(SPECIAL)
def xlog1py(input: TensorOrNumber, other: TensorOrNumber) -> Call:
    """`input * log1p(other)`, and 0 where `input` is 0."""
    return _with_a_tensor(_xlog1py, input, other)


@floating(SPECIAL, derivative=Fused(lambda grad, input: -grad * (1 + log(input))))
def entr(input: Expr) -> Expr:
    """The entropy term `-input * log(input)`: 0 at 0, and minus infinity below."""
    return expr.where(input < 0, -math.inf, _weighted_log(-input, input, elementary.log(input)))
