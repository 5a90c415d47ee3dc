"""`real`, `conj` and `angle` for real tensors."""

from __future__ import annotations

import math

from evenflow.engine.autograd.derivatives import flat
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, PROPERTY, op
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.primitives import is_nan
from evenflow.operators.pointwise.shorthands import floating


@op(FUNCTION | PROPERTY)
def real(input: Tensor) -> Tensor:
    """The tensor itself."""
    return input


@op(BOTH, aliases=["is_neg"])
def is_conj(input: Tensor) -> bool:
    """False: no tensor has a conjugation or a sign change pending."""
    return False


@op(BOTH, aliases=["conj_physical", "conj_physical_", "resolve_conj", "resolve_neg"])
def conj(input: Tensor) -> Tensor:
    """The tensor itself: a real number is its own conjugate."""
    return input


@floating(BOTH, derivative=flat)
def angle(input: Expr) -> Expr:
    """Pi for a negative number, NaN for NaN, and otherwise 0."""
    return where(is_nan(input), input, where(input < 0, constant(math.pi, input.dtype), 0))
