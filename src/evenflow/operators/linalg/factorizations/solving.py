"""Square systems of linear equations, and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evenflow.core.shapes import wrap_dims
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.factorizations import elimination, results
from evenflow.operators.linalg.factorizations.matrices import (
    by_columns,
    compute,
    holds_vectors,
    info_meta,
    matrices_meta,
    matrix_op,
    require_square,
    require_success,
    require_system,
    solution_meta,
)
from evenflow.operators.shape.rearranging import packed_copy
from evenflow.runtime.interface import Array

SINGULAR = "singular: pivot {} is zero"


def _substitution_gradients(
    grad: Tensor, A: Tensor, result: Tensor, upper: bool, unit: bool, needs: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    for_B = substitute(A.mH, grad, not upper, unit)
    if not needs[0]:
        return None, for_B
    whole = -for_B @ result.mH
    return whole.triu(int(unit)) if upper else whole.tril(-unit), for_B


@differentiable({("A", "B"): _substitution_gradients})
def _triangular_solve(A: Tensor, B: Tensor, upper: bool, unit: bool) -> Tensor:
    def solve(a: Array, b: Array) -> list[Array]:
        return [elimination.substituted(a, b, upper=upper, unit=unit)]

    return compute("solve_triangular", solve, [A, B], solution_meta("solve_triangular", A, B))[0]


def substitute(A: Tensor, B: Tensor, upper: bool, unit: bool = False, left: bool = True) -> Tensor:
    """`solve_triangular` without its checks."""
    return _triangular_solve(A, B, upper, unit) if left else _triangular_solve(A.mT, B.mT, not upper, unit).mT


@matrix_op()
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The solution of `input @ X = B`, or if not `left` of `X @ input = B`. It reads one triangle of `input`."""
    require_system("solve_triangular", input, B := B.to(input.dtype), left)
    return by_columns(substitute(input, B, upper, unitriangular, left))


@matrix_op(BOTH)
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> results.triangular_solve:
    """The solution of `A @ X = input`, and a copy of `A`. This is the older form of `linalg.solve_triangular`."""
    require_system("triangular_solve", A, input)
    solution = substitute(A.mT if transpose else A, input, upper != transpose, unitriangular)
    return results.triangular_solve(solution, packed_copy(A.expand(*solution.shape[:-2], -1, -1).mT).mT)


def _solution_gradients(grad: Tensor, A: Tensor, result: Tensor, needs: Sequence[bool]) -> tuple[Tensor | None, Tensor]:
    for_B = _linalg_solve(A.mH, grad)[0]
    return -for_B @ result.mH if needs[0] else None, for_B


@differentiable({("A", "B"): _solution_gradients})
def _linalg_solve(A: Tensor, B: Tensor) -> tuple[Tensor, ...]:
    return compute("solve", elimination.solved, [A, B], solution_meta("solve", A, B), info_meta(A))


@matrix_op()
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> results.linalg_solve_ex:
    """The result of `solve`, and in place of an error the number of the first zero pivot, or 0."""
    is_vectors = holds_vectors(A, B)
    if is_vectors and not left:
        raise RuntimeError(f"solve: B of shape {list(B.shape)} counts as vectors, but left=False takes matrices")
    require_system("solve", A, B := B.unsqueeze(-1) if is_vectors else B, left)
    solution, info = _linalg_solve(A, B) if left else _linalg_solve(A.mT, B.mT)
    if check_errors:
        require_success("solve", info, SINGULAR)
    if is_vectors:
        solution = solution.squeeze(-1)
        return results.linalg_solve_ex(by_columns(solution) if solution.ndim > 1 else solution, info)
    return results.linalg_solve_ex(solution if left else solution.mT, info)


@matrix_op()
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The solution of `A @ X = B`, or if not `left` of `X @ A = B`. `B` may be a vector for each matrix."""
    return solve_ex(A, B, left=left, check_errors=True).result


@differentiable(A=lambda grad, result: -result.mH @ grad @ result.mH)
def _linalg_inv_ex(A: Tensor) -> tuple[Tensor, ...]:
    return compute("inv", lambda a: elimination.solved(a, np.eye(a.shape[-1])), [A], matrices_meta(A), info_meta(A))


@matrix_op()
def inv_ex(A: Tensor, *, check_errors: bool = False) -> results.linalg_inv_ex:
    """The result of `inv`, and in place of an error the number of the first zero pivot, or 0."""
    require_square("inv", A)
    inverse, info = _linalg_inv_ex(A)
    if check_errors:
        require_success("inv", info, SINGULAR)
    return results.linalg_inv_ex(inverse, info)


@matrix_op()
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return inv_ex(A, check_errors=True).inverse


@matrix_op(BOTH)
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return inv(input)


def _as_square(op: str, input: Tensor, split: int) -> Tensor:
    """The matrix whose rows are the first `split` dimensions, and whose columns are the rest."""
    rows, columns = math.prod(input.shape[:split]), math.prod(input.shape[split:])
    if rows != columns:
        raise RuntimeError(
            f"{op}: shape {list(input.shape)} has {rows} elements in its first {split} dimensions and {columns} in "
            "the rest; they must be equally many"
        )
    return input.reshape(rows, columns)


@matrix_op()
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse with respect to `tensordot` over `ind` dimensions."""
    if ind <= 0:
        raise RuntimeError(f"tensorinv: got ind={ind}; it must be positive")
    return inv(_as_square("tensorinv", input, ind)).reshape(input.shape[ind:] + input.shape[:ind])


@matrix_op()
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` for which `tensordot(input, X, X.ndim)` is `other`, after `dims` of `input` are moved to the end."""
    if dims is not None:
        moved = wrap_dims("tensorsolve", dims, input.ndim)
        input = input.movedim(moved, tuple(range(-len(moved), 0)))
    return solve(_as_square("tensorsolve", input, other.ndim), other.flatten()).reshape(input.shape[other.ndim :])
