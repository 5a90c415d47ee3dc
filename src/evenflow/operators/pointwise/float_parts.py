"""The sign, mantissa and exponent of a float."""

from __future__ import annotations

import math
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, DType, int16, int32, int64
from evenflow.core.promotion import common_dtype
from evenflow.engine.autograd.derivatives import differentiable, flat
from evenflow.engine.dispatch.pointwise import Call
from evenflow.engine.dispatch.pointwise_forms import USUAL, choice
from evenflow.engine.dispatch.registry import BOTH, op, require_dtype, require_tensor
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula import elementary, expr, floats, primitives
from evenflow.formula.expr import Expr
from evenflow.operators.pointwise.shorthands import EVERY_FORM, analytic, floating


@floating(
    scalars=["other"],
    derivative={
        "input": lambda grad, input, result: grad * (result / input).masked_fill(input == 0, 0),
        "other": flat,
    },
)
def copysign(input: Expr, other: Expr) -> Expr:
    """The magnitude of `input` with the sign of `other`."""
    return primitives.copysign(input, other)


@Map
def _neighbour(start: Expr, goal: Expr, *, stored: DType) -> Expr:
    start, goal = (each.to(stored).to(dtypes.widened(stored)) for each in (start, goal))
    word = {16: int16, 32: int32, 64: int64}[stored.bits]
    # Floats of one sign are ordered as their bit patterns are.
    bits = expr.where(start == 0, primitives.copysign(0, goal), start).to(stored).bitcast(word)
    is_outward = (start == 0) | ((start < goal) == (start > 0))
    moved = expr.where(is_outward, bits + 1, bits - 1).bitcast(stored).to(start.dtype)
    return expr.where(start == goal, goal, expr.where((start < goal) | (start > goal), moved, start + goal))


@differentiable(input=lambda grad, input, other: grad.masked_fill(input == other, 0), other=flat)
def _nextafter(input: Tensor, other: Tensor, dtype: DType) -> Tensor:
    return _neighbour(input, other, dtype=dtype, stored=dtype)


@op(USUAL)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to `input` in the direction of `other`."""
    dtype = common_dtype([input._meta, other._meta])
    require_dtype("nextafter", dtype, FLOATS)
    return _nextafter(input, other, dtype)


@analytic(
    name="ldexp",
    derivative={
        "input": lambda grad, other: grad.ldexp(other),
        "other": lambda grad, result: grad * result * math.log(2),
    },
)
def _times_power(input: Expr, other: Expr) -> Expr:
    return input * elementary.exp2(other)


@floating(name="ldexp", coefficients=["other"], derivative={"input": lambda grad, other: grad.ldexp(other)})
def _doubled(input: Expr, other: Expr) -> Expr:
    # The power is split into three factors, which cover every exponent that matters without overflowing singly.
    reach = 3 * (floats.bias(input.dtype) - 1)
    count = floats.at_most(floats.at_least(other, -reach), reach)
    third = primitives.round_even(count / 3)
    return input * elementary.exp2(count - 2 * third) * elementary.exp2(third) * elementary.exp2(third)


@choice(EVERY_FORM, accepts=dtypes.STANDARD + dtypes.COMPLEX)
def ldexp(input: Tensor, other: Tensor) -> Call:
    """`input * 2**other`."""
    require_tensor("ldexp", "other", other)
    return (_times_power if other.dtype in dtypes.DIFFERENTIABLE or input.is_complex() else _doubled).on(input, other)


class Frexp(NamedTuple):
    """The result of `frexp`."""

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
