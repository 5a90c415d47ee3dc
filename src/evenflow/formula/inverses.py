"""The inverses of the trigonometric, hyperbolic and error functions."""

from __future__ import annotations

import math

from evenflow.core.dtypes import finfo, float64, int32
from evenflow.formula.coefficients import ATAN
from evenflow.formula.elementary import erf, exp, log, log1p, scaled_upper_tail
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.floats import bits_of, polynomial
from evenflow.formula.primitives import also_complex, copysign, multiply_add, repeat, sqrt

_HALF_ROOT_PI = math.sqrt(math.pi) / 2


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    slope = where(is_steep, run, rise) / where(is_steep, rise, run)
    slope = where(rise == run, (rise != 0).to(x.dtype), slope)  # two zeros, or two infinities
    angle = multiply_add(slope * slope * slope, polynomial(slope * slope, ATAN), slope)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return copysign(where(bits_of(x) < 0, math.pi - angle, angle), y)


@also_complex
def atan(x: Expr) -> Expr:
    return atan2(x, constant(1, x.dtype))


@also_complex
def asin(x: Expr) -> Expr:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@also_complex
def acos(x: Expr) -> Expr:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def _log1p_without_overflow(magnitude: Expr, excess: Expr) -> Expr:
    """log1p(excess), where `excess` tends to twice `magnitude` and may have overflowed on the way."""
    is_large = magnitude > 1 / finfo(magnitude.dtype).eps
    return log1p(where(is_large, magnitude, excess)) + is_large.to(magnitude.dtype) * math.log(2)


@also_complex
def asinh(x: Expr) -> Expr:
    magnitude = abs(x)
    return copysign(_log1p_without_overflow(magnitude, magnitude + x * x / (1 + sqrt(multiply_add(x, x, 1)))), x)


@also_complex
def acosh(x: Expr) -> Expr:
    return where(x < 1, math.nan, _log1p_without_overflow(x, (x - 1) + sqrt((x - 1) * (x + 1))))


@also_complex
def atanh(x: Expr) -> Expr:
    magnitude = abs(x)
    return copysign(0.5 * log1p(2 * magnitude / (1 - magnitude)), x)


def erf_root(area: Expr, tail: Expr) -> Expr:
    """The x at which erf is `area` and erfc is `tail`. They add up to 1, and only the smaller needs to be precise."""
    is_central, log_tail = area < 0.5, log(tail)
    # Winitzki's approximation starts within 0.4%, and each of Newton's steps doubles the digits.
    depth = -(log_tail + log1p(area)) / 0.147
    middle = 2 / (math.pi * 0.147) - 0.147 / 2 * depth
    start = where(area < 0.05, _HALF_ROOT_PI * area, sqrt(sqrt(middle * middle + depth) - middle))

    def refined(x: Expr, left: Expr) -> tuple[Expr, Expr]:
        ratio = scaled_upper_tail(x)
        error = where(is_central, (erf(x) - area) * exp(x * x), (x * x + log_tail - log(ratio)) * ratio)
        return x - _HALF_ROOT_PI * error, left - 1

    steps = constant(3 if area.dtype is float64 else 2, int32)
    return where(tail == 0, math.inf, repeat((start, steps), lambda _, left: left > 0, refined)[0])


def erfinv(x: Expr) -> Expr:
    return copysign(erf_root(abs(x), 1 - abs(x)), x)
