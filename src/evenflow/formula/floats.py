"""The parts of a float32 or float64, and polynomials: what the vector math is built from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from evenflow.core.dtypes import DType, finfo, float64, int32, int64
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.primitives import multiply_add


def bits_of(x: Expr) -> Expr:
    return x.bitcast(int64 if x.dtype is float64 else int32)


def bias(dtype: DType) -> int:
    """The exponent field of 1.0, which is also the largest exponent."""
    return (1 << (dtype.bits - dtype.fraction_bits - 2)) - 1


def at_most(x: Expr, limit: float) -> Expr:
    """`x` clamped from above. NaN stays NaN, and this is one instruction where `minimum` is three."""
    return where(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    return where(x < limit, limit, x)


def horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def polynomial(x: Expr, fits: Mapping[str, Sequence[float]]) -> Expr:
    """The value at `x` of a polynomial from `coefficients`, in the fit for the dtype of `x`."""
    return horner(x, fits[x.dtype.name])


def nearest_whole(x: Expr, factor: float) -> tuple[Expr, Expr]:
    """`x * factor` rounded: as a float, and as the low bits of an integer. It must be far below 2**fraction_bits."""
    shifter = 1.5 * 2.0**x.dtype.fraction_bits  # floats of this size are 1 apart
    shifted = multiply_add(x, factor, shifter)
    return shifted - shifter, bits_of(shifted)


def power_of_two(exponent: Expr, dtype: DType) -> Expr:
    """`2**exponent` in the normal range, and 0 for the exponent just below it. Only the low bits are read."""
    return ((exponent + bias(dtype)) << dtype.fraction_bits).bitcast(dtype)


def scaled(x: Expr, exponent: Expr) -> Expr:
    """`x * 2**exponent`. Two steps reach twice as far as one, into the subnormals and to overflow."""
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


def decomposed(x: Expr, lowest: float) -> tuple[Expr, Expr]:
    """A mantissa in [lowest, 2 * lowest) and an int32 exponent, for a positive and finite `x`."""
    width, is_subnormal = x.dtype.fraction_bits, x < finfo(x.dtype).tiny
    word = bits_of(where(is_subnormal, x * 2.0**width, x))
    exponent = (word - bits_of(constant(lowest, x.dtype))) >> width
    mantissa = (word - (exponent << width)).bitcast(x.dtype)
    return mantissa, where(is_subnormal, exponent - width, exponent).to(int32)
