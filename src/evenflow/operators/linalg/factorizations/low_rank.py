"""A few singular values or eigenvalues of a large matrix, found through its products with thin ones."""

from __future__ import annotations

from collections.abc import Callable

from evenflow.core import dtypes
from evenflow.engine.dispatch.publishing import published
from evenflow.engine.dispatch.registry import FUNCTION, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.factorizations.cholesky import linalg_cholesky
from evenflow.operators.linalg.factorizations.eigen import eigh
from evenflow.operators.linalg.factorizations.matrices import (
    identity,
    matrix_op,
    require_matrices,
    require_square,
)
from evenflow.operators.linalg.factorizations.qr import linalg_qr
from evenflow.operators.linalg.factorizations.solving import substitute
from evenflow.operators.linalg.factorizations.svd import linalg_svd
from evenflow.operators.linalg.norms import vector_norm
from evenflow.operators.shape.joining import cat


def _random_columns(like: Tensor, count: int) -> Tensor:
    columns: Tensor = published(FUNCTION, "randn")(like.shape[-1], count, dtype=like.dtype, device=like.device)
    return columns


@matrix_op(FUNCTION)
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` of about the `q` largest singular values of `A - M`.

    This is the randomized subspace iteration of Halko, Martinsson and Tropp (2011), with `niter` rounds.
    """
    require_matrices("svd_lowrank", A)
    M = None if M is None else M.expand(A.shape)
    if A.shape[-2] < A.shape[-1]:
        V, S, U = svd_lowrank(A.mH, q, niter, None if M is None else M.mH)
        return U, S, V

    def times(X: Tensor) -> Tensor:
        return A @ X if M is None else A @ X - M @ X

    def adjoint_times(X: Tensor) -> Tensor:
        return A.mH @ X if M is None else A.mH @ X - M.mH @ X

    basis = linalg_qr(times(_random_columns(A, 6 if q is None else q))).Q
    for _ in range(2 if niter is None else niter):
        basis = linalg_qr(times(linalg_qr(adjoint_times(basis)).Q)).Q
    U, S, Vh = linalg_svd(adjoint_times(basis).mH, full_matrices=False)
    return basis @ U, S, Vh.mH


@matrix_op(FUNCTION)
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the samples in the rows of `A`, less their mean. The columns of `V` are the principal axes."""
    require_matrices("pca_lowrank", A)
    most = min(A.shape[-2:])
    q = min(6, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank: got q={q} and niter={niter}; it takes q from 0 to {most}, and niter >= 0")
    return svd_lowrank(A - A.mean(-2, keepdim=True) if center else A, q, niter)


def _ritz_pairs(A: Tensor, B: Tensor | None, basis: Tensor, count: int, largest: bool) -> tuple[Tensor, Tensor]:
    """The `count` extreme eigenvalues within the span of orthonormal columns, and their vectors' coordinates there."""
    projected = basis.mT @ (A @ basis)
    if B is None:
        values, vectors = eigh(projected)
    else:
        L = linalg_cholesky(basis.mT @ (B @ basis))
        values, vectors = eigh(substitute(L, substitute(L, projected, upper=False).mT, upper=False))
        vectors = substitute(L.mT, vectors, upper=True)
    if largest:
        values, vectors = values.flip(-1), vectors.flip(-1)
    return values[..., :count], vectors[..., :count]


@matrix_op(FUNCTION)
def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
    tracker: Callable[..., None] | None = None,
    ortho_iparams: dict[str, int] | None = None,
    ortho_fparams: dict[str, float] | None = None,
    ortho_bparams: dict[str, bool] | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest, or smallest, eigenvalues of the symmetric problem `A @ x = value * B @ x`, and their vectors.

    This is Knyazev's LOBPCG on `n` vectors, from the guess `X`, with the preconditioner `iK`. It stops at the relative
    residual `tol`, or after `niter` rounds unless that is -1. Both methods keep their basis orthonormal. A problem
    that requires grad is solved in full, since the gradient depends on every eigenvector.
    """
    require_square("lobpcg", A)
    require_dtype("lobpcg", A.dtype, dtypes.FLOATS)
    if tracker or ortho_iparams or ortho_fparams or ortho_bparams:
        raise NotImplementedError("lobpcg: it takes no `tracker` or `ortho_*params`; use `niter` and `tol`")
    k = k if k is not None else 1 if X is None else X.shape[-1]
    n = X.shape[-1] if X is not None else k if n is None else n
    size, largest = A.shape[-1], largest is None or largest
    if not 0 < k <= n <= size // 3 or method not in (None, "ortho", "basic"):
        raise ValueError(
            f"lobpcg: got k={k}, n={n} and method={method!r} for {size} rows; "
            "it takes 0 < k <= n <= rows / 3, and 'ortho' or 'basic'"
        )
    if A.requires_grad or (B is not None and B.requires_grad):
        return _ritz_pairs(A, B, identity(A, size), k, largest)
    tol = dtypes.finfo(A.dtype).eps ** 0.5 if tol is None else tol
    search = (_random_columns(A, n) if X is None else X).expand(*A.shape[:-1], n)
    scale = vector_norm(A @ search, dim=(-2, -1)) / vector_norm(search, dim=(-2, -1))
    rounds_left = 1000 if niter is None else niter
    while True:
        basis = linalg_qr(search).Q
        values, coordinates = _ritz_pairs(A, B, basis, n, largest)
        X = basis @ coordinates
        weighted = (X if B is None else B @ X) * values.unsqueeze(-2)
        residuals = A @ X - weighted
        limits = tol * (scale.unsqueeze(-1) * vector_norm(X, dim=-2) + vector_norm(weighted, dim=-2))
        rounds_left -= 1
        if not rounds_left or A.is_meta or (vector_norm(residuals, dim=-2) <= limits)[..., :k].all():
            return values[..., :k], X[..., :k]
        # The leading columns of the basis span the last X, so the others give the step from there.
        steps = [basis[..., n:] @ coordinates[..., n:, :]] * (basis.shape[-1] > n)
        search = cat([X, residuals if iK is None else iK @ residuals, *steps], -1)
