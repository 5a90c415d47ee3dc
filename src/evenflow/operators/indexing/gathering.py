"""Reading the elements or slices that a tensor of indices names."""

from __future__ import annotations

from evenflow.core import dtypes
from evenflow.core.shapes import broadcast, replaced, wrap_dim
from evenflow.engine.dispatch.registry import BOTH, op, write_out
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.indexing.lookup import (
    elements_lookup,
    gathered,
    require_index,
    require_vector,
    slices_lookup,
    unshared,
)


def _result_or_out(name: str, result: Tensor, out: Tensor | None, *operands: Tensor) -> Tensor:
    """Return `result`, or `out` after writing to it.

    Unlike in most ops, `out` must have the result's dtype and may not share memory with an operand.
    """
    if out is not None:
        require_same_dtype(name, out._meta, result._meta)
        for operand in operands:
            unshared(name, out, operand)
        write_out(name, result, out)
    return result if out is None else out


@op(BOTH)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """`result[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for other dimensions."""
    if sparse_grad:
        raise NotImplementedError("gather: got sparse_grad=True; gradients here are dense")
    lookup = elements_lookup("gather", input, wrap_dim("gather", dim, input.ndim), index)
    return _result_or_out("gather", gathered(input, (index,), lookup), out, input, index)


@op(BOTH)
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices of a dimension that a vector of indices names."""
    dim, shape, count = wrap_dim("index_select", dim, input.ndim), input._meta.shape, index._meta.numel
    require_vector("index_select", index)
    require_index("index_select", index)
    if not shape:
        if count != 1:
            raise RuntimeError(f"index_select: got {count} indices for a 0-dim tensor; it takes one")
        return _result_or_out("index_select", index_select(input.view(1), 0, index).view(()).clone(), out, input, index)
    # PyTorch has several code paths, and they raise different classes for an index that is out of range.
    error = RuntimeError if dim == 1 or (len(shape) > 1 and not input._meta.numel) else IndexError
    if 0 in replaced(shape, dim):
        # Empty slices are not read, but their indices are still checked.
        entries = input.new_zeros(()).expand(shape[dim])
        gathered(entries, (index,), slices_lookup("index_select", (shape[dim],), (0,), (count,), False, error))
    lookup = slices_lookup("index_select", shape, (dim,), (count,), False, error)
    return _result_or_out("index_select", gathered(input, (index,), lookup), out, input, index)


@op(BOTH)
def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at these indices of the flattened tensor."""
    require_index("take", index, (dtypes.int64,))
    flat = input.reshape(-1)
    lookup = slices_lookup("take", flat._meta.shape, (0,), index._meta.shape, True)
    return _result_or_out("take", gathered(flat, (index,), lookup), out, input, index)


@op(BOTH)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both tensors are flattened."""
    require_index("take_along_dim", indices, (dtypes.int64,))
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(
            f"take_along_dim: got {input.ndim} dimensions and indices with {indices.ndim}; they must agree"
        )
    dim = wrap_dim("take_along_dim", dim, input.ndim)
    if not input.ndim:
        raise IndexError(f"take_along_dim: got dimension {dim}, but the tensor has none")
    shape = replaced(broadcast("take_along_dim", *(replaced(t.shape, dim, 1) for t in (input, indices))), dim, -1)
    # PyTorch wraps an index of any size around.
    return gather(input.expand(shape), dim, (indices % (input.shape[dim] or 1)).expand(shape))
