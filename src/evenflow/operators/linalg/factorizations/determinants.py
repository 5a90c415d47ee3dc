"""Determinants and their logarithms."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.factorizations import elimination, results
from evenflow.operators.linalg.factorizations.matrices import (
    batch_meta,
    compute,
    matrices_meta,
    matrix_op,
    require_square,
    where_finite,
)
from evenflow.operators.linalg.factorizations.solving import inv_ex
from evenflow.runtime.interface import Array


def _adjugate_by_svd(a: Array) -> list[Array]:
    u, values, vh = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None]).prod(-2)
    return [np.linalg.det(u @ vh)[..., None, None] * elimination.adjoint(u * others[..., None, :] @ vh)]


def _adjugate_of(a: Array) -> list[Array]:
    inverse, info = elimination.solved(a, np.eye(a.shape[-1]))
    adjugate = elimination.determinant(a)[..., None, None] * inverse
    if (is_singular := info != 0).any():
        (adjugate[is_singular],) = where_finite(_adjugate_by_svd, a[is_singular])
    return [adjugate]


def _adjugate_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    inverse = inv_ex(A).inverse.mH
    return (grad * result.conj()).sum((-2, -1), keepdim=True) * inverse - result.mH @ grad @ inverse


@differentiable(A=_adjugate_gradient)
def _adjugate(A: Tensor) -> Tensor:
    """`det(A) * inv(A)`, which a singular matrix has too."""
    return compute("det", _adjugate_of, [A], matrices_meta(A))[0]


@differentiable(A=lambda grad, A: grad[..., None, None] * _adjugate(A).mH)
def _linalg_det(A: Tensor) -> Tensor:
    return compute("det", lambda a: [elimination.determinant(a)], [A], batch_meta(A))[0]


@matrix_op(name="det")
def linalg_det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    require_square("det", A)
    return _linalg_det(A)


@matrix_op(BOTH)
def det(input: Tensor) -> Tensor:
    """`linalg.det`."""
    return linalg_det(input)


def _slogdet_gradient(grads: Sequence[Tensor | None], A: Tensor, result: Tensor) -> Tensor:
    for_sign, for_log = grads
    scale = result.new_zeros(result.shape) if for_log is None else for_log
    if for_sign is not None and A.is_complex():
        # The sign can only turn, so only the part of its gradient along the unit circle counts.
        turn = for_sign * result.conj()
        scale = scale + (turn - turn.conj()) / 2
    return scale[..., None, None] * inv_ex(A).inverse.mH


@differentiable(A=_slogdet_gradient)
def _linalg_slogdet(A: Tensor) -> tuple[Tensor, ...]:
    def factor(a: Array) -> list[Array]:
        sign, logarithm = np.linalg.slogdet(a)
        return [np.where(np.isnan(logarithm), 0, sign), logarithm]

    return compute("slogdet", factor, [A], batch_meta(A), batch_meta(A, dtype=A.dtype.to_real()))


@matrix_op(name="slogdet")
def linalg_slogdet(A: Tensor) -> results.linalg_slogdet:
    """The sign of each determinant, and the logarithm of its magnitude."""
    require_square("slogdet", A)
    return results.linalg_slogdet(*_linalg_slogdet(A))


@matrix_op(BOTH)
def slogdet(input: Tensor) -> results.linalg_slogdet:
    """`linalg.slogdet`."""
    return linalg_slogdet(input)


@matrix_op(BOTH)
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN where a real one is negative."""
    sign, logarithm = linalg_slogdet(input)
    return sign.log() + logarithm if input.is_complex() else logarithm.where(sign != -1, math.nan)
