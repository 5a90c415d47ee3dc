"""The elementary functions of a complex value, in terms of real ones.

Branch cuts are C's: on a cut, the sign of a zero part says from which side the value is approached. The inverse
functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).
"""

from __future__ import annotations

import math

from evenflow.core.dtypes import complex128
from evenflow.formula import elementary as real, inverses, primitives
from evenflow.formula.expr import Expr, complex_from, constant, where
from evenflow.formula.floats import bias
from evenflow.formula.primitives import copysign, maximum, minimum, multiply_add

_FAR = 20.0  # beyond this, exp(-2 * x) is lost when it is added to 1


def _is_infinite(x: Expr) -> Expr:
    return abs(x) == math.inf


def _times(size: Expr, factor: Expr) -> Expr:
    """The product, which is 0 when `factor` is, even if `size` has overflowed."""
    return where(factor == 0, copysign(1.0, size) * factor, size * factor)


def _times_i(z: Expr) -> Expr:
    return complex_from(-z.imag, z.real)


def _over_i(z: Expr) -> Expr:
    return complex_from(z.imag, -z.real)


def _scaled_length(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """`hypot(x, y) * scale` and `scale`, an even power of two that keeps the squares in range."""
    size, top = maximum(abs(x), abs(y)), bias(x.dtype)
    reach, step = 2.0 ** (top * 2 // 5), 4.0 ** (top * 7 // 20 + 1)
    scale = where(size > reach, 1 / step, where(size < 1 / reach, step, constant(1, x.dtype)))
    a, b = x * scale, y * scale
    return where(_is_infinite(x) | _is_infinite(y), math.inf, primitives.sqrt(multiply_add(a, a, b * b))), scale


def hypot(x: Expr, y: Expr) -> Expr:
    """`sqrt(x**2 + y**2)`, without overflow or underflow on the way. An infinity wins over NaN."""
    length, scale = _scaled_length(x, y)
    return length / scale


def sqrt(z: Expr) -> Expr:
    x, y = z.real, z.imag
    length, scale = _scaled_length(x, y)
    # The larger part comes from a sum that cannot cancel, and the smaller part from the larger.
    large = primitives.sqrt((abs(x) * scale + length) * 0.5) / primitives.sqrt(scale)
    small = where(large == 0, 0, abs(y) / large * 0.5)
    root = complex_from(where(x < 0, small, large), copysign(where(x < 0, large, small), y))
    return where(_is_infinite(y), complex_from(math.inf, y), root)


def exp(z: Expr) -> Expr:
    x, y = z.real, z.imag
    # A part can be finite although exp(x) is not, so a large exp(x) is applied in two halves.
    is_large = x > bias(x.dtype) * 0.5
    size = real.exp(where(is_large, x * 0.5, x))
    parts = (_times(where(is_large, size, 1), _times(size, turn)) for turn in (real.cos(y), real.sin(y)))
    return where((x == -math.inf) & ~(abs(y) < math.inf), 0, complex_from(*parts))


def _scaled(z: Expr, factor: float) -> Expr:
    return complex_from(z.real * factor, z.imag * factor)


def exp2(z: Expr) -> Expr:
    return exp(_scaled(z, math.log(2)))


def expm1(z: Expr) -> Expr:
    x, y = z.real, z.imag
    half_sine = real.sin(y * 0.5)
    return complex_from(real.expm1(x) * real.cos(y) - 2 * half_sine * half_sine, _times(real.exp(x), real.sin(y)))


def _log_of_length(x: Expr, y: Expr) -> Expr:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    length, scale = _scaled_length(x, y)
    near_one = 0.5 * real.log1p(multiply_add(small, small, (large - 1) * (large + 1)))
    return where((large > 0.5) & (large < 2), near_one, real.log(length) - real.log(scale))


def log(z: Expr) -> Expr:
    return complex_from(_log_of_length(z.real, z.imag), inverses.atan2(z.imag, z.real))


def log2(z: Expr) -> Expr:
    return _scaled(log(z), 1 / math.log(2))


def log10(z: Expr) -> Expr:
    return _scaled(log(z), 1 / math.log(10))


def log1p(z: Expr) -> Expr:
    x, y = z.real, z.imag
    near_zero = 0.5 * real.log1p(multiply_add(y, y, x * (2 + x)))
    size = where(maximum(abs(x), abs(y)) < 0.5, near_zero, _log_of_length(1 + x, y))
    return complex_from(size, inverses.atan2(y, 1 + x))


def power(base: Expr, exponent: Expr) -> Expr:
    """The principal value. It is computed in complex128, because `exp` magnifies rounding errors."""
    return exp(exponent.to(complex128) * log(base.to(complex128))).to(base.dtype)


def sinh(z: Expr) -> Expr:
    x, y = z.real, z.imag
    return complex_from(_times(real.cos(y), real.sinh(x)), _times(real.cosh(x), real.sin(y)))


def cosh(z: Expr) -> Expr:
    x, y = z.real, z.imag
    imag = where(x == 0, _times(real.sin(y), x), _times(real.sinh(x), real.sin(y)))
    return complex_from(real.cosh(x) * real.cos(y), imag)


def tanh(z: Expr) -> Expr:
    x, y = z.real, z.imag
    tangent, rise = real.tan(y), real.sinh(x)
    secant_squared = 1 + tangent * tangent
    divisor = 1 + secant_squared * rise * rise
    near = complex_from(secant_squared * primitives.sqrt(1 + rise * rise) * rise / divisor, tangent / divisor)
    far = complex_from(copysign(1.0, x), _times(4 * tangent / secant_squared, real.exp(-2 * abs(x))))
    return where(abs(x) > _FAR, far, near)


def sin(z: Expr) -> Expr:
    return _over_i(sinh(_times_i(z)))


def cos(z: Expr) -> Expr:
    return cosh(_times_i(z))


def tan(z: Expr) -> Expr:
    return _over_i(tanh(_times_i(z)))


def _roots(z: Expr) -> tuple[Expr, Expr, Expr]:
    """sqrt(1 - z), sqrt(1 + z), and the size of the imaginary part of asin(z), with the sign of z's."""
    x, y = z.real, z.imag
    below, above = sqrt(complex_from(1 - x, -y)), sqrt(complex_from(1 + x, y))
    area = inverses.asinh(below.real * above.imag - below.imag * above.real)
    return below, above, copysign(where(_is_infinite(x) | _is_infinite(y), math.inf, area), y)


def asin(z: Expr) -> Expr:
    below, above, area = _roots(z)
    run = where(_is_infinite(area), abs(z.imag), below.real * above.real - below.imag * above.imag)
    return complex_from(inverses.atan2(z.real, run), area)


def acos(z: Expr) -> Expr:
    below, above, area = _roots(z)
    angle = where(_is_infinite(area), inverses.atan2(abs(z.imag), z.real), 2 * inverses.atan2(below.real, above.real))
    return complex_from(angle, -area)


def acosh(z: Expr) -> Expr:
    angle = acos(z)
    return complex_from(abs(angle.imag), copysign(angle.real, z.imag))


def asinh(z: Expr) -> Expr:
    return _times_i(asin(_over_i(z)))


def atanh(z: Expr) -> Expr:
    x, y = abs(z.real), z.imag
    gap = hypot(1 - x, y)  # the distance to the nearer pole
    near_pole = 0.5 * (real.log(hypot(1 + x, y)) - real.log(gap))
    size = where(gap < 0.5, near_pole, where(gap == math.inf, 0, 0.25 * real.log1p(x / gap / gap * 4)))
    angle = 0.5 * inverses.atan2(y, ((1 - x) * (1 + x) - y * y) * 0.5)
    return complex_from(copysign(size, z.real), where(_is_infinite(y), copysign(math.pi / 2, y), angle))


def atan(z: Expr) -> Expr:
    return _over_i(atanh(_times_i(z)))
