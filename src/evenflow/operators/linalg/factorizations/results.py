"""The named tuples that factorizations return. `evenflow.return_types` serves them under these names."""

from __future__ import annotations

from typing import NamedTuple

from evenflow.core.namespaces import adopt
from evenflow.engine.tensor import Tensor


class linalg_cholesky_ex(NamedTuple):
    """A Cholesky factor, and the order of the first leading minor that is not positive definite, or 0."""

    L: Tensor
    info: Tensor


class linalg_inv_ex(NamedTuple):
    """An inverse, and the number of the first pivot that is zero, or 0."""

    inverse: Tensor
    info: Tensor


class linalg_solve_ex(NamedTuple):
    """A solution, and the number of the first pivot that is zero, or 0."""

    result: Tensor
    info: Tensor


class triangular_solve(NamedTuple):
    """A solution, and a copy of the matrix of coefficients."""

    solution: Tensor
    cloned_coefficient: Tensor


class linalg_lu(NamedTuple):
    """A permutation matrix, a lower triangle with a unit diagonal, and an upper triangle."""

    P: Tensor
    L: Tensor
    U: Tensor


class linalg_lu_factor(NamedTuple):
    """Both triangles in one matrix, and the row, counted from 1, that each row was swapped with."""

    LU: Tensor
    pivots: Tensor


class linalg_lu_factor_ex(NamedTuple):
    """The fields of `linalg_lu_factor`, and the number of the first pivot that is zero, or 0."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class linalg_ldl_factor(NamedTuple):
    """A triangle and a block diagonal in one matrix, and the swaps, as LAPACK's `sytrf` stores them."""

    LD: Tensor
    pivots: Tensor


class linalg_ldl_factor_ex(NamedTuple):
    """The fields of `linalg_ldl_factor`, and the number of the first pivot that is zero, or 0."""

    LD: Tensor
    pivots: Tensor
    info: Tensor


class linalg_slogdet(NamedTuple):
    """A determinant's sign, and the logarithm of its magnitude."""

    sign: Tensor
    logabsdet: Tensor


class linalg_qr(NamedTuple):
    """A matrix with orthonormal columns, and an upper triangle."""

    Q: Tensor
    R: Tensor


class geqrf(NamedTuple):
    """R and the Householder vectors in one matrix, and the scale of each reflection."""

    a: Tensor
    tau: Tensor


class linalg_eig(NamedTuple):
    """Eigenvalues, and a matrix whose columns are their eigenvectors."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class linalg_svd(NamedTuple):
    """Left singular vectors in columns, singular values, and conjugated right singular vectors in rows."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class svd(NamedTuple):
    """Left singular vectors in columns, singular values, and right singular vectors in columns."""

    U: Tensor
    S: Tensor
    V: Tensor


class linalg_lstsq(NamedTuple):
    """A least-squares solution, and what the driver found on the way. The other fields are empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


linalg_eigh, lu_unpack, qr, slogdet = linalg_eig, linalg_lu, linalg_qr, linalg_slogdet

BY_NAME = {name: kind for name, kind in globals().items() if isinstance(kind, type) and issubclass(kind, tuple)}
for _kind in BY_NAME.values():
    adopt(_kind, "evenflow.return_types", _kind.__name__)
