"""Comparisons. They have no derivative, and never enter the graph."""

from __future__ import annotations

import functools

from evenflow.core.dtypes import ALL, REAL
from evenflow.core.promotion import Promotion
from evenflow.engine.dispatch.pointwise_forms import pointwise
from evenflow.formula.expr import Expr

_comparison = functools.partial(pointwise, promote=Promotion.COMPARISON, accepts=REAL, scalars=["other"])


@_comparison(operator="eq", accepts=ALL)
def eq(input: Expr, other: Expr) -> Expr:
    """`input == other`."""
    return input == other


@_comparison(operator="ne", accepts=ALL, aliases=["not_equal"])
def ne(input: Expr, other: Expr) -> Expr:
    """`input != other`."""
    return input != other


@_comparison(operator="lt", aliases=["less"])
def lt(input: Expr, other: Expr) -> Expr:
    """`input < other`."""
    return input < other


@_comparison(operator="le", aliases=["less_equal"])
def le(input: Expr, other: Expr) -> Expr:
    """`input <= other`."""
    return input <= other


@_comparison(operator="gt", aliases=["greater"])
def gt(input: Expr, other: Expr) -> Expr:
    """`input > other`."""
    return input > other


@_comparison(operator="ge", aliases=["greater_equal"])
def ge(input: Expr, other: Expr) -> Expr:
    """`input >= other`."""
    return input >= other
