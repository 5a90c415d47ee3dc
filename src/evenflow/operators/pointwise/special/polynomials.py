"""Orthogonal polynomials of degree `n`, which loses its fraction. A negative degree gives 0. None has a derivative."""

from __future__ import annotations

from collections.abc import Callable

from evenflow.core.dtypes import float64, int64
from evenflow.engine.dispatch.registry import SPECIAL
from evenflow.formula.elementary import cos, sin
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.inverses import acos
from evenflow.formula.primitives import is_nan, repeat
from evenflow.operators.pointwise.shorthands import NO_HALVES, floating

_polynomial = floating(SPECIAL, accepts=NO_HALVES, scalars=["x", "n"], needs_tensor=True)
_MOST_CHEBYSHEV_STEPS = 16


def _recurrence(n: Expr, first: Expr, following: Callable[[Expr, Expr, Expr], Expr]) -> Expr:
    """The polynomial of degree `n`, from 1 and `first`. `following(k, last, before)` is that of degree k + 1."""
    degree = n.to(int64)
    _, value, _ = repeat(
        (constant(1, int64), first, constant(1, first.dtype)),
        lambda k, last, _: (k < degree) & ~is_nan(last),
        lambda k, last, before: (k + 1, following(k.to(last.dtype), last, before), last),
    )
    return where(degree < 0, 0, where(degree == 0, 1, value))


def _chebyshev(x: Expr, n: Expr, first: Expr) -> Expr:
    """The kinds differ only in their polynomial of degree 1, `first`. Between -1 and 1 they have a closed form."""
    degree, wide = n.to(int64), x.to(float64)
    angle, count = acos(wide), degree.to(float64)
    at_end = where((degree & 1) == 0, 1, wide)  # wide ** degree, at -1 and 1
    inside = cos(count * angle) + (first.to(float64) - wide) * sin(count * angle) / sin(angle)
    closed = where(abs(x) == 1, at_end * (1 + (first.to(float64) - wide) * count * wide), inside)
    is_closed = (abs(x) <= 1) & (degree > _MOST_CHEBYSHEV_STEPS)
    stepped = _recurrence(where(is_closed, 0, n), first, lambda k, last, before: 2 * x * last - before)
    return where(is_closed, closed.to(x.dtype), stepped)


@_polynomial
def chebyshev_polynomial_t(x: Expr, n: Expr) -> Expr:
    """The Chebyshev polynomial of the first kind, of degree `n`."""
    return _chebyshev(x, n, x)


@_polynomial
def chebyshev_polynomial_u(x: Expr, n: Expr) -> Expr:
    """The Chebyshev polynomial of the second kind, of degree `n`."""
    return _chebyshev(x, n, 2 * x)


@_polynomial
def chebyshev_polynomial_v(x: Expr, n: Expr) -> Expr:
    """The Chebyshev polynomial of the third kind, of degree `n`."""
    return _chebyshev(x, n, 2 * x - 1)


@_polynomial
def chebyshev_polynomial_w(x: Expr, n: Expr) -> Expr:
    """The Chebyshev polynomial of the fourth kind, of degree `n`."""
    return _chebyshev(x, n, 2 * x + 1)


@_polynomial
def shifted_chebyshev_polynomial_t(x: Expr, n: Expr) -> Expr:
    """`chebyshev_polynomial_t` of `2 * x - 1`."""
    return chebyshev_polynomial_t.formula(2 * x - 1, n)


@_polynomial
def shifted_chebyshev_polynomial_u(x: Expr, n: Expr) -> Expr:
    """`chebyshev_polynomial_u` of `2 * x - 1`."""
    return chebyshev_polynomial_u.formula(2 * x - 1, n)


@_polynomial
def shifted_chebyshev_polynomial_v(x: Expr, n: Expr) -> Expr:
    """`chebyshev_polynomial_v` of `2 * x - 1`."""
    return chebyshev_polynomial_v.formula(2 * x - 1, n)


@_polynomial
def shifted_chebyshev_polynomial_w(x: Expr, n: Expr) -> Expr:
    """`chebyshev_polynomial_w` of `2 * x - 1`."""
    return chebyshev_polynomial_w.formula(2 * x - 1, n)


@_polynomial
def hermite_polynomial_h(x: Expr, n: Expr) -> Expr:
    """The physicists' Hermite polynomial of degree `n`."""
    return _recurrence(n, 2 * x, lambda k, last, before: 2 * x * last - 2 * k * before)


@_polynomial
def hermite_polynomial_he(x: Expr, n: Expr) -> Expr:
    """The probabilists' Hermite polynomial of degree `n`."""
    return _recurrence(n, x, lambda k, last, before: x * last - k * before)


@_polynomial
def laguerre_polynomial_l(x: Expr, n: Expr) -> Expr:
    """The Laguerre polynomial of degree `n`."""
    return _recurrence(n, 1 - x, lambda k, last, before: ((2 * k + (1 - x)) * last - k * before) / (k + 1))


@_polynomial
def legendre_polynomial_p(x: Expr, n: Expr) -> Expr:
    """The Legendre polynomial of degree `n`."""
    return _recurrence(n, x, lambda k, last, before: ((2 * k + 1) * x * last - k * before) / (k + 1))
