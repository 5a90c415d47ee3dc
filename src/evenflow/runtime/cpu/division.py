"""Integer division in vectors. Processors divide integers one at a time, but floats a vector at a time."""

from __future__ import annotations

from evenflow.core.dtypes import float32, float64, int32, int64
from evenflow.formula.expr import Expr
from evenflow.formula.integers import shift_right_unsigned
from evenflow.formula.primitives import multiply_add

_BITS_OF_2_52, _BITS_OF_2_84 = 0x433 << 52, 0x453 << 52
# Adding this rounds a float below 2**51 to an integer, which is then the difference between the bits of the two.
_ROUNDER, _BITS_OF_ROUNDER = 1.5 * 2.0**52, 0x4338 << 48


def near_quotient(a: Expr, b: Expr) -> Expr:
    if a.dtype is int64:
        return _long_division(a, b)
    # With bits to spare in the fraction, rounding cannot carry a quotient up to the next integer.
    exact = float64 if a.dtype is int32 else float32
    return Expr("convert", int32, a.to(exact) / b.to(exact)).to(a.dtype)


def _long_division(a: Expr, b: Expr) -> Expr:
    """An int64 quotient as two digits of 32 bits, each rounded to nearest. The second corrects the first.

    The reciprocal is reduced by more than all rounding errors together, so that `rest` is no larger than `a`.
    """
    reciprocal = (1 - 2.0**-48) / _to_float(b)
    high = multiply_add(_to_float(a), reciprocal * 2.0**-32, _ROUNDER).bitcast(int64) << 32
    rest = a - high * b
    return high + multiply_add(_to_float(rest), reciprocal, _ROUNDER).bitcast(int64) - _BITS_OF_ROUNDER


def _to_float(x: Expr) -> Expr:
    # AVX2 has no such conversion, so each half is placed in the fraction of a float with a known exponent.
    high = (shift_right_unsigned(x, 32) ^ (_BITS_OF_2_84 | 1 << 31)).bitcast(float64)
    low = ((x & 0xFFFFFFFF) | _BITS_OF_2_52).bitcast(float64)
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low
