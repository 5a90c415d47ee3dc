"""Predicates: whether each value is NaN, infinite and so on, and whether two tensors agree."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.promotion import Promotion
from evenflow.engine.dispatch.pointwise_forms import pointwise
from evenflow.engine.dispatch.registry import BOTH, op
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.formula.primitives import copysign, is_nan
from evenflow.operators.arguments import require_same_dtype

_predicate = pointwise(BOTH, promote=Promotion.COMPARISON, accepts=dtypes.ALL)
_real_predicate = pointwise(BOTH, promote=Promotion.COMPARISON, accepts=dtypes.REAL)


def _as_float(value: Expr) -> Expr:
    return value if value.dtype.is_floating_point else value.to(dtypes.float32)


def _in_either_part(value: Expr, test: Callable[[Expr], Expr]) -> Expr:
    return test(value.real) | test(value.imag) if value.dtype.is_complex else test(_as_float(value))


@_predicate
def isnan(input: Expr) -> Expr:
    """Whether each element is NaN."""
    return is_nan(input)


@_predicate
def isinf(input: Expr) -> Expr:
    """Whether each element is infinite."""
    return _in_either_part(input, lambda part: abs(part) == math.inf)


@_real_predicate
def isposinf(input: Expr) -> Expr:
    """Whether each element is plus infinity."""
    return _as_float(input) == math.inf


@_real_predicate
def isneginf(input: Expr) -> Expr:
    """Whether each element is minus infinity."""
    return _as_float(input) == -math.inf


@_predicate
def isfinite(input: Expr) -> Expr:
    """Whether each element is neither infinite nor NaN."""
    return ~_in_either_part(input, lambda part: ~(abs(part) < math.inf))


@_predicate
def isreal(input: Expr) -> Expr:
    """Whether each element's imaginary part is 0."""
    return input.imag == 0


@_real_predicate
def signbit(input: Expr) -> Expr:
    """Whether each element's sign bit is set. It is set for -0.0."""
    return copysign(1.0, _as_float(input)) < 0


@Map
def _isclose(input: Expr, other: Expr, rtol: Expr, atol: Expr, *, equal_nan: bool, stored: DType) -> Expr:
    def rounded(value: Expr) -> Expr:
        dtype = stored if value.dtype.is_complex else stored.to_real()
        return value.to(dtype).to(dtypes.widened(dtype))

    error = abs(rounded(rounded(input) - rounded(other)))
    allowed = rounded(abs(rounded(rtol * rounded(other))) + rounded(atol))
    close = (input == other) | ((error < math.inf) & (error <= allowed) & (rtol + atol > 0))
    return close | (is_nan(input) & is_nan(other)) if equal_nan else close


@op(BOTH)
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|` at each position. An infinity is close only to itself."""
    require_same_dtype("isclose", input._meta, other._meta)
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: got rtol={rtol} and atol={atol}; neither may be negative")
    stored = Promotion.TO_FLOAT.operand_dtype(input.dtype)
    return _isclose(input, other, float(rtol), float(atol), equal_nan=bool(equal_nan), stored=stored)


@op(BOTH)
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@op(BOTH)
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether both have the same shape and the same values."""
    return input.shape == other.shape and bool((input == other).all())
