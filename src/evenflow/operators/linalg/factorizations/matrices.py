"""What all factorizations share: their declaration, checks of shapes, layouts of results and the call to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.dtypes import DType, DTypes
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.shapes import Shape, broadcast
from evenflow.engine.dispatch.autocast import RULES
from evenflow.engine.dispatch.registry import LINALG, F, Form, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.creation.host_calls import call_on_host
from evenflow.operators.linalg.errors import LinAlgError
from evenflow.operators.shape.diagonals import eye
from evenflow.runtime.interface import Array

LAPACK_DTYPES: DTypes = (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)


def matrix_op(forms: Form = LINALG, *, name: str | None = None) -> Callable[[F], F]:
    """Declare an op that takes LAPACK's dtypes and computes on the host. Autocast gives it halves as float32."""

    def decorate(source: F) -> F:
        RULES[name or source.__name__] = lambda *_: dtypes.float32
        return op(forms, accepts=LAPACK_DTYPES, name=name, on_host=True)(source)

    return decorate


def require_matrices(op: str, input: Tensor) -> None:
    if input.ndim < 2:
        raise RuntimeError(f"{op}: got shape {list(input.shape)}; it takes a matrix, or a batch of them")


def require_square(op: str, input: Tensor) -> None:
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"{op}: got shape {list(input.shape)}; it takes a square matrix, or a batch of them")


def require_system(op: str, A: Tensor, B: Tensor, left: bool = True) -> None:
    """Check the operands of `A @ X = B`, or if not `left` of `X @ A = B`."""
    require_square(op, A)
    require_matrices(op, B)
    require_same_dtype(op, A._meta, B._meta)
    if B.shape[-2 if left else -1] != A.shape[-1]:
        raise RuntimeError(
            f"{op}: got A of shape {list(A.shape)} and B of {list(B.shape)}; "
            f"B must have {A.shape[-1]} {'rows' if left else 'columns'}"
        )
    broadcast(op, A.shape[:-2], B.shape[:-2])


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right-hand side `B` is one vector, or one for each matrix of `A`."""
    return B.ndim == 1 or B.shape == A.shape[:-1]


def matrices_meta(like: Tensor, shape: Sequence[int] | None = None, dtype: DType | None = None) -> Meta:
    """The meta of a batch of matrices that are stored by columns, as LAPACK and so PyTorch leave them."""
    *batch, rows, columns = shape or like.shape
    meta = packed_meta(dtype or like.dtype, (*batch, columns, rows), like.device)
    *steps, column_step, row_step = meta.strides
    return meta.restrided((*batch, rows, columns), (*steps, row_step, column_step))


def batch_meta(like: Tensor, *sizes: int, dtype: DType | None = None) -> Meta:
    """The meta of a result that has an array of `sizes` for each matrix of `like`."""
    return packed_meta(dtype or like.dtype, (*like.shape[:-2], *sizes), like.device)


def info_meta(like: Tensor) -> Meta:
    return batch_meta(like, dtype=dtypes.int32)


def solution_shape(op: str, A: Tensor, B: Tensor) -> Shape:
    return (*broadcast(op, A.shape[:-2], B.shape[:-2]), A.shape[-1], B.shape[-1])


def solution_meta(op: str, A: Tensor, B: Tensor) -> Meta:
    return matrices_meta(A, solution_shape(op, A, B))


def by_columns(input: Tensor) -> Tensor:
    """The same matrices, stored by columns."""
    return input.mT.contiguous().mT


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def diagonal_of(input: Tensor) -> Tensor:
    return input.diagonal(0, -2, -1)


def _in_double(array: Array) -> Array:
    return array if array.dtype.kind == "i" else array.astype(complex if array.dtype.kind == "c" else float, order="C")


def compute(
    op: str, function: Callable[..., Sequence[Any]], operands: Sequence[Tensor], *results: Meta
) -> tuple[Tensor, ...]:
    """The results of an array function. It gets floating operands as copies in double precision, to use up."""

    def call(*arrays: Array) -> Sequence[Any]:
        try:
            return function(*map(_in_double, arrays))
        except np.linalg.LinAlgError:
            raise LinAlgError(f"{op}: the algorithm did not converge; the matrix may be ill-conditioned") from None

    return call_on_host(op, call, operands, results)


def where_finite(function: Callable[..., Sequence[Array]], a: Array, *others: Array) -> list[Array]:
    """The results of `function`, with NaN for each matrix of `a` that is not finite. LAPACK can hang on those."""
    is_bad = ~np.isfinite(a).all((-2, -1))
    a[is_bad] = 0
    results = list(function(a, *others))
    for result in results:
        result[is_bad] = np.nan
    return results


def iterated(op: str, function: Callable[[Array], Sequence[Array]]) -> Callable[[Array], Sequence[Array]]:
    """An iterative factorization that refuses NaN, and answers an infinity with NaN."""

    def call(a: Array) -> Sequence[Array]:
        if np.isnan(a).any():
            raise LinAlgError(f"{op}: the algorithm cannot converge, because the input contains non-finite values")
        return where_finite(function, a)

    return call


def require_success(op: str, info: Tensor, problem: str, error: type[Exception] = LinAlgError) -> None:
    """Raise for the first matrix whose `info` is not 0. That number fills the braces in `problem`."""

    def check(codes: Array) -> Sequence[Array]:
        if codes.any():
            index = int(np.flatnonzero(codes)[0])
            subject = f"matrix {index} of the batch" if codes.ndim else "the matrix"
            raise error(f"{op}: {subject} is {problem.format(codes.flat[index])}")
        return ()

    call_on_host(op, check, [info], ())
