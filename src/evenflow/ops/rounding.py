"""Rounding, and the sign, mantissa and exponent of a float."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, NUMBERS, DType, int16, int32, int64
from evenflow.core.promotion import common_dtype
from evenflow.engine.derivatives import differentiable
from evenflow.engine.kernels import Map
from evenflow.engine.pointwise import Call
from evenflow.engine.pointwise_forms import USUAL, choice, pointwise
from evenflow.engine.registry import BOTH, SPECIAL, op, require_dtype, require_tensor
from evenflow.engine.tensor import Tensor
from evenflow.formula import elementary, expr, floats, primitives
from evenflow.formula.expr import Expr
from evenflow.ops.elementary import UNARY, real


def _flat(grad: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape)


_step = functools.partial(pointwise, UNARY, accepts=NUMBERS, derivative=_flat)


def _whole(rounding: Callable[[Expr], Expr], value: Expr) -> Expr:
    return rounding(value) if value.dtype.is_floating_point else value


@_step()
def floor(input: Expr) -> Expr:
    """The nearest whole number that is not above."""
    return _whole(primitives.floor, input)


@_step()
def ceil(input: Expr) -> Expr:
    """The nearest whole number that is not below."""
    return _whole(primitives.ceil, input)


@_step(aliases=["fix"])
def trunc(input: Expr) -> Expr:
    """The nearest whole number toward 0."""
    return _whole(primitives.trunc, input)


@_step()
def _round(input: Expr) -> Expr:
    return _whole(primitives.round_even, input)


@_step(name="round", accepts=FLOATS, coefficients=["power"])
def _round_to_fraction(input: Expr, power: Expr) -> Expr:
    return primitives.round_even(input * power) / power


@_step(name="round", accepts=FLOATS, coefficients=["power"])
def _round_to_multiple(input: Expr, power: Expr) -> Expr:
    return primitives.round_even(input / power) * power


@choice(UNARY | SPECIAL, accepts=NUMBERS)
def round(input: Tensor, *, decimals: int = 0) -> Call:
    """The nearest number with so many decimals. A tie goes to the even one."""
    if not decimals:
        return _round.on(input)
    return (_round_to_fraction if decimals > 0 else _round_to_multiple).on(input, float(f"1e{abs(decimals):d}"))


@pointwise(UNARY, accepts=FLOATS, derivative=lambda grad: grad)
def frac(input: Expr) -> Expr:
    """What `trunc` takes off."""
    return input - primitives.trunc(input)


@real(
    scalars=["other"],
    derivative={
        "input": lambda grad, input, result: grad * (result / input).masked_fill(input == 0, 0),
        "other": _flat,
    },
)
def copysign(input: Expr, other: Expr) -> Expr:
    """The magnitude of `input` with the sign of `other`."""
    return primitives.copysign(input, other)


@Map
def _neighbour(start: Expr, goal: Expr, *, stored: DType) -> Expr:
    start, goal = (each.to(stored).to(dtypes.widened(stored)) for each in (start, goal))
    word = {16: int16, 32: int32, 64: int64}[stored.bits]
    # Floats of one sign are in the order of their bits.
    bits = expr.where(start == 0, primitives.copysign(0, goal), start).to(stored).bitcast(word)
    is_outward = (start == 0) | ((start < goal) == (start > 0))
    moved = expr.where(is_outward, bits + 1, bits - 1).bitcast(stored).to(start.dtype)
    return expr.where(start == goal, goal, expr.where((start < goal) | (start > goal), moved, start + goal))


@differentiable(input=lambda grad, input, other: grad.masked_fill(input == other, 0), other=_flat)
def _nextafter(input: Tensor, other: Tensor, dtype: DType) -> Tensor:
    return _neighbour(input, other, dtype=dtype, stored=dtype)


@op(USUAL)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to `input` in the direction of `other`."""
    dtype = common_dtype([input._meta, other._meta])
    require_dtype("nextafter", dtype, FLOATS)
    return _nextafter(input, other, dtype)


@real(
    name="ldexp",
    derivative={
        "input": lambda grad, other: grad.ldexp(other),
        "other": lambda grad, result: grad * result * math.log(2),
    },
)
def _times_power(input: Expr, other: Expr) -> Expr:
    return input * elementary.exp2(other)


@real(name="ldexp", coefficients=["other"], derivative={"input": lambda grad, other: grad.ldexp(other)})
def _doubled(input: Expr, other: Expr) -> Expr:
    # Three factors span every exponent that matters, and none overflows by itself.
    reach = 3 * (floats.bias(input.dtype) - 1)
    count = floats.at_most(floats.at_least(other, -reach), reach)
    third = primitives.round_even(count / 3)
    return input * elementary.exp2(count - 2 * third) * elementary.exp2(third) * elementary.exp2(third)


@choice(UNARY)
def ldexp(input: Tensor, other: Tensor) -> Call:
    """`input * 2**other`."""
    require_tensor("ldexp", "other", other)
    return (_times_power if other.dtype.is_floating_point else _doubled).on(input, other)


class Frexp(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@Map
def _mantissa_and_exponent(value: Expr) -> tuple[Expr, Expr]:
    mantissa, exponent = floats.decomposed(abs(value), 0.5)
    is_ordinary = (value != 0) & (abs(value) < math.inf)
    return expr.where(is_ordinary, primitives.copysign(mantissa, value), value), expr.where(is_ordinary, exponent, 0)


@differentiable(input=lambda grad, second_result: _doubled(grad, -second_result))
def _frexp(input: Tensor) -> tuple[Tensor, ...]:
    return tuple(_mantissa_and_exponent.several(input))


@op(BOTH, accepts=FLOATS, refusal=RuntimeError)
def frexp(input: Tensor) -> Frexp:
    """A mantissa of magnitude in [0.5, 1) and an int32 exponent, which `ldexp` puts back together."""
    return Frexp(*_frexp(input))
