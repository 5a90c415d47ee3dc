"""Functions of sparse tensors in coordinate (COO) format."""

from __future__ import annotations

from collections.abc import Sequence as _Sequence

from evenflow.core.dtypes import DType as _DType
from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.engine.tensor import Tensor
from evenflow.operators.sparse import arithmetic as _arithmetic, construction as _construction, tensor as _tensor


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """The matrix product, which is sparse if both operands are. Gradients reach only a sparse operand's values."""
    return mat1.mm(mat2)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * mat + alpha * mm(mat1, mat2)`, for a dense `mat`."""
    return mat.addmm(mat1, mat2, beta=beta, alpha=alpha)


def sum(input: Tensor, dim: int | _Sequence[int] | None = None, dtype: _DType | None = None) -> Tensor:
    """The sum over `dim`, or over all dimensions. It is dense if no sparse dimension is left."""
    if not _tensor.is_sparse(input):
        raise NotImplementedError("sparse.sum: it takes a sparse tensor; use sum() for a dense one")
    return _arithmetic.summed(input, dim, dtype)


def FloatTensor(indices: Tensor, values: Tensor, size: _Sequence[int] | None = None) -> Tensor:
    """`sparse_coo_tensor` of float32 values, by its older name."""
    return _construction.sparse_coo_tensor(indices, values.float(), size)


_serve_lazily(__name__)
