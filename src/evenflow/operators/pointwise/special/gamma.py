"""The polygamma, zeta and incomplete gamma functions."""

from __future__ import annotations

import operator
from typing import NoReturn

from evenflow.core.dtypes import FLOATS, float64
from evenflow.engine.autograd.derivatives import Rule
from evenflow.engine.dispatch.pointwise import Call
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import FUNCTION, IN_PLACE, METHOD, SPECIAL, op
from evenflow.engine.tensor import Tensor
from evenflow.formula import gamma
from evenflow.formula.expr import Expr
from evenflow.formula.incomplete_gamma import incomplete_gamma
from evenflow.operators.pointwise.elementary import exp
from evenflow.operators.pointwise.shorthands import NO_HALVES, floating
from evenflow.operators.pointwise.special_functions import digamma, lgamma


def _lacking(op: str) -> Rule:
    def refuse(grad: Tensor) -> NoReturn:
        raise NotImplementedError(f"{op}: it has no derivative with respect to `input`; detach that")

    return refuse


@floating(derivative=lambda grad, input: grad * input.polygamma(2))
def _trigamma(input: Expr) -> Expr:
    return gamma.trigamma(input)


@floating(coefficients=["n"], derivative={"input": lambda grad, input, n: grad * input.polygamma(n + 1)})
def _polygamma(input: Expr, n: Expr) -> Expr:
    return gamma.polygamma(n, input)


@choice(METHOD | IN_PLACE, name="polygamma")
def polygamma_method(input: Tensor, n: int) -> Call:
    """The derivative of order `n` of `digamma`."""
    if (n := operator.index(n)) < 0:
        raise RuntimeError(f"polygamma: got n={n}; it must be >= 0")
    return _polygamma.on(input, n) if n > 1 else (_trigamma if n else digamma).on(input)


@op(FUNCTION | SPECIAL)
def polygamma(n: int, input: Tensor) -> Tensor:
    """The derivative of order `n` of `digamma`."""
    return polygamma_method(input, n)


def _zeta_gradient(grad: Tensor, input: Tensor | float, other: Tensor) -> Tensor:
    return -input * zeta(input + 1, other) * grad


@floating(
    SPECIAL,
    accepts=NO_HALVES,
    scalars=["input", "other"],
    needs_tensor=True,
    derivative={"input": _lacking("zeta"), "other": _zeta_gradient},
)
def zeta(input: Expr, other: Expr) -> Expr:
    """The Hurwitz zeta function: the sum of `(other + k) ** -input` over k = 0, 1, ..."""
    return gamma.zeta(input.to(float64), other.to(float64)).to(input.dtype)


def _gamma_density(shape: Tensor, x: Tensor) -> Tensor:
    return exp((shape - 1) * x.log() - x - lgamma(shape))


@pointwise(
    accepts=FLOATS,
    derivative={"input": _lacking("igamma"), "other": lambda grad, input, other: grad * _gamma_density(input, other)},
)
def igamma(input: Expr, other: Expr) -> Expr:
    """The regularized lower incomplete gamma function: the gamma distribution of shape `input`, up to `other`."""
    return incomplete_gamma(input, other, upper=False)


@pointwise(
    accepts=FLOATS,
    derivative={"input": _lacking("igammac"), "other": lambda grad, input, other: -grad * _gamma_density(input, other)},
)
def igammac(input: Expr, other: Expr) -> Expr:
    """`1 - igamma(input, other)`, precise in the tail."""
    return incomplete_gamma(input, other, upper=True)


@choice(SPECIAL, accepts=FLOATS)
def gammainc(input: Tensor, other: Tensor) -> Call:
    """`igamma`."""
    return igamma.on(input, other)


@choice(SPECIAL, accepts=FLOATS)
def gammaincc(input: Tensor, other: Tensor) -> Call:
    """`igammac`."""
    return igammac.on(input, other)
