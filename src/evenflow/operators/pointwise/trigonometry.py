"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

from evenflow.engine.autograd.fused_rules import Fused
from evenflow.engine.dispatch.pointwise_forms import USUAL
from evenflow.engine.dispatch.registry import SPECIAL
from evenflow.engine.tensor import Tensor
from evenflow.formula import elementary, expr, inverses
from evenflow.formula.expr import Expr
from evenflow.operators.pointwise.elementary import rsqrt
from evenflow.operators.pointwise.masking import blend as where
from evenflow.operators.pointwise.shorthands import EVERY_FORM, analytic, floating


@Fused
def _sin_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return grad * cos(input)


@analytic(EVERY_FORM, derivative=_sin_gradient)
def sin(input: Expr) -> Expr:
    """The sine."""
    return elementary.sin(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, input: grad * -sin(input)))
def cos(input: Expr) -> Expr:
    """The cosine."""
    return elementary.cos(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, result: grad * (1 + result * result)))
def tan(input: Expr) -> Expr:
    """The tangent."""
    return elementary.tan(input)


@analytic(EVERY_FORM, aliases=["arcsin"], derivative=Fused(lambda grad, input: grad * rsqrt(1 - input * input)))
def asin(input: Expr) -> Expr:
    """The inverse sine."""
    return inverses.asin(input)


@analytic(EVERY_FORM, aliases=["arccos"], derivative=Fused(lambda grad, input: -grad * rsqrt(1 - input * input)))
def acos(input: Expr) -> Expr:
    """The inverse cosine."""
    return inverses.acos(input)


@analytic(EVERY_FORM, aliases=["arctan"], derivative=Fused(lambda grad, input: grad / (1 + input * input)))
def atan(input: Expr) -> Expr:
    """The inverse tangent."""
    return inverses.atan(input)


def _over_squared_radius(value: Tensor, input: Tensor, other: Tensor) -> Tensor:
    square = input * input + other * other
    return value * where(square == 0, 0, 1 / square)


@floating(
    USUAL,
    aliases=["arctan2"],
    derivative={
        "input": lambda grad, input, other: _over_squared_radius(grad * other, input, other),
        "other": lambda grad, input, other: _over_squared_radius(-grad * input, input, other),
    },
)
def atan2(input: Expr, other: Expr) -> Expr:
    """The angle of the point (`other`, `input`), in [-pi, pi]."""
    return inverses.atan2(input, other)


@Fused
def _sinh_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return grad * cosh(input)


@analytic(EVERY_FORM, derivative=_sinh_gradient)
def sinh(input: Expr) -> Expr:
    """The hyperbolic sine."""
    return elementary.sinh(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, input: grad * sinh(input)))
def cosh(input: Expr) -> Expr:
    """The hyperbolic cosine."""
    return elementary.cosh(input)


@analytic(EVERY_FORM, derivative=Fused(lambda grad, result: grad * (1 - result * result)))
def tanh(input: Expr) -> Expr:
    """The hyperbolic tangent."""
    return elementary.tanh(input)


@analytic(EVERY_FORM, aliases=["arcsinh"], derivative=Fused(lambda grad, input: grad * rsqrt(input * input + 1)))
def asinh(input: Expr) -> Expr:
    """The inverse hyperbolic sine."""
    return inverses.asinh(input)


@Fused
def _acosh_gradient(grad: Tensor, input: Tensor) -> Tensor:
    # In the left half of the complex plane, the root of the product has the wrong sign.
    return grad * (rsqrt(input + 1) * rsqrt(input - 1) if input.dtype.is_complex else rsqrt(input * input - 1))


@analytic(EVERY_FORM, aliases=["arccosh"], derivative=_acosh_gradient)
def acosh(input: Expr) -> Expr:
    """The inverse hyperbolic cosine."""
    return inverses.acosh(input)


@analytic(EVERY_FORM, aliases=["arctanh"], derivative=Fused(lambda grad, input: grad / (1 - input * input)))
def atanh(input: Expr) -> Expr:
    """The inverse hyperbolic tangent."""
    return inverses.atanh(input)


def _sinc_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return where(input == 0, 0, grad * (cos(math.pi * input) - sinc(input)) / input)


@analytic(EVERY_FORM | SPECIAL, derivative=Fused(_sinc_gradient))
def sinc(input: Expr) -> Expr:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    return expr.where(input == 0, 1, elementary.sin(math.pi * input) / (math.pi * input))


@floating(EVERY_FORM, derivative=lambda grad: grad.deg2rad())
def deg2rad(input: Expr) -> Expr:
    """Degrees as radians."""
    return input * math.radians(1)


@floating(EVERY_FORM, derivative=lambda grad: grad.rad2deg())
def rad2deg(input: Expr) -> Expr:
    """Radians as degrees."""
    return input * math.degrees(1)
