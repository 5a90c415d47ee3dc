"""The pseudoinverse, and least-squares solutions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evenflow.core import dtypes
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import both_given, require_same_dtype
from evenflow.operators.linalg.errors import LinAlgError
from evenflow.operators.linalg.factorizations import results
from evenflow.operators.linalg.factorizations.eigen import eigh
from evenflow.operators.linalg.factorizations.elimination import adjoint, diagonal, substituted
from evenflow.operators.linalg.factorizations.matrices import (
    batch_meta,
    compute,
    iterated,
    matrices_meta,
    matrix_op,
    require_matrices,
    solution_shape,
)
from evenflow.operators.linalg.factorizations.svd import Tolerance, are_significant, default_rtol, linalg_svd, svdvals
from evenflow.runtime.interface import Array


def _pseudoinverse_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """Golub and Pereyra's derivative at constant rank. No product is larger than `A`."""
    if A.shape[-2] < A.shape[-1]:
        return _pseudoinverse_gradient(grad.mH, A.mH, result.mH).mH
    of_columns, of_rows = grad.mH @ (result @ result.mH), result @ grad.mH
    return of_columns - A @ (result @ of_columns) + result.mH @ (of_rows - of_rows @ (result @ A) - of_rows.mH)


@differentiable(A=_pseudoinverse_gradient)
def _linalg_pinv(A: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool) -> Tensor:
    if hermitian:
        values, U = eigh(A)
        V = U
    else:
        U, values, Vh = linalg_svd(A, full_matrices=False)
        V = Vh.mH
    return V * values.reciprocal().where(are_significant(A, values.abs(), atol, rtol), 0).unsqueeze(-2) @ U.mH


@matrix_op()
def pinv(
    input: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The Moore-Penrose pseudoinverse, at the rank that `matrix_rank` finds. `rcond` is the older name of `rtol`."""
    require_matrices("pinv", input)
    if rcond is not None and (atol is not None or rtol is not None):
        raise both_given("pinv", "`rcond`", "`atol` or `rtol`")
    return _linalg_pinv(input, atol, rtol if rcond is None else rcond, hermitian)


@matrix_op(BOTH)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a far smaller default tolerance."""
    return pinv(input, rcond)


def _at_full_rank(a: Array, b: Array) -> Array:
    is_tall = a.shape[-2] >= a.shape[-1]
    q, r = np.linalg.qr(a if is_tall else adjoint(a))
    if not diagonal(r).all():
        raise LinAlgError("lstsq: driver 'gels' takes matrices of full rank; use 'gelsd' for this one")
    return substituted(r, adjoint(q) @ b, upper=True) if is_tall else q @ substituted(adjoint(r), b, upper=False)


def _at_any_rank(a: Array, b: Array, rcond: float) -> list[Array]:
    """The solution of least norm, and the rank."""
    u, values, vh = iterated("lstsq", lambda a: np.linalg.svd(a, full_matrices=False))(a)
    is_kept = values > rcond * values[..., :1]
    return [adjoint(vh) @ (np.where(is_kept, 1 / values, 0)[..., None] * (adjoint(u) @ b)), is_kept.sum(-1)]


def _solution_gradients(
    grad: Tensor, A: Tensor, B: Tensor, rcond: float, needs: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    inverse = pinv(A, rcond)
    return _pseudoinverse_gradient(grad @ B.mH, A, inverse) if needs[0] else None, inverse.mH @ grad


@differentiable({("A", "B"): _solution_gradients})
def _linalg_lstsq(A: Tensor, B: Tensor, rcond: float, driver: str) -> tuple[Tensor, ...]:
    *batch, _, count = shape = solution_shape("lstsq", A, B)
    # LAPACK leaves the solution in a matrix that was tall enough for the right-hand side too.
    padded = matrices_meta(A, (*batch, max(A.shape[-2:]), count))
    solution = padded.restrided(shape, padded.strides)
    if driver == "gels":
        no_rank = A.new_empty(0, dtype=dtypes.int64)
        return *compute("lstsq", lambda a, b: [_at_full_rank(a, b)], [A, B], solution), no_rank
    rank = batch_meta(A, dtype=dtypes.int64)
    return compute("lstsq", lambda a, b: _at_any_rank(a, b, rcond), [A, B], solution, rank)


@matrix_op()
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> results.linalg_lstsq:
    """The `X` of least norm among those that minimise the norm of `input @ X - b`.

    Driver "gels" assumes full rank. "gelsy" finds the rank, and "gelsd" and "gelss" also return the singular values.
    All but "gelsy" return the squared residuals of a tall system of full rank.
    """
    driver = "gelsy" if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: got driver {driver!r}; it takes 'gels', 'gelsy', 'gelsd' or 'gelss'")
    require_matrices("lstsq", input)
    require_same_dtype("lstsq", input._meta, b._meta)
    is_vectors = b.ndim == input.ndim - 1
    B = b.unsqueeze(-1) if is_vectors else b
    rows, columns = input.shape[-2:]
    if B.ndim != input.ndim or B.shape[-2] != rows:
        raise RuntimeError(
            f"lstsq: got shapes {list(input.shape)} and {list(b.shape)}; "
            "it takes [..., m, n], and [..., m] or [..., m, k]"
        )
    rcond = default_rtol(input) if rcond is None else rcond if rcond >= 0 else dtypes.finfo(input.dtype).eps / 2
    X, rank = _linalg_lstsq(input, B, rcond, driver)
    if rows > columns and driver != "gelsy" and (rank.is_meta or (rank == columns).all()):
        residuals = (input @ X - B).abs().square().sum(-2)
    else:
        residuals = X.real[..., :0].flatten().clone()  # empty, but with a history as in PyTorch
    values = svdvals(input.detach()) if driver in ("gelsd", "gelss") else input.real.new_empty(0)
    return results.linalg_lstsq(X.squeeze(-1) if is_vectors else X, residuals, rank, values)
