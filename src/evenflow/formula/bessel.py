"""The modified Bessel functions of the first kind, computed in float64."""

from __future__ import annotations

import itertools
import math
import operator

from evenflow.core.dtypes import float64
from evenflow.formula.elementary import exp
from evenflow.formula.expr import Expr, where
from evenflow.formula.floats import horner
from evenflow.formula.primitives import sqrt

# With these many terms, the power series is exact to rounding below this argument, and the asymptotic one above it.
_SWITCH, _POWER_TERMS, _ASYMPTOTIC_TERMS = 20, 35, 25


def scaled_bessel_i(order: int, x: Expr) -> Expr:
    """`exp(-abs(x))` times the function of order 0 or 1."""
    size = abs(x.to(float64))
    power = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_POWER_TERMS)]
    near = horner(size * size / 4, power) * exp(-size)
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS)]
    asymptotic = list(itertools.accumulate(ratios, operator.mul, initial=1.0))
    far = horner(1 / size, asymptotic) / (math.sqrt(math.tau) * sqrt(size))
    value = where(size < _SWITCH, near * size / 2 if order else near, far).to(x.dtype)
    return where(x < 0, -value, value) if order else value


def bessel_i(order: int, x: Expr) -> Expr:
    """The function of order 0 or 1. As in PyTorch, it overflows where `exp(abs(x))` does."""
    return exp(abs(x)) * scaled_bessel_i(order, x)
