"""The nodes that have no Python operator, and small formulas that many ops share."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from evenflow.core import dtypes
from evenflow.formula.expr import Expr, Fault, Term, guarded, unified, where

F = TypeVar("F", bound=Callable[..., Expr])


def also_complex(function: F) -> F:
    """Extend a real function: a complex argument goes to its namesake in `complex_functions`, loaded on first use."""

    @functools.wraps(function)
    def either(x: Expr, *others: Expr) -> Any:
        if not x.dtype.is_complex:
            return function(x, *others)
        return getattr(importlib.import_module("evenflow.formula.complex_functions"), function.__name__)(x, *others)

    return cast(F, either)


@also_complex
def sqrt(x: Expr) -> Expr:
    return Expr("sqrt", x.dtype, x)


def floor(x: Expr) -> Expr:
    return Expr("floor", x.dtype, x)


def ceil(x: Expr) -> Expr:
    return Expr("ceil", x.dtype, x)


def trunc(x: Expr) -> Expr:
    return Expr("trunc", x.dtype, x)


def round_even(x: Expr) -> Expr:
    return Expr("round_even", x.dtype, x)


def copysign(magnitude: Term, sign: Term) -> Expr:
    operands = unified(magnitude, sign)
    return Expr("copysign", operands[0].dtype, *operands)


def multiply_add(a: Term, b: Term, c: Term) -> Expr:
    """`a * b + c`, rounded once where the hardware can and twice elsewhere."""
    x, y, z = unified(a, b, c)
    return Expr("multiply_add", x.dtype, x, y, z) if x.dtype.is_floating_point else x * y + z


def libm(name: str, *arguments: Term) -> Expr:
    """A function of C's math library, by its name for doubles. It runs one element at a time."""
    operands = unified(*arguments)
    return Expr("libm", operands[0].dtype, *operands, detail=name)


def stored_dtype(x: Expr) -> dtypes.DType:
    """The half that `x` was widened from, or else its own dtype."""
    return x.operands[0].dtype if x.opcode == "convert" and x.operands[0].dtype in dtypes.HALVES else x.dtype


def is_nan(x: Expr) -> Expr:
    return x != x


def maximum(a: Term, b: Term) -> Expr:
    """The larger, or NaN if either is."""
    x, y = unified(a, b)
    return where((x < y) | is_nan(y), y, x)


def minimum(a: Term, b: Term) -> Expr:
    """The smaller, or NaN if either is."""
    x, y = unified(a, b)
    return where((y < x) | is_nan(y), y, x)


def repeat(
    state: Sequence[Expr], proceed: Callable[..., Expr], step: Callable[..., Sequence[Expr]]
) -> tuple[Expr, ...]:
    """`while proceed(*state): state = step(*state)`, for each element. The loop's body cannot hold a guard.

    A vector runs until its slowest element is done, so a loop that seldom starts is also a cheap rare branch.
    """
    carried = [Expr("carried", value.dtype) for value in state]
    loop = Expr("loop", dtypes.bool_, proceed(*carried), *carried, *state, *step(*carried))
    return tuple(Expr("loop_result", value.dtype, loop, detail=index) for index, value in enumerate(state))


def bounded_index(index: Expr, size: Expr, *, wrap: bool, reports: bool = True) -> Expr:
    """`index` if it lies in [0, size), else 0 and a fault. With `wrap`, negative indices count from the end."""
    index = index.to(dtypes.int64)
    if wrap:
        index = where(index < 0, index + size, index)
    outside = (index < 0) | (index >= size)
    harmless = where(outside, 0, index)
    return guarded(harmless, outside, Fault.INDEX_OUT_OF_RANGE) if reports else harmless


def displaced(operand: Expr, offset: Expr) -> Expr:
    """The element `offset` places past the one that `operand` reads. Build the offset from `bounded_index`."""
    if operand.opcode == "convert":
        return displaced(operand.operands[0], offset).to(operand.dtype)
    return Expr("displaced", operand.dtype, offset, detail=operand.detail)
