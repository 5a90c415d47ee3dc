"""Rounding and other step functions."""

from __future__ import annotations

import functools
from collections.abc import Callable

from evenflow.core.dtypes import FLOATS, NUMBERS
from evenflow.engine.autograd.derivatives import flat, undefined
from evenflow.engine.dispatch.pointwise import Call
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import SPECIAL
from evenflow.engine.tensor import Tensor
from evenflow.formula import expr, primitives
from evenflow.formula.expr import Expr
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.pointwise.shorthands import EVERY_FORM

_step = functools.partial(pointwise, EVERY_FORM, accepts=NUMBERS, derivative=flat)


def _whole(rounding: Callable[[Expr], Expr], value: Expr) -> Expr:
    return rounding(value) if value.dtype.is_floating_point else value


@_step()
def floor(input: Expr) -> Expr:
    """The largest whole number that is not above `input`."""
    return _whole(primitives.floor, input)


@_step()
def ceil(input: Expr) -> Expr:
    """The smallest whole number that is not below `input`."""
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


@choice(EVERY_FORM | SPECIAL, accepts=NUMBERS)
def round(input: Tensor, *, decimals: int = 0) -> Call:
    """`input` rounded to `decimals` decimal places. A tie goes to the even neighbour."""
    if not decimals:
        return _round.on(input)
    return (_round_to_fraction if decimals > 0 else _round_to_multiple).on(input, float(f"1e{abs(decimals):d}"))


@pointwise(EVERY_FORM, accepts=FLOATS, derivative=lambda grad: grad)
def frac(input: Expr) -> Expr:
    """The fractional part, `input - trunc(input)`."""
    return input - primitives.trunc(input)


@pointwise(
    requires=functools.partial(require_same_dtype, "heaviside"),
    derivative=dict.fromkeys(["input", "values"], undefined("heaviside")),
)
def heaviside(input: Expr, values: Expr) -> Expr:
    """1 above zero, `values` at zero, and 0 below."""
    return expr.where(input == 0, values, (input > 0).to(input.dtype))
