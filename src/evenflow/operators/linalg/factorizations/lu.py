"""The LU factorization with partial pivoting, and the solver that takes its factors."""

from __future__ import annotations

from evenflow.core import dtypes
from evenflow.core.meta import packed_meta
from evenflow.core.shapes import broadcast
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH, FUNCTION
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.factorizations import elimination, results
from evenflow.operators.linalg.factorizations.matrices import (
    batch_meta,
    by_columns,
    compute,
    identity,
    info_meta,
    matrices_meta,
    matrix_op,
    require_matrices,
    require_success,
    require_system,
)
from evenflow.operators.linalg.factorizations.solving import SINGULAR, substitute
from evenflow.operators.shape.joining import cat
from evenflow.runtime.interface import Array


def _row_order(op: str, LU: Tensor, pivots: Tensor) -> Tensor:
    """For each row of `L @ U`, which row of the factored matrix it is."""
    *batch, rows, columns = LU.shape
    if pivots.dtype is not dtypes.int32 or pivots.shape != (*batch, min(rows, columns)):
        raise RuntimeError(
            f"{op}: got pivots of {pivots._meta} for factors of shape {list(LU.shape)}; "
            f"it takes int32{[*batch, min(rows, columns)]}, as lu_factor returns them"
        )

    def order(swaps: Array) -> list[Array]:
        if ((swaps < 1) | (swaps > rows)).any():
            raise RuntimeError(f"{op}: got pivots from {swaps.min()} to {swaps.max()}; they must be from 1 to {rows}")
        return [elimination.row_order(swaps - 1, rows)]

    return compute(op, order, [pivots], packed_meta(dtypes.int64, (*batch, rows), pivots.device))[0]


def _rows_in_order(input: Tensor, order: Tensor) -> Tensor:
    shape = (*broadcast("lu_solve", input.shape[:-2], order.shape[:-1]), *input.shape[-2:])
    return input.expand(shape).gather(-2, order.unsqueeze(-1).expand(shape))


def _triangles(LU: Tensor) -> tuple[Tensor, Tensor]:
    rows, size = LU.shape[-2], min(LU.shape[-2:])
    return LU[..., :size].tril(-1) + identity(LU, rows, size), LU[..., :size, :].triu()


def _factors_gradient(grad: Tensor, result: Tensor, second_result: Tensor) -> Tensor:
    size = min(result.shape[-2:])
    square = result[..., :size, :size]
    for_L = for_U = grad[..., :size, :size]
    # What lies outside the leading square is a triangular solve: L⁻¹ A to its right, and A U⁻¹ below it.
    if is_wide := result.shape[-1] > size:
        for_rest = substitute(square.mH, grad[..., size:], upper=True, unit=True)
        for_L = for_L - for_rest @ result[..., size:].mH
    else:
        for_rest = substitute(square.mH, grad[..., size:, :], upper=False, left=False)
        for_U = for_U - result[..., size:, :].mH @ for_rest
    # L⁻¹ dA U⁻¹ is L⁻¹ dL below its diagonal, and dU U⁻¹ elsewhere.
    L, U = _triangles(square)
    inner = (L.mH @ for_L).tril(-1) + (for_U @ U.mH).triu()
    for_square = substitute(U.mH, substitute(L.mH, inner, upper=True, unit=True), upper=False, left=False)
    swapped = cat([for_square, for_rest], -1 if is_wide else -2)
    return _rows_in_order(swapped, _row_order("lu_factor", result, second_result).argsort(-1))


@differentiable(A=_factors_gradient)
def _linalg_lu_factor_ex(A: Tensor) -> tuple[Tensor, ...]:
    def factor(a: Array) -> list[Array]:
        factors, swaps = elimination.lu_factored(a)
        return [factors, swaps + 1, elimination.first_zero(elimination.diagonal(factors))]

    pivots = batch_meta(A, min(A.shape[-2:]), dtype=dtypes.int32)
    return compute("lu_factor", factor, [A], matrices_meta(A), pivots, info_meta(A))


@matrix_op()
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> results.linalg_lu_factor_ex:
    """The results of `lu_factor`, and in place of an error the number of the first zero pivot, or 0."""
    require_matrices("lu_factor", A)
    if not pivot and A.numel():
        raise RuntimeError("lu_factor: got pivot=False; it always pivots, as PyTorch does on a CPU")
    factors = results.linalg_lu_factor_ex(*_linalg_lu_factor_ex(A))
    if check_errors:
        require_success("lu_factor", factors.info, SINGULAR, RuntimeError)
    return factors


@matrix_op()
def lu_factor(A: Tensor, *, pivot: bool = True) -> results.linalg_lu_factor:
    """The factors of `lu` in one matrix, and the row swaps, as `lu_solve` and `lu_unpack` take them."""
    return results.linalg_lu_factor(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@matrix_op(FUNCTION)
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> results.linalg_lu:
    """The results of `linalg.lu` from those of `linalg.lu_factor`. What is not unpacked is empty."""
    require_matrices("lu_unpack", LU_data)
    P, L, U = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        P = identity(LU_data, LU_data.shape[-2])[_row_order("lu_unpack", LU_data, LU_pivots)].mT.contiguous()
    if unpack_data:
        L, U = (each.contiguous() for each in _triangles(LU_data))
    return results.linalg_lu(P, L, U)


@matrix_op(name="lu")
def linalg_lu(A: Tensor, *, pivot: bool = True) -> results.linalg_lu:
    """The permutation, unit lower triangle and upper triangle for which `P @ L @ U` is `A`."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2], unpack_pivots=pivot)


@matrix_op(BOTH)
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The results of `linalg.lu_factor_ex`, without `info` unless `get_infos`."""
    factors = lu_factor_ex(A, pivot=pivot)
    return factors if get_infos else factors[:2]


@matrix_op(name="lu_solve")
def linalg_lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """The solution of `A @ X = B`, or if not `left` of `X @ A = B`, from `lu_factor(A)`.

    With `adjoint`, the matrix is `A.mH`.
    """
    require_system("lu_solve", LU, B, left)
    order = _row_order("lu_solve", LU, pivots)
    B = B if left else B.mH
    if left != adjoint:
        X = substitute(LU, substitute(LU, _rows_in_order(B, order), upper=False, unit=True), upper=True)
    else:
        X = substitute(LU.mH, substitute(LU.mH, B, upper=False), upper=True, unit=True)
        X = by_columns(_rows_in_order(X, order.argsort(-1)))
    return X if left else X.mH


@matrix_op(BOTH)
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
    return linalg_lu_solve(LU_data, LU_pivots, input)
