"""Conversions between float32 and the bits of a half, for targets that have no instruction for them."""

from __future__ import annotations

from evenflow.core.dtypes import DType, bfloat16, float32, int16, int32
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import is_nan

_FLOAT32_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23  # the difference between the exponent fields of float32 and float16


def widen(bits: Expr, half: DType) -> Expr:
    """The float32 that the int16 `bits` of a half stand for."""
    word = bits.to(int32)
    if half is bfloat16:
        return (word << 16).bitcast(float32)
    magnitude = word & 0x7FFF
    subnormal = (magnitude.to(float32) * 2.0**-24).bitcast(int32)
    normal = where(magnitude >= 0x7C00, (magnitude << 13) | _FLOAT32_INFINITY, (magnitude << 13) + _REBIAS)
    return (where(magnitude < 0x0400, subnormal, normal) | ((word & 0x8000) << 16)).bitcast(float32)


def narrow(value: Expr, half: DType) -> Expr:
    """The int16 bits of the half nearest to a float32, ties to even."""
    word = value.bitcast(int32)
    if half is bfloat16:
        return where(is_nan(value), 0x7FC0, round_off(word, 16)).to(int16)
    size = abs(value)
    # Floats in [0.5, 1) are 2**-24 apart, as float16's subnormals are, so the addition does the rounding.
    subnormal = (size + 0.5).bitcast(int32) - 0x3F000000
    finite = where(size < 2.0**-14, subnormal, round_off(size.bitcast(int32) - _REBIAS, 13))
    magnitude = where(is_nan(value), 0x7E00, where(size >= 65520.0, 0x7C00, finite))
    return (magnitude | ((word >> 16) & 0x8000)).to(int16)


def round_off(word: Expr, count: int) -> Expr:
    """`word` without its `count` low bits, rounded to nearest with ties to even."""
    return (word + ((1 << (count - 1)) - 1) + ((word >> count) & 1)) >> count
