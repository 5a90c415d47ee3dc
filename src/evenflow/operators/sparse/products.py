"""Matrix products with a sparse operand. One with a dense operand needs no memory beyond its result."""

from __future__ import annotations

from typing import Any

from evenflow.engine.dispatch.registry import FUNCTION, op, require_tensor
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.ranges import arange
from evenflow.operators.nn.embedding_bag import mixed_rows
from evenflow.operators.reductions.searching import searchsorted
from evenflow.operators.shape.joining import stack
from evenflow.operators.sparse.tensor import SparseTensor, assembled, coalesced, is_sparse, rule, summed_into


def _times_dense(matrix: SparseTensor, dense: Tensor) -> Tensor:
    rows, columns = matrix._coordinates
    if dense.dtype.is_complex:
        return summed_into(len(matrix), rows, matrix._entries.unsqueeze(1) * dense[columns])
    return mixed_rows(dense.contiguous(), columns, rows, matrix._entries, len(matrix)).to(dense.dtype)


def _times_sparse(a: SparseTensor, b: SparseTensor) -> Tensor:
    """Each entry of `a` meets the run of entries in the row of `b` that its column names."""
    b = coalesced(b)
    starts, stops = (searchsorted(b._coordinates[0], a._coordinates[1], right=side) for side in (False, True))
    lengths = stops - starts
    left = arange(len(lengths), device=a.device).repeat_interleave(lengths)
    right = arange(len(left), device=a.device) + (stops - lengths.cumsum(0))[left]
    coordinates = stack([a._coordinates[0, left], b._coordinates[1, right]])
    return coalesced(assembled(coordinates, a._entries[left] * b._entries[right], (len(a), b.shape[1])))


@rule("mm", "spmm")
def _mm(input: Tensor, mat2: Tensor) -> Any:
    require_tensor("mm", "mat2", mat2)
    if input.ndim != 2 or mat2.ndim != 2 or input.shape[1] != len(mat2):
        raise RuntimeError(f"mm: got shapes {list(input.shape)} and {list(mat2.shape)}; it takes [n, k] and [k, m]")
    if input.dtype is not mat2.dtype or input.device != mat2.device:
        raise RuntimeError(f"mm: got {input._meta} and {mat2._meta}; it takes one dtype and one device")
    if any(is_sparse(each) and each._entries.ndim > 1 for each in (input, mat2)):
        return NotImplemented
    if not is_sparse(input):
        return mat2.t().mm(input.t()).t().contiguous()
    return _times_sparse(input, mat2) if is_sparse(mat2) else _times_dense(input, mat2)


@rule("matmul")
def _matmul(input: Tensor, other: Tensor) -> Any:
    """A dense operand may be a vector or a batch, whose leading dimensions join those of one product."""
    require_tensor("matmul", "other", other)
    if any(is_sparse(each) and each.ndim != 2 for each in (input, other)) or not (input.ndim and other.ndim):
        return NotImplemented
    if input.ndim != 2:
        return input.unsqueeze(0).flatten(0, -2).mm(other).view(*input.shape[:-1], other.shape[1])
    if other.ndim == 1:
        return _mv(input, other)
    if other.ndim > 2:
        columns = other.movedim(-2, 0)
        return input.mm(columns.flatten(1)).view(len(input), *columns.shape[1:]).movedim(0, -2).contiguous()
    return _mm(input, other)


@rule("mv")
def _mv(input: Tensor, vec: Tensor) -> Tensor:
    return input.mm(vec.unsqueeze(1)).squeeze(1)


@rule("addmm")
def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if is_sparse(input):
        return NotImplemented
    product = mat1.mm(mat2).to_dense() * alpha
    return product + input.expand(product.shape) * beta if beta else product


@op(FUNCTION)
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """`mm`, by the name that programs use when `input` is sparse."""
    return input.mm(mat2)
