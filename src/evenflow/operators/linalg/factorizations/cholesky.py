"""The Cholesky factorization, and the solvers that take its factor."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.factorizations import elimination, results
from evenflow.operators.linalg.factorizations.matrices import (
    compute,
    diagonal_of,
    identity,
    info_meta,
    matrices_meta,
    matrix_op,
    require_square,
    require_success,
    require_system,
    solution_meta,
)
from evenflow.operators.linalg.factorizations.solving import SINGULAR, substitute
from evenflow.runtime.interface import Array


def _factor_gradient(grad: Tensor, result: Tensor, upper: bool) -> Tensor:
    L, for_L = (result.mH, grad.mH) if upper else (result, grad)
    # From dA = dL Lᴴ + L dLᴴ: L⁻¹ dL is the lower triangle of L⁻¹ dA L⁻ᴴ, with its diagonal halved.
    inner = L.mH @ for_L
    inner = (inner.tril() + inner.tril(-1).mH) / 2
    return substitute(L, substitute(L.mH, inner, upper=True), upper=False, left=False)


@differentiable(A=_factor_gradient)
def _linalg_cholesky_ex(A: Tensor, upper: bool) -> tuple[Tensor, ...]:
    def factor(a: Array) -> list[Array]:
        lower, info = elimination.cholesky_factored(a.mT if upper else a)
        return [lower.mT if upper else lower, info]

    return compute("cholesky", factor, [A], matrices_meta(A), info_meta(A))


@matrix_op()
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> results.linalg_cholesky_ex:
    """The result of `cholesky`, and in place of an error the order of the first leading minor that has no factor."""
    require_square("cholesky", input)
    factor, info = _linalg_cholesky_ex(input, upper)
    if check_errors:
        require_success("cholesky", info, "not positive-definite: its leading minor of order {} is not")
    return results.linalg_cholesky_ex(factor, info)


@matrix_op(name="cholesky")
def linalg_cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which `L @ L.mH` is `input`, or with `upper` its adjoint. It reads that triangle."""
    return cholesky_ex(input, upper=upper, check_errors=True).L


@matrix_op(BOTH)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return linalg_cholesky(input, upper=upper)


def _solution_gradients(grad: Tensor, L: Tensor, result: Tensor, needs: Sequence[bool]) -> tuple[Tensor | None, Tensor]:
    for_B = _cholesky_solve(L, grad)
    if not needs[0]:
        return None, for_B
    outer = for_B @ result.mH
    return -(outer + outer.mH) @ L, for_B  # as in PyTorch, it also fills the triangle that was not read


@differentiable({("L", "B"): _solution_gradients})
def _cholesky_solve(L: Tensor, B: Tensor) -> Tensor:
    def solve(factor: Array, b: Array) -> list[Array]:
        halfway = elimination.substituted(factor, b, upper=False)
        return [elimination.substituted(elimination.adjoint(factor), halfway, upper=True)]

    return compute("cholesky_solve", solve, [L, B], solution_meta("cholesky_solve", L, B))[0]


@matrix_op(BOTH)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The solution of `A @ X = input`, where `input2` is the Cholesky factor of `A`."""
    require_system("cholesky_solve", input2, input)
    return _cholesky_solve(input2.mH if upper else input2, input)


@matrix_op(BOTH)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    require_square("cholesky_inverse", input)
    pivots = diagonal_of(input.detach())
    (info,) = compute("cholesky_inverse", lambda each: [elimination.first_zero(each)], [pivots], info_meta(input))
    require_success("cholesky_inverse", info, SINGULAR)
    return _cholesky_solve(input.mH if upper else input, identity(input, input.shape[-1]))
