"""Ops on the bits of integers, and on truth values. None has a derivative."""

from __future__ import annotations

import functools

from evenflow.core.dtypes import ALL, INTEGERS, INTEGRAL, WIDE_UNSIGNED
from evenflow.core.promotion import Promotion
from evenflow.engine.dispatch.pointwise_forms import pointwise
from evenflow.engine.dispatch.registry import METHOD, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.formula import integers
from evenflow.formula.expr import Expr

_bitwise = functools.partial(pointwise, accepts=INTEGRAL, scalars=["input", "other"], needs_tensor=True, checked=False)
_logical = pointwise(promote=Promotion.LOGICAL, accepts=ALL)


@_bitwise(operator="and", accepts=INTEGRAL + WIDE_UNSIGNED)
def bitwise_and(input: Expr, other: Expr) -> Expr:
    """`input & other`."""
    return input & other


@_bitwise(operator="or", accepts=INTEGRAL + WIDE_UNSIGNED)
def bitwise_or(input: Expr, other: Expr) -> Expr:
    """`input | other`."""
    return input | other


@_bitwise(operator="xor", accepts=INTEGRAL + WIDE_UNSIGNED)
def bitwise_xor(input: Expr, other: Expr) -> Expr:
    """`input ^ other`."""
    return input ^ other


@_bitwise(scalars=[])
def bitwise_not(input: Expr) -> Expr:
    """`~input`."""
    return ~input


@op(METHOD)
def __invert__(input: Tensor) -> Tensor:
    require_dtype("~", input._meta.dtype, INTEGRAL, TypeError)
    return bitwise_not.run(input)


@_bitwise(operator="lshift", accepts=INTEGERS)
def bitwise_left_shift(input: Expr, other: Expr) -> Expr:
    """`input << other`. A count that is negative, or at least the dtype's width, gives 0."""
    return integers.shift_left(input, other)


@_bitwise(operator="rshift", accepts=INTEGERS)
def bitwise_right_shift(input: Expr, other: Expr) -> Expr:
    """`input >> other`. A count that is negative, or at least the dtype's width, leaves only the sign."""
    return integers.shift_right(input, other)


@_logical
def logical_and(input: Expr, other: Expr) -> Expr:
    """Whether both are nonzero."""
    return input & other


@_logical
def logical_or(input: Expr, other: Expr) -> Expr:
    """Whether either is nonzero."""
    return input | other


@_logical
def logical_xor(input: Expr, other: Expr) -> Expr:
    """Whether exactly one is nonzero."""
    return input ^ other


@_logical
def logical_not(input: Expr) -> Expr:
    """Whether each element is zero."""
    return ~input
