"""The values that the sweep tries, and those for which PyTorch has no usable answer."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, nan

from evenflow.core import dtypes as core

INTEGERS = tuple(dtype.name for dtype in core.INTEGERS)
FLOATS = tuple(dtype.name for dtype in core.FLOATS)
DTYPES = ("bool", *INTEGERS, *FLOATS)

ORDINARY = "ordinary values"
LIMITS = "values at the dtype's limits"
NON_FINITE = "NaN or infinity"
EMPTY = "empty input"
ZERO_DIVISOR = "a zero divisor"
WIDE_SHIFT = "a wide or negative shift"
NEGATIVE_EXPONENT = "a negative exponent"
OVERFLOW = "a total that overflows the dtype"
WIDE_SCALAR = "a scalar that the dtype cannot hold"

Numbers = Sequence[float]


def category(dtype: str) -> str:
    return "bool" if dtype == "bool" else "integer" if dtype in INTEGERS else "float"


def bounds(dtype: str) -> tuple[float, float]:
    if dtype == "bool":
        return 0, 1
    limits = core.iinfo(core.named(dtype)) if dtype in INTEGERS else core.finfo(core.named(dtype))
    return limits.min, limits.max


def representable(dtype: str, numbers: Numbers) -> Numbers:
    """The numbers that a dtype can represent, each as the matching Python type: float, int or bool."""
    if dtype in FLOATS:
        return [float(number) for number in numbers]
    low, high = bounds(dtype)
    return [bool(n) if dtype == "bool" else n for n in numbers if isinstance(n, int) and low <= n <= high]


def first_operands(dtype: str) -> dict[str, Numbers]:
    low, high = bounds(dtype)
    edges = {ORDINARY: representable(dtype, [7, -7, 1, 0, *([-1.5, 2.5] if dtype in FLOATS else [-1, 6])])}
    if dtype in INTEGERS:
        edges[LIMITS] = representable(dtype, [high, low, high - 1, low + 1, 2**24 + 1, 2**53 + 1])
    elif dtype in FLOATS:
        edges[LIMITS] = [high, low, core.finfo(core.named(dtype)).tiny]
        edges[NON_FINITE] = [1.0, nan, inf, -inf]
    return edges


def second_operands(op: str, dtype: str) -> dict[str, Numbers]:
    """The second operands for each edge case of the first, and for the op's own edge case, such as a zero divisor."""
    low, high = bounds(dtype)
    if op.endswith("shift"):
        small = representable(dtype, [2, 1, 0, 5])
        width = int(high - low).bit_length() if dtype in INTEGERS else 0
        return {
            ORDINARY: small,
            LIMITS: small,
            WIDE_SHIFT: representable(dtype, [width, width + 1, 70, -1]) if width else [],
        }
    if op == "pow":
        small = representable(dtype, [2, 3, 1, 0, 0.5])
        return {
            ORDINARY: small,
            LIMITS: small[:4],
            NON_FINITE: small,
            NEGATIVE_EXPONENT: representable(dtype, [-1, -2]),
        }
    edges = {
        ORDINARY: representable(dtype, [2, -2, 3, 1, 7, -0.5]),
        LIMITS: representable(dtype, [2, -1, 1, high, low or 3]),
        NON_FINITE: representable(dtype, [2, nan, inf, -inf]),
    }
    if op in ("div", "div_trunc", "floor_divide", "remainder", "fmod"):
        return edges | {ZERO_DIVISOR: representable(dtype, [0])}
    return edges | {ORDINARY: [*edges[ORDINARY], *representable(dtype, [0])][:6]}


def why_unusable(op: str, dtypes: Sequence[str], numbers: Numbers) -> str | None:
    """Why PyTorch's answer for one element, with operands of these dtypes, cannot be the reference; or None."""
    x, y, dtype = numbers[0], numbers[-1], dtypes[0]
    if op == "div_trunc" and dtype in ("int32", "int64") and (x, y) == (bounds(dtype)[0], -1):
        return "The lowest integer over -1 kills PyTorch"
    if op.startswith("to_") and op[3:] in INTEGERS and dtype in FLOATS:
        low, high = bounds(op[3:])
        if not low - 1 < x < high + 1:
            return "A cast of a float that the integer dtype cannot hold varies with the processor"
    has_float = any(each in (*FLOATS, "float") for each in dtypes)
    if op in ("fmod", "remainder") and has_float and y and abs(x) < inf and abs(x / y) > 2**24:
        return "PyTorch's vector and scalar loops disagree on a huge quotient"
    return None
