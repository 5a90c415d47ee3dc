"""The derivatives of the logarithm of the gamma function, and the Hurwitz zeta function, computed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenflow.core.dtypes import float64
from evenflow.formula.elementary import exp, log, sin, tan
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.floats import horner
from evenflow.formula.primitives import copysign, floor, libm, repeat, round_even

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
ASYMPTOTIC = 10  # from here on, series with so many terms are exact to rounding


def _raised_by_recurrence(x: Expr, term: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """`x`, reflected if negative and raised by ones to `ASYMPTOTIC`, and the sum of `term` over the values passed."""
    start = where(x < 0, 1 - x, x), constant(0, float64)
    return repeat(start, lambda at, _: at < ASYMPTOTIC, lambda at, total: (at + 1, total + term(at)))


def digamma(x: Expr) -> Expr:
    wide = x.to(float64)
    at, passed = _raised_by_recurrence(wide, lambda at: 1 / at)
    small = 1 / (at * at)
    series = horner(small, [number / (2 * n) for n, number in enumerate(BERNOULLI, 1)])
    value = log(at) - 0.5 / at - small * series - passed
    offset = wide - round_even(wide)
    reflected = where(offset == 0, math.nan, value - math.pi / tan(math.pi * offset))
    return where(x == 0, copysign(math.inf, -x), where(wide < 0, reflected, value).to(x.dtype))


def trigamma(x: Expr) -> Expr:
    wide = x.to(float64)
    at, passed = _raised_by_recurrence(wide, lambda at: 1 / (at * at))
    small = 1 / (at * at)
    value = passed + (1 + 0.5 / at + small * horner(small, BERNOULLI)) / at
    pole = math.pi / sin(math.pi * (wide - round_even(wide)))
    return where(wide < 0, pole * pole - value, value).to(x.dtype)


def _zeta_of_positive(s: Expr, q: Expr, wanted: Expr) -> Expr:
    """Some terms one by one, and the rest by the Euler-Maclaurin formula. It is quick and wrong unless `wanted`."""
    zero = constant(0, float64)
    count, total = repeat(
        (zero, zero),
        lambda count, _: wanted & (count < ASYMPTOTIC),
        lambda count, total: (count + 1, total + libm("pow", q + count, -s)),
    )
    at = q + count
    factor, corrections = s / at, zero
    for n, number in enumerate(BERNOULLI, 1):
        corrections = corrections + number / math.factorial(2 * n) * factor
        factor = factor * ((s + (2 * n - 1)) / at) * ((s + 2 * n) / at)
    term = libm("pow", at, 1 - s)
    return total + term / (s - 1) + where(term == 0, 0, term / at * (0.5 + corrections))


def zeta(s: Expr, q: Expr) -> Expr:
    """The sum of `(q + k) ** -s` over k = 0, 1, ..., for float64 operands."""
    is_negative, fraction = q <= 0, q - floor(q)
    value = _zeta_of_positive(s, where(is_negative, fraction, q), s > 1)
    # The negative terms may be very many, so their sum is taken as the difference of two tails.
    negative = _zeta_of_positive(s, 1 - fraction, is_negative) - _zeta_of_positive(s, 1 - q, is_negative)
    reflected = where(s == floor(s), value + where(s / 2 == floor(s / 2), negative, -negative), math.nan)
    value = where(is_negative, where(q == floor(q), math.inf, reflected), where(q == math.inf, math.nan, value))
    return where(s > 1, value, where(s == 1, constant(math.inf, float64), math.nan))


def polygamma(n: Expr, x: Expr) -> Expr:
    """The derivative of order `n` of `digamma`, for n >= 1."""
    s = n.to(float64) + 1
    size = exp(libm("lgamma", s)) * zeta(s, x.to(float64))
    return where(s / 2 == floor(s / 2), size, -size).to(x.dtype)
