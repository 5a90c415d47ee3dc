"""The derivatives of the logarithm of the gamma function, computed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenflow.core.dtypes import float64
from evenflow.formula.elementary import log, sin, tan
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.floats import horner
from evenflow.formula.primitives import copysign, repeat, round_even

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_ASYMPTOTIC = 10  # from here on, series with so many terms are exact to rounding


def _raised_by_recurrence(x: Expr, term: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """`x`, reflected if negative and raised by ones to `_ASYMPTOTIC`, and the sum of `term` over the values passed."""
    start = where(x < 0, 1 - x, x), constant(0, float64)
    return repeat(start, lambda at, _: at < _ASYMPTOTIC, lambda at, total: (at + 1, total + term(at)))


def digamma(x: Expr) -> Expr:
    wide = x.to(float64)
    at, passed = _raised_by_recurrence(wide, lambda at: 1 / at)
    small = 1 / (at * at)
    series = horner(small, [number / (2 * n) for n, number in enumerate(_BERNOULLI, 1)])
    value = log(at) - 0.5 / at - small * series - passed
    offset = wide - round_even(wide)
    reflected = where(offset == 0, math.nan, value - math.pi / tan(math.pi * offset))
    return where(x == 0, copysign(math.inf, -x), where(wide < 0, reflected, value).to(x.dtype))


def trigamma(x: Expr) -> Expr:
    wide = x.to(float64)
    at, passed = _raised_by_recurrence(wide, lambda at: 1 / (at * at))
    small = 1 / (at * at)
    value = passed + (1 + 0.5 / at + small * horner(small, _BERNOULLI)) / at
    pole = math.pi / sin(math.pi * (wide - round_even(wide)))
    return where(wide < 0, pole * pole - value, value).to(x.dtype)
