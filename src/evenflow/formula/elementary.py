"""Elementary functions of float32 and float64, without branches, so that they vectorise.

Each reduces its argument to a short interval, and evaluates a polynomial there. docs/accuracy.md has the error bounds.
"""

from __future__ import annotations

import math

from evenflow.core.dtypes import bool_, finfo, float32, float64, int32
from evenflow.formula.coefficients import COS, ERF, ERF_EXPONENT, ERFCX, EXPM1, HALF_PI, LN2, LOG, LOG10_2, SIN
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.floats import (
    at_least,
    at_most,
    bias,
    bits_of,
    decomposed,
    horner,
    nearest_whole,
    polynomial,
    power_of_two,
    scaled,
)
from evenflow.formula.primitives import also_complex, copysign, libm, multiply_add, repeat

_LN2 = math.log(2)
_NEGLIGIBLE = 40  # 1 + exp(-40) rounds to 1
_HUGE_ANGLE = 2.0**20  # from here on, HALF_PI has too few digits


def _range_reduced(x: Expr) -> tuple[Expr, Expr]:
    """`rest` and `exponent`, such that exp(x) = exp(rest) * 2**exponent."""
    whole, exponent = nearest_whole(x, 1 / _LN2)
    high, low = LN2[x.dtype.name]
    return multiply_add(whole, -low, multiply_add(whole, -high, x)), exponent


def _exp_near_zero(rest: Expr) -> Expr:
    return horner(rest, (1, 1, *EXPM1[rest.dtype.name]))


def _expm1_near_zero(rest: Expr) -> Expr:
    return multiply_add(rest * rest, polynomial(rest, EXPM1), rest)


def _clamped_for_exp(x: Expr, log_of_two: float) -> Expr:
    # At the lower end `scaled` multiplies by 0, so the -inf of a mask never meets slow subnormal arithmetic.
    limit = 2 * bias(x.dtype) * log_of_two
    return at_most(at_least(x, -limit), limit)


@also_complex
def exp(x: Expr) -> Expr:
    rest, exponent = _range_reduced(_clamped_for_exp(x, _LN2))
    return scaled(_exp_near_zero(rest), exponent)


@also_complex
def exp2(x: Expr) -> Expr:
    x = _clamped_for_exp(x, 1)
    whole, exponent = nearest_whole(x, 1)
    return scaled(_exp_near_zero((x - whole) * _LN2), exponent)


def _moderate_expm1(x: Expr) -> Expr:
    """expm1 of an `x` whose exp is a normal number."""
    rest, exponent = _range_reduced(x)
    power = power_of_two(exponent, x.dtype)
    return multiply_add(_expm1_near_zero(rest), power, power - 1)


@also_complex
def expm1(x: Expr) -> Expr:
    rest, exponent = _range_reduced(at_most(at_least(x, -_NEGLIGIBLE), (bias(x.dtype) + 1.25) * _LN2))
    # Work on half the result: the whole power may overflow where the result does not.
    power = power_of_two(exponent - 1, x.dtype)
    result = 2 * multiply_add(_expm1_near_zero(rest), power, power - 0.5)
    return where(abs(x) < finfo(x.dtype).eps / 4, x, result)


def exp_of_nonpositive(x: Expr) -> Expr:
    """`exp` for the weights of attention, in fewer steps. A result below the normal numbers is 0."""
    rest, exponent = _range_reduced(at_least(x, -bias(x.dtype) * _LN2))
    return _exp_near_zero(rest) * power_of_two(exponent, x.dtype)


def one_plus_exp(x: Expr) -> Expr:
    """`1 + exp(x)`, in fewer steps, as a tiny exponential does not count."""
    rest, exponent = _range_reduced(at_most(at_least(x, -_NEGLIGIBLE), (bias(x.dtype) + 1.25) * _LN2))
    # The whole power may overflow where the result does not, so the polynomial is doubled and the power halved.
    doubled = horner(rest, [2 * each for each in (1, 1, *EXPM1[x.dtype.name])])
    return multiply_add(doubled, power_of_two(exponent - 1, x.dtype), 1)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x) if x.dtype.is_complex else one_plus_exp(-x))


@also_complex
def tanh(x: Expr) -> Expr:
    grown = _moderate_expm1(at_most(2 * abs(x), _NEGLIGIBLE))
    return copysign(grown / (grown + 2), x)


def _half_exp(magnitude: Expr) -> Expr:
    rest, exponent = _range_reduced(at_most(magnitude, 2 * bias(magnitude.dtype) * _LN2))
    return scaled(_exp_near_zero(rest), exponent - 1)


@also_complex
def sinh(x: Expr) -> Expr:
    magnitude = abs(x)
    grown = _moderate_expm1(magnitude)
    return copysign(where(magnitude < _NEGLIGIBLE, 0.5 * (grown + grown / (grown + 1)), _half_exp(magnitude)), x)


@also_complex
def cosh(x: Expr) -> Expr:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _log_parts(x: Expr) -> tuple[Expr, Expr]:
    """`rest` and `exponent`, such that log(x) = rest + exponent * log(2)."""
    mantissa, exponent = decomposed(x, math.sqrt(0.5))
    excess = mantissa - 1
    s = excess / (mantissa + 1)
    # 2 * s is excess - s * excess, and in that form the leading term is exact.
    return multiply_add(s, multiply_add(s * s, polynomial(s * s, LOG), -excess), excess), exponent.to(x.dtype)


def _plus_exponent(rest: Expr, exponent: Expr, log_of_two: dict[str, tuple[float, float]]) -> Expr:
    high, low = log_of_two[rest.dtype.name]
    return multiply_add(exponent, high, multiply_add(exponent, low, rest))


def _log_or_limit(x: Expr, logarithm: Expr) -> Expr:
    return where(x == 0, -math.inf, where(x < 0, math.nan, where(x < math.inf, logarithm, x)))


@also_complex
def log(x: Expr) -> Expr:
    return _log_or_limit(x, _plus_exponent(*_log_parts(x), LN2))


@also_complex
def log2(x: Expr) -> Expr:
    rest, exponent = _log_parts(x)
    return _log_or_limit(x, multiply_add(rest, 1 / _LN2, exponent))


@also_complex
def log10(x: Expr) -> Expr:
    rest, exponent = _log_parts(x)
    return _log_or_limit(x, _plus_exponent(rest * math.log10(math.e), exponent, LOG10_2))


@also_complex
def log1p(x: Expr) -> Expr:
    total = 1 + x
    rest, exponent = _log_parts(total)
    rounded_off = (x - (total - 1)) / total
    return where(x == 0, x, _log_or_limit(total, _plus_exponent(rest + rounded_off, exponent, LN2)))


def _sine_and_cosine(x: Expr) -> tuple[Expr, Expr]:
    """The sine and the cosine of an angle below `_HUGE_ANGLE`."""
    rest = x.to(float64)
    whole, quadrant = nearest_whole(rest, 2 / math.pi)
    for part in HALF_PI if x.dtype is float64 else (HALF_PI[0], sum(HALF_PI[1:])):
        rest = multiply_add(whole, -part, rest)
    rest, quadrant = rest.to(x.dtype), quadrant.to(int32)
    square = rest * rest
    sine = where(x == 0, x, multiply_add(rest * square, polynomial(square, SIN), rest))
    cosine = multiply_add(square, polynomial(square, COS), 1)
    is_odd, is_opposite = (quadrant & 1) != 0, (quadrant & 2) != 0
    sine, cosine = where(is_odd, cosine, sine), where(is_odd, -sine, cosine)
    return where(is_opposite, -sine, sine), where(is_opposite, -cosine, cosine)


def _unless_huge(x: Expr, value: Expr, name: str) -> Expr:
    """`value`, or the C library's answer for a huge angle. The loop is a branch that is seldom taken."""
    return repeat(
        (value, abs(x) >= _HUGE_ANGLE), lambda _, is_due: is_due, lambda *_: (libm(name, x), constant(False, bool_))
    )[0]


@also_complex
def sin(x: Expr) -> Expr:
    return _unless_huge(x, _sine_and_cosine(x)[0], "sin")


@also_complex
def cos(x: Expr) -> Expr:
    return _unless_huge(x, _sine_and_cosine(x)[1], "cos")


@also_complex
def tan(x: Expr) -> Expr:
    sine, cosine = _sine_and_cosine(x)
    return _unless_huge(x, sine / cosine, "tan")


def erf(x: Expr) -> Expr:
    magnitude = abs(x)
    if x.dtype is float32:
        magnitude = at_most(magnitude, 4)
        return copysign(_moderate_expm1(multiply_add(magnitude, polynomial(magnitude, ERF_EXPONENT), -magnitude)), x)
    return where(magnitude < 1, multiply_add(x, polynomial(x * x, ERF), x), copysign(1 - _upper_tail(magnitude), x))


def _exp_of_square(magnitude: Expr, sign: int) -> Expr:
    """exp(sign * magnitude**2), making up for the rounding of the square, which exp would magnify."""
    magnitude = at_most(magnitude, 28)  # past both overflow and underflow
    high = (bits_of(magnitude) & -(1 << (magnitude.dtype.fraction_bits // 2 + 1))).bitcast(magnitude.dtype)
    square = magnitude * magnitude
    rounded_off = (high * high - square) + (magnitude - high) * (magnitude + high)
    return exp(sign * square) * multiply_add(rounded_off, sign, 1)


def scaled_upper_tail(magnitude: Expr) -> Expr:
    """erfcx of a number that is not negative."""
    magnitude, shifted = at_most(magnitude, finfo(magnitude.dtype).max), magnitude + 3
    return polynomial((magnitude - 3) / shifted, ERFCX) / shifted


def _upper_tail(magnitude: Expr) -> Expr:
    return scaled_upper_tail(magnitude) * _exp_of_square(magnitude, -1)


def erfc(x: Expr) -> Expr:
    tail = _upper_tail(abs(x))
    return where(x == 0, 1, where(x < 0, 2 - tail, tail))


def erfcx(x: Expr) -> Expr:
    tail = scaled_upper_tail(abs(x))
    return where(x == 0, 1, where(x < 0, 2 * _exp_of_square(-x, 1) - tail, tail))
