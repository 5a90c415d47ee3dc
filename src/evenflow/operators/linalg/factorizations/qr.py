"""The QR factorization, and products of the Householder reflections that make up its Q."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evenflow.engine.autograd.derivatives import differentiable, undefined
from evenflow.engine.dispatch.registry import BOTH
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.linalg.factorizations import results
from evenflow.operators.linalg.factorizations.matrices import (
    batch_meta,
    by_columns,
    compute,
    diagonal_of,
    identity,
    matrices_meta,
    matrix_op,
    require_matrices,
)
from evenflow.operators.linalg.factorizations.solving import substitute
from evenflow.operators.shape.joining import cat
from evenflow.runtime.interface import Array


def _factors_gradient(grads: Sequence[Tensor | None], result: Tensor, second_result: Tensor, mode: str) -> Tensor:
    Q, R = result, second_result
    size, columns = R.shape[-2:]
    if mode == "r" or size > columns:
        raise RuntimeError(f"qr: with mode={mode!r} it has no derivative for this shape; use mode='reduced'")
    for_Q, for_R = (
        each.new_zeros(each.shape) if grad is None else grad for grad, each in zip(grads, (Q, R), strict=True)
    )
    # In a wide matrix, the columns past the leading square only add Qᴴ A to R.
    for_rest = Q @ for_R[..., size:]
    inner = for_R[..., :size] @ R[..., :size].mH
    if columns > size:
        for_Q = for_Q + Q @ R[..., size:] @ for_R[..., size:].mH
    # Qᴴ dQ is skew-Hermitian and dR R⁻¹ is an upper triangle with a real diagonal, which splits Qᴴ dA R⁻¹ between them.
    inner = (inner - Q.mH @ for_Q).triu()
    inner = inner + inner.mH - diagonal_of(inner).real.diag_embed()
    return cat([substitute(R[..., :size].mH, for_Q + Q @ inner, upper=False, left=False), for_rest], -1)


@differentiable(A=_factors_gradient)
def _linalg_qr(A: Tensor, mode: str) -> tuple[Tensor, ...]:
    *batch, rows, columns = A.shape
    size = rows if mode == "complete" else min(rows, columns)
    Q, R = matrices_meta(A, (*batch, rows, size)), matrices_meta(A, (*batch, size, columns))
    if mode == "r":
        return A.new_empty(0), *compute("qr", lambda a: [np.linalg.qr(a, "r")], [A], R)
    return compute("qr", lambda a: np.linalg.qr(a, "complete" if mode == "complete" else "reduced"), [A], Q, R)


@matrix_op(name="qr")
def linalg_qr(A: Tensor, mode: str = "reduced") -> results.linalg_qr:
    """Orthonormal columns `Q` and an upper triangle `R` whose product is `A`.

    `Q` is square with mode "complete", and empty with mode "r".
    """
    require_matrices("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: got mode {mode!r}; it takes 'reduced', 'complete' or 'r'")
    return results.linalg_qr(*_linalg_qr(A, mode))


@matrix_op(BOTH)
def qr(input: Tensor, some: bool = True) -> results.linalg_qr:
    """`linalg.qr`, reduced if `some` and else complete."""
    return linalg_qr(input, "reduced" if some else "complete")


@differentiable(A=undefined("geqrf"))
def _geqrf(A: Tensor) -> tuple[Tensor, ...]:
    def factor(a: Array) -> list[Array]:
        transposed, scales = np.linalg.qr(a, "raw")
        return [transposed.mT, scales]

    return compute("geqrf", factor, [A], matrices_meta(A), batch_meta(A, min(A.shape[-2:])))


@matrix_op(BOTH)
def geqrf(input: Tensor) -> results.geqrf:
    """The QR factorization with Q left as Householder reflections, which `orgqr` and `ormqr` take."""
    require_matrices("geqrf", input)
    return results.geqrf(*_geqrf(input))


def _require_reflections(op: str, input: Tensor, tau: Tensor) -> None:
    require_matrices(op, input)
    require_same_dtype(op, input._meta, tau._meta)
    if tau.ndim != input.ndim - 1 or tau.shape[:-1] != input.shape[:-2] or tau.shape[-1] > min(input.shape[-2:]):
        raise RuntimeError(
            f"{op}: got shapes {list(input.shape)} and {list(tau.shape)}; "
            "it takes reflections of [..., m, n] and scales of [..., k], with k at most m and n"
        )


def _reflected(input: Tensor, tau: Tensor, other: Tensor, adjoint: bool) -> Tensor:
    """`Q @ other` or `Q.mH @ other`. All reflections are applied at once, in the compact WY form Q = I - V T Vᴴ."""
    count = tau.shape[-1]
    V = input[..., :count].tril(-1) + identity(input, input.shape[-2], count)
    T = substitute(tau.unsqueeze(-1) * (V.mH @ V), tau.diag_embed(), upper=True, unit=True)
    return other - V @ ((T.mH if adjoint else T) @ (V.mH @ other))


@matrix_op()
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of the product of the Householder reflections that `geqrf` returns."""
    _require_reflections("householder_product", input, tau)
    rows, columns = input.shape[-2:]
    if rows < columns:
        raise RuntimeError(f"householder_product: got shape {list(input.shape)}; it takes no more columns than rows")
    return by_columns(_reflected(input, tau, identity(input, rows, columns), adjoint=False))


@matrix_op(BOTH)
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return householder_product(input, input2)


@matrix_op(BOTH)
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`Q @ input3`, or if not `left` `input3 @ Q`, for the `Q` whose reflections `geqrf` returned.

    With `transpose`, the factor is `Q.mH`.
    """
    _require_reflections("ormqr", input, input2)
    require_matrices("ormqr", input3)
    require_same_dtype("ormqr", input._meta, input3._meta)
    other = input3 if left else input3.mH
    if other.shape[:-1] != input.shape[:-1] or input2.shape[-1] != min(input.shape[-2:]):
        shapes = [list(each.shape) for each in (input, input2, input3)]
        wanted = "[..., m, p]" if left else "[..., p, m]"
        raise RuntimeError(f"ormqr: got shapes {shapes}; it takes [..., m, n], [..., min(m, n)] and {wanted}")
    product = _reflected(input, input2, other, adjoint=transpose == left)
    return by_columns(product if left else product.mH)
