"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from evenflow.core.meta import Meta
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import private_copy
from evenflow.operators.linalg.factorizations import results
from evenflow.operators.linalg.factorizations.matrices import (
    batch_meta,
    compute,
    diagonal_of,
    identity,
    iterated,
    matrices_meta,
    matrix_op,
    require_square,
)
from evenflow.operators.linalg.factorizations.solving import solve_ex
from evenflow.runtime.interface import Array


def gaps(values: Tensor) -> Tensor:
    """The matrix of `values[j] - values[i]`, with ones on its diagonal so that it can divide."""
    return values.unsqueeze(-2) - values.unsqueeze(-1) + identity(values, values.shape[-1])


def require_free_phase(op: str, turns: Tensor) -> None:
    """Complex vectors are fixed only up to a phase, so a loss that changes when they turn has no gradient."""
    if turns.is_complex() and not turns.is_meta and (turns.detach().imag.abs() > 1e-2).any():
        raise RuntimeError(f"{op}: the loss depends on the phase of the complex vectors, which is arbitrary")


def _hermitian_gradient(grads: Sequence[Tensor | None], result: Tensor, second_result: Tensor) -> Tensor:
    for_values, for_V = grads
    V = second_result
    if for_V is None:
        assert for_values is not None
        return V * for_values.unsqueeze(-2) @ V.mH
    # Vᴴ dA V has the changes of the values on its diagonal, and elsewhere Vᴴ dV times the gaps between them.
    inner = V.mH @ for_V
    require_free_phase("eigh", diagonal_of(inner))
    inner = (inner - inner.mH) / (2 * gaps(result))
    return V @ with_diagonal(inner, for_values) @ V.mH


def with_diagonal(matrices: Tensor, values: Tensor | None) -> Tensor:
    """The matrices with their diagonals replaced by `values`, or by zeros."""
    rest = matrices.triu(1) + matrices.tril(-1)
    return rest if values is None else rest + values.diag_embed()


def _on_triangle(op: str, function: Callable[..., Sequence[Array]], UPLO: str) -> Callable[[Array], Sequence[Array]]:
    """`function` for the triangle that `UPLO` names. What lies in the other, even NaN, is ignored."""
    triangle = np.tril if UPLO == "L" else np.triu
    return lambda a: iterated(op, lambda a: function(a, UPLO))(triangle(a))


def _values_meta(A: Tensor) -> Meta:
    return batch_meta(A, A.shape[-1], dtype=A.dtype.to_real())


@differentiable(A=_hermitian_gradient)
def _linalg_eigh(A: Tensor, UPLO: str) -> tuple[Tensor, ...]:
    return compute("eigh", _on_triangle("eigh", np.linalg.eigh, UPLO), [A], _values_meta(A), matrices_meta(A))


@differentiable(A=lambda grad, A, UPLO: _hermitian_gradient([grad, None], *_linalg_eigh(A, UPLO)))
def _linalg_eigvalsh(A: Tensor, UPLO: str) -> Tensor:
    values = _on_triangle("eigvalsh", lambda a, UPLO: [np.linalg.eigvalsh(a, UPLO)], UPLO)
    return compute("eigvalsh", values, [A], _values_meta(A))[0]


def _triangle_name(op: str, input: Tensor, UPLO: str) -> str:
    require_square(op, input)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{op}: got UPLO={UPLO!r}; it takes 'L' or 'U'")
    return UPLO.upper()


@matrix_op()
def eigh(input: Tensor, UPLO: str = "L") -> results.linalg_eig:
    """The eigenvalues of each Hermitian matrix in ascending order, and its eigenvectors. It reads one triangle."""
    return results.linalg_eigh(*_linalg_eigh(input, _triangle_name("eigh", input, UPLO)))


@matrix_op()
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of each Hermitian matrix in ascending order. It reads one triangle."""
    return _linalg_eigvalsh(private_copy(input), _triangle_name("eigvalsh", input, UPLO))


def _general_gradient(grads: Sequence[Tensor | None], result: Tensor, second_result: Tensor) -> Tensor:
    for_values, for_V = grads
    V = second_result
    if for_V is None:
        assert for_values is not None
        return solve_ex(V.mH, for_values.unsqueeze(-1) * V.mH).result
    inner = V.mH @ for_V
    require_free_phase("eig", diagonal_of(inner))
    # The vectors keep norm 1, so the part of the gradient that would stretch them is taken out.
    inner = inner - V.mH @ (V * diagonal_of(inner).real.unsqueeze(-2))
    return solve_ex(V.mH, with_diagonal(inner / gaps(result).conj(), for_values) @ V.mH).result


def _finite(op: str, a: Array) -> Array:
    if not np.isfinite(a).all():
        raise RuntimeError(f"{op}: the matrix holds NaN or an infinity; it takes finite values")
    return a


@differentiable(A=_general_gradient)
def _linalg_eig(A: Tensor) -> tuple[Tensor, ...]:
    dtype = A.dtype.to_complex()
    values, vectors = batch_meta(A, A.shape[-1], dtype=dtype), matrices_meta(A, dtype=dtype)
    return compute("eig", lambda a: np.linalg.eig(_finite("eig", a)), [A], values, vectors)


@matrix_op()
def eig(input: Tensor) -> results.linalg_eig:
    """The complex eigenvalues of each square matrix, in no particular order, and its eigenvectors of norm 1."""
    require_square("eig", input)
    return results.linalg_eig(*_linalg_eig(input))


@matrix_op()
def eigvals(input: Tensor) -> Tensor:
    """The complex eigenvalues of each square matrix, in no particular order."""
    require_square("eigvals", input)
    if input.requires_grad:  # the gradient needs the vectors, in the same order
        return _linalg_eig(input)[0]
    values = batch_meta(input, input.shape[-1], dtype=input.dtype.to_complex())
    return compute("eigvals", lambda a: [np.linalg.eigvals(_finite("eigvals", a))], [input], values)[0]
