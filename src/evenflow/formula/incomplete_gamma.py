"""The regularized incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x), computed in float64."""

from __future__ import annotations

import math

from evenflow.core.dtypes import float64
from evenflow.formula.elementary import erfc, exp, log, log1p
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.floats import horner
from evenflow.formula.gamma import ASYMPTOTIC, BERNOULLI
from evenflow.formula.primitives import copysign, libm, minimum, repeat, sqrt

_PRECISION = 2.0**-51
# The series and the fraction take up to 9 * sqrt(a) steps. From this `a` on, Temme's expansion takes their place.
_LARGE = 1e5
_MOST_STEPS = 4000
# The first two coefficients of that expansion, as series in eta (DLMF 8.12.12).
_TEMME = (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600), (-1 / 540, -1 / 288, 1 / 378)


def _deviance(a: Expr, x: Expr) -> Expr:
    """`x / a - 1 - log(x / a)`."""
    excess = (x - a) / a
    return excess - where(abs(excess) < 0.5, log1p(excess), log(x) - log(a))


def _leading_factor(a: Expr, x: Expr) -> Expr:
    """`x**a * exp(-x) / gamma(a)`. For a large `a`, Stirling's series takes out the terms that would cancel."""
    stirling = horner(1 / (a * a), [number / (2 * n * (2 * n - 1)) for n, number in enumerate(BERNOULLI, 1)]) / a
    large = 0.5 * log(a / math.tau) - a * _deviance(a, x) - stirling
    return exp(where(a < ASYMPTOTIC, a * log(x) - x - libm("lgamma", a), large))


def _lower_series(a: Expr, x: Expr, wanted: Expr) -> Expr:
    """P over the leading factor, for `x < a + 1`."""
    one = constant(1, float64)
    _, _, total = repeat(
        (a + 1, one, one),
        lambda _, term, total: wanted & (term > _PRECISION / 8 * total),
        lambda at, term, total: (at + 1, term * x / at, total + term * x / at),
    )
    return total / a


def _upper_fraction(a: Expr, x: Expr, wanted: Expr) -> Expr:
    """Q over the leading factor, for `x >= a + 1`: Legendre's continued fraction, by Lentz's method."""

    def step(n: Expr, upper: Expr, lower: Expr, value: Expr) -> tuple[Expr, ...]:
        numerator, denominator = n * (a - n), x - a + (2 * n + 1)
        upper, lower = denominator + numerator / upper, denominator + numerator / lower
        return n + 1, upper, lower, value * (upper / lower)

    def is_changing(n: Expr, upper: Expr, lower: Expr, value: Expr) -> Expr:
        return wanted & (n < _MOST_STEPS) & (abs(upper - lower) > _PRECISION * abs(lower))

    first = x - a + 1
    return repeat((constant(1, float64), constant(math.inf, float64), first, 1 / first), is_changing, step)[-1]


def _uniform_tail(a: Expr, x: Expr) -> Expr:
    """For a large `a`: P if `x < a`, and else Q."""
    deviance, side = abs(_deviance(a, x)), where(x < a, constant(-1, float64), 1)
    eta = copysign(minimum(sqrt(2 * deviance), 1), side)  # further out, the result underflows anyway
    correction = (horner(eta, _TEMME[0]) + horner(eta, _TEMME[1]) / a) * exp(-a * deviance) / sqrt(math.tau * a)
    return 0.5 * erfc(sqrt(a * deviance)) + side * correction


def incomplete_gamma(a: Expr, x: Expr, *, upper: bool) -> Expr:
    """Q if `upper`, and else P."""
    dtype, a, x = x.dtype, a.to(float64), x.to(float64)
    is_moderate = (a > 0) & (a < _LARGE) & (x > 0) & (x < math.inf)
    is_left = x < where(a < _LARGE, a + 1, a)
    summed = where(is_left, _lower_series(a, x, is_moderate & is_left), _upper_fraction(a, x, is_moderate & ~is_left))
    tail = where(a < _LARGE, _leading_factor(a, x) * summed, _uniform_tail(a, x))
    value = where(is_left ^ upper, tail, 1 - tail)
    is_empty, is_full = (x == 0) | (a == math.inf), ((a == 0) & (x > 0)) | (x == math.inf)
    value = where(is_empty, float(upper), where(is_full, float(not upper), value))
    return where((a < 0) | (x < 0) | ((a == x) & is_empty), math.nan, value).to(dtype)
