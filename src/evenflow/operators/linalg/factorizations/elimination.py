"""Gaussian elimination on batches of arrays: what NumPy does not expose of LAPACK, and its answers on failure.

Each algorithm halves its matrix recursively, so nearly all of its work is in matrix products.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

import numpy as np

from evenflow.runtime.interface import Array

_BLOCK = 64  # the largest triangle that is left to LAPACK's general solver


def adjoint(a: Array) -> Array:
    return a.conj().mT


def diagonal(a: Array) -> Array:
    return a.diagonal(0, -2, -1)


def first_zero(pivots: Array) -> Array:
    """The position of the first 0 in each row, counted from 1, or 0 if it has none. LAPACK calls this `info`."""
    leading = np.logical_and.accumulate(pivots != 0, -1).sum(-1)
    return np.where(leading < pivots.shape[-1], leading + 1, 0)


def _solved_together(solver: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """`solver(a, b)`. One matrix with a batch of right-hand sides is solved once, with all their columns."""
    if math.prod(a.shape[:-2]) != 1 or b.ndim == 2 or not b.size:
        return solver(a, b)
    columns = np.moveaxis(b, -2, 0)
    solution = solver(a.reshape(a.shape[-2:]), columns.reshape(len(columns), -1))
    return np.moveaxis(solution.reshape(columns.shape), 0, -2)


def _back_substituted(a: Array, b: Array) -> Array:
    size = a.shape[-1]
    if size == 1:
        return b / a
    # The general solver swaps no rows of an upper triangle. But it stops at a zero pivot, and it multiplies by the
    # zeros below the diagonal, which would spread a NaN to unknowns that do not depend on it.
    if size <= _BLOCK and diagonal(a).all():
        with contextlib.suppress(np.linalg.LinAlgError):
            if np.isfinite(solution := np.linalg.solve(np.triu(a), b)).all():
                return solution
    half = size // 2
    last = _back_substituted(a[..., half:, half:], b[..., half:, :])
    first = _back_substituted(a[..., :half, :half], b[..., :half, :] - a[..., :half, half:] @ last)
    return np.concatenate([first, last], -2)


def substituted(a: Array, b: Array, *, upper: bool, unit: bool = False) -> Array:
    """The solution of `a @ x = b`, which reads one triangle of `a`. With `unit`, the diagonal counts as ones."""
    if unit:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if upper:
        return _solved_together(_back_substituted, a, b)
    # Reversing the equations and the unknowns turns a lower triangle into an upper one.
    return _solved_together(_back_substituted, a[..., ::-1, ::-1].copy(), b[..., ::-1, :].copy())[..., ::-1, :]


def _update(a: Array, start: int, middle: int, stop: int) -> None:
    """Apply the elimination of columns `start:middle` to columns `middle:stop`."""
    done, pending = slice(start, middle), slice(middle, stop)
    if middle - start > 1:
        a[:, done, pending] = substituted(a[:, done, done], a[:, done, pending], upper=False, unit=True)
    a[:, middle:, pending] -= a[:, middle:, done] @ a[:, done, pending]


def _eliminate(a: Array, swaps: Array, start: int, stop: int) -> None:
    if stop - start > 1:
        middle = (start + stop) // 2
        _eliminate(a, swaps, start, middle)
        _update(a, start, middle, stop)
        _eliminate(a, swaps, middle, stop)
        return
    column, each = a[:, start:, start], np.arange(len(a))
    # LAPACK compares complex pivots by this sum, not by magnitude.
    sizes = abs(column.real) + abs(column.imag) if np.iscomplexobj(a) else abs(column)
    swaps[:, start] = rows = start + sizes.argmax(-1)
    a[each, rows], a[:, start] = a[:, start].copy(), a[each, rows]
    np.divide(column[:, 1:], column[:, :1], out=column[:, 1:], where=column[:, :1] != 0)


def lu_factored(a: Array) -> tuple[Array, Array]:
    """L and U in one array, and the row, counted from 0, that each row was swapped with. It may overwrite `a`."""
    *batch, rows, columns = a.shape
    size = min(rows, columns)
    factors = a.reshape(math.prod(batch), rows, columns)
    swaps = np.zeros((len(factors), size), int)
    if a.size:
        _eliminate(factors, swaps, 0, size)
        if columns > size:
            _update(factors, 0, size, columns)
    return factors.reshape(a.shape), swaps.reshape(*batch, size)


def row_order(swaps: Array, rows: int) -> Array:
    """For each row, where it was before the swaps."""
    flat = swaps.reshape(math.prod(swaps.shape[:-1]), swaps.shape[-1])
    order, each = np.tile(np.arange(rows), (len(flat), 1)), np.arange(len(flat))
    for row, others in enumerate(flat.T):
        order[each, others], order[:, row] = order[:, row].copy(), order[each, others]
    return order.reshape(*swaps.shape[:-1], rows)


def solved(a: Array, b: Array) -> tuple[Array, Array]:
    """The solution of `a @ x = b`, and the `first_zero` pivot. A singular matrix gives infinities and NaN."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return _solved_together(np.linalg.solve, a, b), np.zeros(a.shape[:-2], int)
    factors, swaps = lu_factored(a.copy())
    b, order = np.broadcast_arrays(b, row_order(swaps, a.shape[-1])[..., None])
    halfway = substituted(factors, np.take_along_axis(b, order, -2), upper=False, unit=True)
    return substituted(factors, halfway, upper=True), first_zero(diagonal(factors))


def determinant(a: Array) -> Array:
    """The product of the pivots. NumPy's `det` goes through logarithms, which makes that of diag(2, 4) inexact."""
    factors, swaps = lu_factored(a.copy())
    product: Array = np.where(swaps == np.arange(a.shape[-1]), diagonal(factors), -diagonal(factors)).prod(-1)
    return product


def _overwrite_with_cholesky(a: Array) -> bool:
    """Whether every matrix is positive definite. If not, `a` is unchanged."""
    with contextlib.suppress(np.linalg.LinAlgError):
        if not np.isnan(diagonal(factor := np.linalg.cholesky(a))).any():
            a[...] = factor
            return True
    return False


def _partial_cholesky(a: Array) -> int:
    """Factor one matrix in place, as far as it is positive definite. The order of the minor that is not, or 0."""
    if _overwrite_with_cholesky(a):
        return 0
    if (half := len(a) // 2) == 0:
        return 1
    if info := _partial_cholesky(a[:half, :half]):
        return info
    a[half:, :half] = adjoint(substituted(a[:half, :half], adjoint(a[half:, :half]), upper=False))
    a[half:, half:] -= a[half:, :half] @ adjoint(a[half:, :half])
    info = _partial_cholesky(a[half:, half:])
    return info and half + info


def cholesky_factored(a: Array) -> tuple[Array, Array]:
    """The lower Cholesky factor, and the order of the first leading minor that has none, or 0. It overwrites `a`."""
    info = np.zeros(a.shape[:-2], int)
    if _overwrite_with_cholesky(a):
        return a, info
    for index in np.ndindex(info.shape):
        info[index] = _partial_cholesky(a[index])
    return np.tril(a), info
