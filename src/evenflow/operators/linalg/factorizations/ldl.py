"""The LDL factorization of symmetric and Hermitian matrices, with Bunch-Kaufman pivoting. It needs SciPy."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.engine.autograd.derivatives import differentiable, undefined
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.host_calls import scipy_module
from evenflow.operators.linalg.factorizations import results
from evenflow.operators.linalg.factorizations.matrices import (
    batch_meta,
    compute,
    info_meta,
    matrices_meta,
    matrix_op,
    require_square,
    require_success,
    require_system,
    solution_meta,
)
from evenflow.operators.linalg.factorizations.solving import SINGULAR
from evenflow.runtime.interface import Array


def _routine(op: str, step: str, input: Tensor, hermitian: bool) -> Any:
    """LAPACK's routine for a step, "trf" to factor or "trs" to solve."""
    prefix = "dsy" if not input.is_complex() else "zhe" if hermitian else "zsy"
    return getattr(scipy_module(op, "linalg.lapack"), prefix + step)


@differentiable(A=undefined("ldl_factor"))
def _linalg_ldl_factor_ex(A: Tensor, hermitian: bool) -> tuple[Tensor, ...]:
    def factor(a: Array) -> list[Array]:
        routine = _routine("ldl_factor", "trf", A, hermitian)
        pivots, info = np.zeros(a.shape[:-1], int), np.zeros(a.shape[:-2], int)
        for index in np.ndindex(info.shape) if a.size else ():
            a[index], pivots[index], info[index] = routine(a[index], lower=True, lwork=64 * a.shape[-1])
        return [np.tril(a), pivots, info]

    pivots = batch_meta(A, A.shape[-1], dtype=dtypes.int32)
    return compute("ldl_factor", factor, [A], matrices_meta(A), pivots, info_meta(A))


@matrix_op()
def ldl_factor_ex(
    input: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> results.linalg_ldl_factor_ex:
    """The results of `ldl_factor`, and in place of an error the number of the first zero pivot, or 0."""
    require_square("ldl_factor", input)
    factors = results.linalg_ldl_factor_ex(*_linalg_ldl_factor_ex(input, hermitian))
    if check_errors:
        require_success("ldl_factor", factors.info, SINGULAR)
    return factors


@matrix_op()
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> results.linalg_ldl_factor:
    """The factors of `L @ D @ L.mT`, or if `hermitian` of `L @ D @ L.mH`, as `ldl_solve` takes them."""
    return results.linalg_ldl_factor(*ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


def _require_pivots(pivots: list[int]) -> None:
    """LAPACK trusts its pivots as indices. Negative ones mark the 2 by 2 blocks of D, so they come in pairs."""
    runs = [len(list(run)) for is_block, run in itertools.groupby(pivots, lambda pivot: pivot < 0) if is_block]
    if any(length % 2 for length in runs) or not all(1 <= abs(pivot) <= len(pivots) for pivot in pivots):
        raise RuntimeError(f"ldl_solve: got pivots {pivots}; it takes those that ldl_factor returns")


@differentiable(LD=undefined("ldl_solve"), B=undefined("ldl_solve"))
def _linalg_ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> Tensor:
    meta = solution_meta("ldl_solve", LD, B)
    batch = meta.shape[:-2]

    def solve(factors: Array, swaps: Array, b: Array) -> list[Array]:
        routine = _routine("ldl_solve", "trs", LD, hermitian)
        for index in np.ndindex(batch) if b.size else ():
            _require_pivots(checked := swaps[index].tolist())
            b[index] = routine(factors[index], checked, b[index], lower=True)[0]
        return [b]

    operands = [LD.expand(*batch, -1, -1), pivots.expand(*batch, -1), B.expand(meta.shape)]
    return compute("ldl_solve", solve, operands, meta)[0]


@matrix_op()
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """The solution of `A @ X = B`, from `ldl_factor(A)`."""
    require_system("ldl_solve", LD, B)
    if pivots.dtype not in dtypes.INTEGERS or pivots.shape != LD.shape[:-1]:
        raise RuntimeError(f"ldl_solve: got pivots of {pivots._meta}; it takes integers of shape {list(LD.shape[:-1])}")
    return _linalg_ldl_solve(LD, pivots.long(), B, hermitian)
