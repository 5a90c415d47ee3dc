"""Conversions between float32 and the 8-bit floats. Every backend holds those as their bits.

The suffix of a name lists how a format departs from IEEE's rules: `fn` has no infinity, `uz` has no negative zero and
uses that code for its one NaN, and `u` has no sign.
"""

from __future__ import annotations

import math

from evenflow.core.dtypes import DType, finfo, float8_e4m3fn, float8_e5m2, float8_e8m0fnu, float32, int32, uint8
from evenflow.formula.expr import Expr, where
from evenflow.formula.halves import round_off
from evenflow.formula.primitives import copysign, is_nan

_SIGN = 0x80
_ALL_ONES = 0x7F
_E5M2_INFINITY = 0x7C


def converted(value: Expr, dtype: DType) -> Expr:
    """An 8-bit float as float32, or a float32 as the 8-bit `dtype`."""
    if dtype is float32:
        code = value.bitcast(uint8).to(int32)
        return _power_of_two(code) if value.dtype is float8_e8m0fnu else _decoded(code, value.dtype)
    return (_exponent(value) if dtype is float8_e8m0fnu else _encoded(value, dtype)).to(uint8).bitcast(dtype)


def _rebias(dtype: DType) -> int:
    """The difference between float32's exponent field and that of `dtype`, in float32's position."""
    return (126 + round(math.log2(finfo(dtype).tiny))) << 23


def _decoded(code: Expr, dtype: DType) -> Expr:
    magnitude, width = code & _ALL_ONES, dtype.fraction_bits
    normal = ((magnitude << (23 - width)) + _rebias(dtype)).bitcast(float32)
    size = where(magnitude < 1 << width, magnitude.to(float32) * (finfo(dtype).tiny / 2**width), normal)
    if dtype is float8_e5m2:
        size = where(magnitude < _E5M2_INFINITY, size, where(magnitude == _E5M2_INFINITY, size + math.inf, math.nan))
    else:
        size = where(magnitude == _ALL_ONES if dtype is float8_e4m3fn else code == _SIGN, math.nan, size)
    return copysign(size, (code << 24).bitcast(float32))


def _encoded(value: Expr, dtype: DType) -> Expr:
    size, width, tiny = abs(value), dtype.fraction_bits, finfo(dtype).tiny
    # Floats near `shifter` are as far apart as the format's subnormals, so the addition does the rounding.
    shifter = tiny * 2.0 ** (23 - width)
    subnormal = (size + shifter).bitcast(int32) & _ALL_ONES
    magnitude = where(size < tiny, subnormal, round_off(size.bitcast(int32) - _rebias(dtype), 23 - width))
    sign = (value.bitcast(int32) >> 24) & _SIGN
    if dtype in (float8_e4m3fn, float8_e5m2):
        top = _E5M2_INFINITY if dtype is float8_e5m2 else _ALL_ONES - 1  # e4m3fn saturates
        return where(is_nan(value), _ALL_ONES, where(magnitude > top, top, magnitude)) | sign
    return where(magnitude > _ALL_ONES, _SIGN, where(magnitude == 0, 0, magnitude | sign))


def _power_of_two(code: Expr) -> Expr:
    return where(code == 0xFF, math.nan, where(code == 0, 2.0**-127, (code << 23).bitcast(float32)))


def _exponent(value: Expr) -> Expr:
    """The exponent field of the nearest power of two. A tie goes up, except for 2**-127, which has the code 0."""
    word = abs(value).bitcast(int32)
    return where(word >= 0x7F800000, 0xFF, where(word <= 0x400000, 0, (word + 0x400000) >> 23))
