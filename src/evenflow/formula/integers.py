"""Integer operations that hardware leaves undefined somewhere, with the guards that define them everywhere."""

from __future__ import annotations

from evenflow.core.dtypes import bool_, int32, int64
from evenflow.formula.expr import Expr, Fault, constant, guarded, where
from evenflow.formula.primitives import repeat


def truncated_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient toward zero, and the remainder with `a`'s sign. A zero divisor is a fault, and MIN / -1 is MIN."""
    return unguarded_divmod(a, guarded(b, b == 0, Fault.ZERO_DIVISOR))


def unguarded_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    quotient, remainder = _near_divmod(a, b)
    overshot = (remainder != 0) & ((remainder ^ a) < 0)
    step = where((a ^ b) < 0, -1, constant(1, a.dtype))
    return where(overshot, quotient - step, quotient), where(overshot, remainder + where((a ^ b) < 0, -b, b), remainder)


def floored_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Python's `divmod`, with the guards of `truncated_divmod`."""
    quotient, remainder = _near_divmod(a, guarded(b, b == 0, Fault.ZERO_DIVISOR))
    overshot = (remainder != 0) & ((remainder ^ b) < 0)
    return where(overshot, quotient - 1, quotient), where(overshot, remainder + b, remainder)


def _near_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded whichever way the backend finds cheapest, and its remainder. A zero divisor counts as 1."""
    negates = b == -1 if b.dtype.is_signed else constant(False, bool_)
    divisor = where((b == 0) | negates, 1, b)
    quotient = Expr("near_quotient", a.dtype, a, divisor)
    return where(negates, -quotient, quotient), a - quotient * divisor


def greatest_common_divisor(a: Expr, b: Expr) -> Expr:
    """The gcd, by Euclid's algorithm. MIN has no magnitude, so with it the result may be negative, as in PyTorch."""
    return repeat([abs(a), abs(b)], lambda x, _: x != 0, lambda x, y: (unguarded_divmod(y, x)[1], x))[1]


def least_common_multiple(a: Expr, b: Expr) -> Expr:
    """The lcm. As in C, a narrow dtype's product and its absolute value are computed in 32 bits."""
    wide = int64 if a.dtype is int64 else int32
    return abs(unguarded_divmod(a, greatest_common_divisor(a, b))[0].to(wide) * b.to(wide)).to(a.dtype)


def power(base: Expr, exponent: Expr) -> Expr:
    """`base ** exponent`, by repeated squaring. A negative exponent gives 0, unless the base is 1 or -1."""
    raised = repeat(
        [constant(1, base.dtype), base, where(exponent < 0, exponent & 1, exponent)],
        lambda _product, _square, bits: bits != 0,
        lambda product, square, bits: (where((bits & 1) != 0, product * square, product), square * square, bits >> 1),
    )[0]
    return where((exponent < 0) & (abs(base) != 1), 0, raised)


def shift_left(a: Expr, count: Expr) -> Expr:
    """`a << count`, or 0 for a count that is negative or not below the width."""
    valid = _is_valid_count(count)
    return where(valid, a << where(valid, count, 0), 0)


def shift_right(a: Expr, count: Expr) -> Expr:
    """`a >> count`. A count that is negative or not below the width leaves only the sign."""
    valid = _is_valid_count(count)
    shifted = a >> where(valid, count, a.dtype.bits - 1)
    return shifted if a.dtype.is_signed else where(valid, shifted, 0)


def shift_right_unsigned(a: Expr, count: int) -> Expr:
    """`a >> count`, filled with zeros. The count lies between 1 and the width, exclusive."""
    return (a >> count) & ((1 << (a.dtype.bits - count)) - 1)


def _is_valid_count(count: Expr) -> Expr:
    return (count >= 0) & (count < count.dtype.bits)
