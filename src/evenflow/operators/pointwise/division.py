"""Division in all its forms. Integer division by zero raises, on every backend."""

from __future__ import annotations

from evenflow.core.dtypes import COMPLEX, HALVES, NUMBERS, STANDARD, float64
from evenflow.core.promotion import Promotion, common_dtype
from evenflow.core.scalars import as_number
from evenflow.engine.autograd.derivatives import flat, undefined
from evenflow.engine.dispatch.pointwise import Call, TensorOrNumber
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import METHOD, PUBLISHED, publish
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.floats import bits_of
from evenflow.formula.integers import floored_divmod, truncated_divmod
from evenflow.formula.primitives import copysign, floor, libm, repeat, stored_dtype, trunc

_FLAT = {"input": flat, "other": flat}


@pointwise(
    operator="truediv",
    accepts=STANDARD + COMPLEX,
    promote=Promotion.TO_FLOAT,
    scalars=["input", "other"],
    wide_scalars=True,
    derivative={
        "input": lambda grad, other: grad / other,
        "other": lambda grad, input, other: -grad * (input / other / other),
    },
)
def true_divide(input: Expr, other: Expr) -> Expr:
    """The quotient, as a float."""
    return input / other


@pointwise(name="div", accepts=NUMBERS, overflows=True, wide_scalars=True, derivative=_FLAT)
def _floored_divide(input: Expr, other: Expr) -> Expr:
    if not input.dtype.is_floating_point:
        return floored_divmod(input, other)[0]
    # Subtracting the remainder first leaves a division whose result is within rounding of a whole number.
    rest = _float_fmod(input, other)
    near = (input - rest) / other
    near = where(_signs_differ(rest, other), near - 1, near)
    whole = where(near - floor(near) > 0.5, floor(near) + 1, floor(near))
    return where(other == 0, input / other, where(near == 0, copysign(0.0, input / other), whole))


@pointwise(
    operator="floordiv",
    accepts=NUMBERS,
    overflows=True,
    scalars=["input", "other"],
    wide_scalars=True,
    derivative=dict.fromkeys(["input", "other"], undefined("floor_divide")),
)
def floor_divide(input: Expr, other: Expr) -> Expr:
    """The quotient rounded down, as Python's `//` gives it. Unlike `div`, it has no derivative."""
    return _floored_divide.formula(input, other)


@pointwise(name="div", overflows=True, accepts=NUMBERS, wide_scalars=True, derivative=_FLAT)
def _trunc_divide(input: Expr, other: Expr) -> Expr:
    return trunc(input / other) if input.dtype.is_floating_point else truncated_divmod(input, other)[0]


@pointwise(name="div", derivative=_FLAT)
def _trunc_divide_halves(input: Expr, other: Expr) -> Expr:
    # PyTorch rounds the quotient to a half first, which can carry it up to the next whole number.
    return trunc((input / other).to(stored_dtype(other)).to(input.dtype))


def _divides_by_halves(input: object, other: object) -> bool:
    """Whether the division runs in a half dtype. A divisor of one element is kept in float32 instead."""
    if not isinstance(other, Tensor) or other.numel() == 1:
        return False
    # An input that is not a number is let through here, because the division itself refuses it.
    dividend = input._meta if isinstance(input, Tensor) else type(as_number(input) or 0)
    return common_dtype([dividend, other._meta]) in HALVES


_ROUNDINGS = {None: true_divide, "trunc": _trunc_divide, "floor": _floored_divide}


@choice(accepts=STANDARD + COMPLEX, aliases=["divide"])
def div(input: TensorOrNumber, other: TensorOrNumber, *, rounding_mode: str | None = None) -> Call:
    """The quotient: as a float, or rounded by "trunc" or "floor" in the operands' dtype."""
    if rounding_mode not in _ROUNDINGS:
        raise RuntimeError(f"div: got rounding_mode {rounding_mode!r}; it takes None, 'trunc' or 'floor'")
    if rounding_mode == "trunc" and _divides_by_halves(input, other):
        return _trunc_divide_halves.on(input, other)
    return _ROUNDINGS[rounding_mode].on(input, other)


@pointwise(
    operator="mod",
    needs_tensor=True,
    accepts=NUMBERS,
    scalars=["input", "other"],
    derivative={"input": lambda grad: grad, "other": lambda grad, input, other: -grad * _floored_divide(input, other)},
)
def remainder(input: Expr, other: Expr) -> Expr:
    """The remainder of floor division: it has the divisor's sign."""
    if not input.dtype.is_floating_point:
        return floored_divmod(input, other)[1]
    rest = _float_fmod(input, other)
    return where(_signs_differ(rest, other), rest + other, rest)


@pointwise(
    accepts=NUMBERS,
    scalars=["other"],
    derivative={"input": lambda grad: grad, "other": lambda grad, input, other: -grad * _trunc_divide(input, other)},
)
def fmod(input: Expr, other: Expr) -> Expr:
    """The remainder of truncating division: it has the dividend's sign."""
    return _float_fmod(input, other) if input.dtype.is_floating_point else truncated_divmod(input, other)[1]


def _signs_differ(rest: Expr, divisor: Expr) -> Expr:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _float_fmod(a: Expr, b: Expr) -> Expr:
    """C's `fmod`, which is exact. It is vectorised, except for huge quotients and other rare cases."""
    # In float64, a quotient below 2**26 has an exact product with a float32, and with either half of a float64.
    quotient = trunc(a.to(float64) / b.to(float64))
    if a.dtype is float64:
        high = (bits_of(b) & -(1 << 27)).bitcast(float64)
        rest = (a - quotient * high) - quotient * (b - high)
    else:
        rest = (a.to(float64) - quotient * b.to(float64)).to(a.dtype)
    # If the quotient was rounded up to a whole number, the rest has the wrong sign.
    is_hard = ~((abs(quotient) < 2.0**26) & (abs(rest) < abs(b))) | _signs_differ(rest, a)
    rest = copysign(rest, a)
    return repeat(
        [rest, is_hard], lambda _, hard: hard, lambda *_: (libm("fmod", a, b), constant(False, is_hard.dtype))
    )[0]


# PyTorch still has the names that Python 2 gave to `/`.
for _prefix in ("", "r", "i"):
    publish(METHOD, f"__{_prefix}div__", PUBLISHED[METHOD][f"__{_prefix}truediv__"])
