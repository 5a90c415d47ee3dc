"""The singular value decomposition, and what its values tell: rank and condition."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import GPU_TYPES
from evenflow.core.meta import Meta
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import both_given, private_copy
from evenflow.operators.creation.from_data import as_tensor
from evenflow.operators.linalg.factorizations import results
from evenflow.operators.linalg.factorizations.eigen import eigvalsh, gaps, require_free_phase, with_diagonal
from evenflow.operators.linalg.factorizations.matrices import (
    batch_meta,
    compute,
    diagonal_of,
    iterated,
    matrices_meta,
    matrix_op,
    require_matrices,
    require_square,
)
from evenflow.operators.linalg.factorizations.solving import inv_ex
from evenflow.operators.linalg.norms import matrix_norm

Tolerance = float | Tensor | None


def _factors_gradient(
    grads: Sequence[Tensor | None], result: Tensor, second_result: Tensor, third_result: Tensor
) -> Tensor:
    # Vectors past the number of values are any basis of a null space, so they have no derivative.
    size = second_result.shape[-1]
    U, S, Vh = result[..., :size], second_result, third_result[..., :size, :]
    for_U, for_S, for_Vh = grads
    if for_U is None and for_Vh is None:
        assert for_S is not None
        return U * for_S.unsqueeze(-2) @ Vh
    for_U = None if for_U is None else for_U[..., :size]
    for_Vh = None if for_Vh is None else for_Vh[..., :size, :]
    nothing = U.new_zeros(*S.shape, size)
    left, right = nothing if for_U is None else U.mH @ for_U, nothing if for_Vh is None else Vh @ for_Vh.mH
    require_free_phase("svd", diagonal_of(left) + diagonal_of(right))
    # Uᴴ dA V = Uᴴ dU S + dS - S Vᴴ dV, in which Uᴴ dU and Vᴴ dV are skew-Hermitian.
    by_row, by_column = S.unsqueeze(-1), S.unsqueeze(-2)
    inner = with_diagonal(((left - left.mH) * by_column + by_row * (right - right.mH)) / gaps(S * S), for_S)
    if U.is_complex() and for_U is not None and for_Vh is not None:
        inner = inner + (diagonal_of(left - left.mH) / (2 * S)).diag_embed()
    # The vectors of the longer side can also move out of the space that they span.
    if for_U is not None and U.shape[-2] > size:
        return (U @ inner + (for_U - U @ left) / by_column) @ Vh
    if for_Vh is not None and Vh.shape[-1] > size:
        return U @ (inner @ Vh + (for_Vh - right.mH @ Vh) / by_row)
    return U @ inner @ Vh


def _values_meta(A: Tensor) -> Meta:
    return batch_meta(A, min(A.shape[-2:]), dtype=A.dtype.to_real())


@differentiable(A=_factors_gradient)
def _linalg_svd(A: Tensor, full: bool) -> tuple[Tensor, ...]:
    *batch, rows, columns = A.shape
    U = matrices_meta(A, (*batch, rows, rows if full else min(rows, columns)))
    Vh = matrices_meta(A, (*batch, columns if full else min(rows, columns), columns))
    return compute("svd", iterated("svd", lambda a: np.linalg.svd(a, full)), [A], U, _values_meta(A), Vh)


@differentiable(A=lambda grad, A: _factors_gradient([None, grad, None], *_linalg_svd(A, False)))
def _linalg_svdvals(A: Tensor) -> Tensor:
    return compute("svdvals", iterated("svdvals", lambda a: [np.linalg.svdvals(a)]), [A], _values_meta(A))[0]


def _require_driver(op: str, A: Tensor, driver: str | None) -> None:
    require_matrices(op, A)
    if driver is not None and (A.device.type not in GPU_TYPES or driver not in ("gesvd", "gesvdj", "gesvda")):
        raise RuntimeError(f"{op}: got driver={driver!r} on {A.device}; only a GPU takes 'gesvd', 'gesvdj' or 'gesvda'")


@matrix_op(name="svd")
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> results.linalg_svd:
    """Orthonormal `U` and `Vh`, and descending `S`, for which `U @ diag(S) @ Vh` is `A`.

    `U` and `Vh` are square if `full_matrices`. Every `driver` runs the same algorithm.
    """
    _require_driver("svd", A, driver)
    return results.linalg_svd(*_linalg_svd(A, bool(full_matrices)))


@matrix_op()
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values of each matrix, in descending order."""
    _require_driver("svdvals", A, driver)
    return _linalg_svdvals(private_copy(A))


@matrix_op(BOTH)
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> results.svd:
    """`linalg.svd` with `V` in place of `Vh`, reduced if `some`. Without `compute_uv`, `U` and `V` are zeros."""
    if compute_uv:
        U, S, Vh = linalg_svd(input, not some)
        return results.svd(U, S, Vh.mH)
    S = svdvals(input)
    U, Vh = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return results.svd(U, S, Vh.mT)


def default_rtol(input: Tensor) -> float:
    """The share of the largest singular value below which one is taken for rounding error."""
    return dtypes.finfo(input.dtype).eps * max(input.shape[-2:])


def are_significant(input: Tensor, magnitudes: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Which singular values of `input` exceed both `atol`, and `rtol` times the largest."""
    absolute = as_tensor(0 if atol is None else atol, dtype=dtypes.float64, device=input.device)
    if rtol is None:
        rtol = (absolute <= 0).double() * default_rtol(input)
    relative = as_tensor(rtol, dtype=dtypes.float64, device=input.device)
    largest = magnitudes.amax(-1) if magnitudes.shape[-1] else magnitudes.sum(-1)
    return magnitudes > absolute.maximum(relative * largest).unsqueeze(-1)


@matrix_op()
def matrix_rank(
    input: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """How many singular values exceed both `atol`, and `rtol` times the largest. `tol` is the older name of `atol`."""
    if tol is not None:
        if atol is not None or rtol is not None:
            raise both_given("matrix_rank", "`tol`", "`atol` or `rtol`")
        atol, rtol = tol, 0
    magnitudes = eigvalsh(input.detach()).abs() if hermitian else svdvals(input.detach())
    return are_significant(input, magnitudes, atol, rtol).sum(-1)


@matrix_op()
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number of each matrix: its norm of order `p`, by default 2, times that of its inverse."""
    require_matrices("cond", input)
    if p not in (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"cond: got order {p!r}; it takes 'fro', 'nuc', ±1, ±2 or ±inf")
    if not input.numel():
        return input.real.new_zeros(input.shape[:-2])
    if p is None or p in (2, -2):
        values = svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    require_square("cond", input)
    inverse, info = inv_ex(input)
    inverse = inverse.masked_fill((info != 0)[..., None, None], math.inf)
    return (matrix_norm(input, p) * matrix_norm(inverse, p)).nan_to_num(math.inf, math.inf)
