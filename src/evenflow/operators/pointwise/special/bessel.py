"""Bessel functions and Airy's. Those that SciPy computes have no derivative, as in PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from evenflow.core.meta import pointwise_meta
from evenflow.core.promotion import Promotion
from evenflow.engine.dispatch.registry import SPECIAL, op
from evenflow.engine.tensor import Tensor
from evenflow.formula.bessel import bessel_i, scaled_bessel_i
from evenflow.formula.elementary import sin
from evenflow.formula.expr import Expr, where
from evenflow.operators.creation.host_calls import call_on_host, scipy_module
from evenflow.operators.pointwise.shorthands import EVERY_FORM, NO_HALVES, floating
from evenflow.runtime.interface import Array


def _i0_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return grad * i1(input)


@floating(EVERY_FORM | SPECIAL, derivative=_i0_gradient)
def i0(input: Expr) -> Expr:
    """The modified Bessel function of the first kind, of order 0."""
    return bessel_i(0, input)


def _i0e_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    return grad * (i1e(input) - input.sign() * result)


@floating(SPECIAL, derivative=_i0e_gradient)
def i0e(input: Expr) -> Expr:
    """`exp(-abs(input)) * i0(input)`, without overflow on the way."""
    return scaled_bessel_i(0, input)


def _half_at_zero(input: Tensor, slope: Callable[[Tensor], Tensor]) -> Tensor:
    """A slope whose formula divides by `input`, and whose limit at 0 is a half."""
    is_away = input.abs() > 2.0**-52
    return slope(input.where(is_away, 1)).where(is_away, 0.5)


def _i1_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return grad * _half_at_zero(input, lambda x: i0(x) - i1(x) / x)


@floating(SPECIAL, derivative=_i1_gradient)
def i1(input: Expr) -> Expr:
    """The modified Bessel function of the first kind, of order 1."""
    return bessel_i(1, input)


def _i1e_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return grad * _half_at_zero(input, lambda x: i0e(x) - i1e(x) * (x.sign() + 1 / x))


@floating(SPECIAL, derivative=_i1e_gradient)
def i1e(input: Expr) -> Expr:
    """`exp(-abs(input)) * i1(input)`, without overflow on the way."""
    return scaled_bessel_i(1, input)


@floating(SPECIAL, accepts=NO_HALVES)
def modified_bessel_i0(input: Expr) -> Expr:
    """`i0`, without a derivative."""
    return bessel_i(0, input)


@floating(SPECIAL, accepts=NO_HALVES)
def modified_bessel_i1(input: Expr) -> Expr:
    """`i1`, without a derivative."""
    return bessel_i(1, input)


@floating(SPECIAL, accepts=NO_HALVES)
def spherical_bessel_j0(x: Expr) -> Expr:
    """The spherical Bessel function of the first kind, of order 0: `sin(x) / x`."""
    return where(x == 0, 1, where(abs(x) == math.inf, 0, sin(x) / x))


def _by_scipy(op: str, name: str, input: Tensor) -> Tensor:
    """The first result of the function `scipy.special.<name>`."""

    def call(array: Array) -> Any:
        function = getattr(scipy_module(op, "special"), name)
        answer = function(array.astype(float))
        return [answer[0] if function.nout > 1 else answer]

    meta = pointwise_meta(op, Promotion.TO_FLOAT.operand_dtype(input.dtype), [input._meta], input.device)
    return call_on_host(op, call, [input], [meta])[0]


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def airy_ai(x: Tensor) -> Tensor:
    """The Airy function Ai. It needs SciPy."""
    return _by_scipy("airy_ai", "airy", x)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def bessel_j0(input: Tensor) -> Tensor:
    """The Bessel function of the first kind, of order 0. It needs SciPy."""
    return _by_scipy("bessel_j0", "j0", input)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def bessel_j1(input: Tensor) -> Tensor:
    """The Bessel function of the first kind, of order 1. It needs SciPy."""
    return _by_scipy("bessel_j1", "j1", input)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def bessel_y0(input: Tensor) -> Tensor:
    """The Bessel function of the second kind, of order 0. It needs SciPy."""
    return _by_scipy("bessel_y0", "y0", input)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def bessel_y1(input: Tensor) -> Tensor:
    """The Bessel function of the second kind, of order 1. It needs SciPy."""
    return _by_scipy("bessel_y1", "y1", input)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def modified_bessel_k0(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 0. It needs SciPy."""
    return _by_scipy("modified_bessel_k0", "k0", input)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def modified_bessel_k1(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 1. It needs SciPy."""
    return _by_scipy("modified_bessel_k1", "k1", input)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def scaled_modified_bessel_k0(x: Tensor) -> Tensor:
    """`exp(x) * modified_bessel_k0(x)`, without underflow on the way. It needs SciPy."""
    return _by_scipy("scaled_modified_bessel_k0", "k0e", x)


@op(SPECIAL, accepts=NO_HALVES, on_host=True)
def scaled_modified_bessel_k1(x: Tensor) -> Tensor:
    """`exp(x) * modified_bessel_k1(x)`, without underflow on the way. It needs SciPy."""
    return _by_scipy("scaled_modified_bessel_k1", "k1e", x)
