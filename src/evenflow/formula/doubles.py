"""float64 in integers, correctly rounded, for devices that lack it. Each value is the int64 of its bits.

Some float32 formulas take a few steps in float64, to give PyTorch's answer. Within an operation a magnitude is
`digits * 2**exponent`. The lowest bit of `digits` is a sticky bit: it is set if any bit that was shifted out was.
"""

from __future__ import annotations

from collections.abc import Callable

from evenflow.core.dtypes import DType, float32, float64, int32, int64
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.floats import bias
from evenflow.formula.integers import unguarded_divmod
from evenflow.formula.primitives import maximum, minimum, repeat

_SIGN, _INFINITY, _NAN, _ONE = -(2**63), 0x7FF << 52, 0xFFF << 51, 0x3FF << 52
_ALL_WHOLE = 0x433 << 52  # 2**52, from which on there are no fractions


def _magnitude(x: Expr) -> Expr:
    return x & (2**63 - 1)


def _is_nan(x: Expr) -> Expr:
    return _magnitude(x) > _INFINITY


def _unpacked(magnitude: Expr, dtype: DType = float64) -> tuple[Expr, Expr]:
    field = maximum(magnitude >> dtype.fraction_bits, 1)
    return magnitude - ((field - 1) << dtype.fraction_bits), field - (bias(dtype) + dtype.fraction_bits)


def _normalised(digits: Expr, exponent: Expr, width: int) -> tuple[Expr, Expr]:
    """The same number as (digits, exponent) with `width` digits, of which the first is 1 unless all are 0."""
    for step in (32, 16, 8, 4, 2, 1):
        is_short = digits < 1 << (width - step)
        digits, exponent = where(is_short, digits << step, digits), where(is_short, exponent - step, exponent)
    return digits, exponent


def _shifted(digits: Expr, count: Expr | int) -> Expr:
    count = minimum(count, constant(63, int64))
    return (digits >> count) | (((digits >> count) << count) != digits).to(int64)


def _packed(digits: Expr, exponent: Expr, dtype: DType = float64) -> Expr:
    """The bits of the nearest magnitude, ties to even. A carry out of the fraction goes on into the exponent."""
    digits, exponent = _normalised(digits, exponent, 63)
    field, top, extra = exponent + (62 + bias(dtype)), 2 * bias(dtype) + 1, 61 - dtype.fraction_bits
    kept = _shifted(digits, 1 + maximum(1 - field, 0))
    rounded = (kept + ((1 << (extra - 1)) - 1) + ((kept >> extra) & 1)) >> extra
    finite = ((maximum(field, 1) - 1) << dtype.fraction_bits) + rounded
    return where(digits == 0, 0, where(field >= top, top << dtype.fraction_bits, finite))


def add(a: Expr, b: Expr) -> Expr:
    swaps = _magnitude(a) < _magnitude(b)
    large, small = where(swaps, b, a), where(swaps, a, b)
    (digits, exponent), (fewer, lower) = _unpacked(_magnitude(large)), _unpacked(_magnitude(small))
    aligned = _shifted(fewer << 9, exponent - lower)
    total = (digits << 9) + where((a ^ b) < 0, -aligned, aligned)
    finite = _packed(total, exponent - 9) | (where(total == 0, a & b, large) & _SIGN)
    return where(_magnitude(large) < _INFINITY, finite, where((a ^ b) == _SIGN, _NAN, large))


def _factors(*values: Expr) -> list[tuple[Expr, Expr]]:
    return [_normalised(*_unpacked(_magnitude(value)), 53) for value in values]


def multiply(a: Expr, b: Expr) -> Expr:
    (x, x_exponent), (y, y_exponent) = _factors(a, b)
    mask = (1 << 27) - 1
    low = (x & mask) * (y & mask)
    middle = (x >> 27) * (y & mask) + (x & mask) * (y >> 27) + (low >> 27)
    digits = (((x >> 27) * (y >> 27)) << 10) + (_shifted(middle, 17) | ((low & mask) != 0).to(int64))
    large, small = maximum(_magnitude(a), _magnitude(b)), minimum(_magnitude(a), _magnitude(b))
    size = where(large < _INFINITY, _packed(digits, x_exponent + y_exponent + 44), where(small == 0, _NAN, large))
    return size | ((a ^ b) & _SIGN)


def divide(a: Expr, b: Expr) -> Expr:
    (x, x_exponent), (y, y_exponent) = _factors(a, b)
    digits, rest = constant(0, int64), x
    for _ in range(6):  # long division, ten bits at a time
        more, rest = unguarded_divmod(rest << 10, y)
        digits = (digits << 10) + more
    above, below = _magnitude(a), _magnitude(b)
    size = where(below == _INFINITY, 0, _packed(digits | (rest != 0).to(int64), x_exponent - y_exponent - 60))
    size = where((above == _INFINITY) | (below == 0), where(above == below, _NAN, constant(_INFINITY, int64)), size)
    return where(_is_nan(a) | _is_nan(b), _NAN, size) | ((a ^ b) & _SIGN)


def square_root(a: Expr) -> Expr:
    ((x, exponent),) = _factors(a)

    def next_digit(root: Expr, rest: Expr, pairs: Expr, count: Expr) -> tuple[Expr, ...]:
        rest, trial = (rest << 2) | (pairs >> 52), (root << 2) | 1
        fits = rest >= trial
        return (root << 1) | fits.to(int64), where(fits, rest - trial, rest), (pairs << 2) & ((1 << 54) - 1), count - 1

    start = constant(0, int64), constant(0, int64), x << (exponent & 1), constant(56, int32)
    root, rest, *_ = repeat(start, lambda *state: state[-1] > 0, next_digit)
    finite = _packed(root | (rest != 0).to(int64), (exponent >> 1) - 29)
    return where((a > 0) & (a < _INFINITY), finite, where((a < 0) & (a != _SIGN), _NAN, a))


def _comparison(relation: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def compare(a: Expr, b: Expr) -> Expr:
        return relation(*(where(x < 0, -_magnitude(x), x) for x in (a, b))) & ~(_is_nan(a) | _is_nan(b))

    return compare


_equal, _less = _comparison(Expr.__eq__), _comparison(Expr.__lt__)


def _truncated(a: Expr) -> Expr:
    fraction_bits = minimum(maximum((_ALL_WHOLE >> 52) - (_magnitude(a) >> 52), 0), 52)
    return a & where(_magnitude(a) < _ONE, _SIGN, constant(-1, int64) << fraction_bits)


def _floor(a: Expr) -> Expr:
    whole = _truncated(a)
    return where((a < 0) & (whole != a), add(whole, constant(_ONE | _SIGN, int64)), whole)


def _nearest_whole(a: Expr) -> Expr:
    shifter = constant(_ALL_WHOLE, int64)
    return where(_magnitude(a) < shifter, add(add(_magnitude(a), shifter), shifter | _SIGN) | (a & _SIGN), a)


def from_dtype(x: Expr) -> Expr:
    """The float64 bits of a float32, an integer or a bool."""
    if x.dtype is not float32:
        whole = x.to(int64)
        is_lowest = whole == _SIGN  # which has no magnitude
        return _packed(where(is_lowest, 1, abs(whole)), is_lowest.to(int64) * 63) | (whole & _SIGN)
    word = x.bitcast(int32).to(int64)
    magnitude = word & 0x7FFFFFFF
    size = where(magnitude < 0x7F800000, _packed(*_unpacked(magnitude, float32)), (magnitude << 29) | _INFINITY)
    return size | (word & _SIGN)


def to_dtype(a: Expr, dtype: DType) -> Expr:
    """The float64 `a` as a float32, or in an integer dtype that holds it."""
    digits, exponent = _unpacked(_magnitude(a))
    if dtype is float32:
        size = where(_is_nan(a), 0x7FC00000, _packed(digits, exponent, float32))
        return (size | ((a & _SIGN) >> 32)).to(int32).bitcast(float32)
    whole = (digits << minimum(maximum(exponent, 0), 63)) >> minimum(maximum(-exponent, 0), 63)
    return where(a < 0, -whole, whole).to(dtype)


# The emulation of each opcode. Those that only move bits need none, and `libm` is not provided.
OPERATIONS: dict[str, Callable[..., Expr]] = {
    "add": add,
    "sub": lambda a, b: add(a, b ^ _SIGN),
    "mul": multiply,
    "div": divide,
    "multiply_add": lambda a, b, c: add(multiply(a, b), c),
    "sqrt": square_root,
    "neg": lambda a: a ^ _SIGN,
    "abs": _magnitude,
    "copysign": lambda a, b: _magnitude(a) | (b & _SIGN),
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),
    "lt": _less,
    "le": _comparison(Expr.__le__),
    "trunc": _truncated,
    "floor": _floor,
    "ceil": lambda a: _floor(a ^ _SIGN) ^ _SIGN,
    "round_even": _nearest_whole,
}
