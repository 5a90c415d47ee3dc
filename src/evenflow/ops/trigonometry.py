"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

from evenflow.engine.fusion import Fused
from evenflow.engine.pointwise_forms import USUAL
from evenflow.engine.registry import SPECIAL
from evenflow.engine.tensor import Tensor
from evenflow.formula import elementary, expr, inverses
from evenflow.formula.expr import Expr
from evenflow.ops.comparison import blend as where
from evenflow.ops.elementary import UNARY, real, rsqrt


@Fused
def _sin_slope(grad: Tensor, input: Tensor) -> Tensor:
    return grad * cos(input)


@real(UNARY, derivative=_sin_slope)
def sin(input: Expr) -> Expr:
    """The sine."""
    return elementary.sin(input)


@real(UNARY, derivative=Fused(lambda grad, input: grad * -sin(input)))
def cos(input: Expr) -> Expr:
    """The cosine."""
    return elementary.cos(input)


@real(UNARY, derivative=Fused(lambda grad, result: grad * (1 + result * result)))
def tan(input: Expr) -> Expr:
    """The tangent."""
    return elementary.tan(input)


@real(UNARY, aliases=["arcsin"], derivative=Fused(lambda grad, input: grad * rsqrt(1 - input * input)))
def asin(input: Expr) -> Expr:
    """The inverse sine."""
    return inverses.asin(input)


@real(UNARY, aliases=["arccos"], derivative=Fused(lambda grad, input: -grad * rsqrt(1 - input * input)))
def acos(input: Expr) -> Expr:
    """The inverse cosine."""
    return inverses.acos(input)


@real(UNARY, aliases=["arctan"], derivative=Fused(lambda grad, input: grad / (1 + input * input)))
def atan(input: Expr) -> Expr:
    """The inverse tangent."""
    return inverses.atan(input)


def _over_squared_radius(value: Tensor, input: Tensor, other: Tensor) -> Tensor:
    square = input * input + other * other
    return value * where(square == 0, 0, 1 / square)


@real(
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
def _sinh_slope(grad: Tensor, input: Tensor) -> Tensor:
    return grad * cosh(input)


@real(UNARY, derivative=_sinh_slope)
def sinh(input: Expr) -> Expr:
    """The hyperbolic sine."""
    return elementary.sinh(input)


@real(UNARY, derivative=Fused(lambda grad, input: grad * sinh(input)))
def cosh(input: Expr) -> Expr:
    """The hyperbolic cosine."""
    return elementary.cosh(input)


@real(UNARY, derivative=Fused(lambda grad, result: grad * (1 - result * result)))
def tanh(input: Expr) -> Expr:
    """The hyperbolic tangent."""
    return elementary.tanh(input)


@real(UNARY, aliases=["arcsinh"], derivative=Fused(lambda grad, input: grad * rsqrt(input * input + 1)))
def asinh(input: Expr) -> Expr:
    """The inverse hyperbolic sine."""
    return inverses.asinh(input)


@real(UNARY, aliases=["arccosh"], derivative=Fused(lambda grad, input: grad * rsqrt(input * input - 1)))
def acosh(input: Expr) -> Expr:
    """The inverse hyperbolic cosine."""
    return inverses.acosh(input)


@real(UNARY, aliases=["arctanh"], derivative=Fused(lambda grad, input: grad / (1 - input * input)))
def atanh(input: Expr) -> Expr:
    """The inverse hyperbolic tangent."""
    return inverses.atanh(input)


@real(
    UNARY | SPECIAL,
    derivative=Fused(lambda grad, input: where(input == 0, 0, grad * (cos(math.pi * input) - sinc(input)) / input)),
)
def sinc(input: Expr) -> Expr:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    return expr.where(input == 0, 1, elementary.sin(math.pi * input) / (math.pi * input))


@real(UNARY, derivative=lambda grad: grad.deg2rad())
def deg2rad(input: Expr) -> Expr:
    """Degrees as radians."""
    return input * math.radians(1)


@real(UNARY, derivative=lambda grad: grad.rad2deg())
def rad2deg(input: Expr) -> Expr:
    """Radians as degrees."""
    return input * math.degrees(1)
