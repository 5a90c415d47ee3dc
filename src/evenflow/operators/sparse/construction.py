"""Making sparse tensors, and reading their parts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType, int64
from evenflow.core.strides import Layout
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import empty
from evenflow.operators.creation.from_data import as_tensor
from evenflow.operators.sparse import arithmetic, products, structure  # noqa: F401  (they register their rules)
from evenflow.operators.sparse.tensor import SparseTensor, assembled, coalesced, is_sparse, picked, places

_NAME = "sparse_coo_tensor"


def _checked(coordinates: Tensor, entries: Tensor, size: Sequence[int] | None, is_coalesced: bool) -> SparseTensor:
    if coordinates.ndim != 2 or coordinates.shape[1:] != entries.shape[:1]:
        raise RuntimeError(
            f"{_NAME}: got indices of shape {list(coordinates.shape)} and values of {list(entries.shape)}; "
            "they must be [sparse_dim, nnz] and [nnz, ...]"
        )
    is_readable = coordinates.numel() and not coordinates.is_meta
    needed = (coordinates.amax(1) + 1).tolist() if is_readable else [0] * len(coordinates)
    shape = (*needed, *entries.shape[1:]) if size is None else tuple(map(operator.index, size))
    if len(shape) != len(needed) + entries.ndim - 1 or shape[len(needed) :] != entries.shape[1:]:
        raise RuntimeError(
            f"{_NAME}: size {list(shape)} is not {len(needed)} sparse dimensions and then {list(entries.shape[1:])}"
        )
    if any(map(operator.gt, needed, shape)) or (is_readable and coordinates.min() < 0):
        raise RuntimeError(f"{_NAME}: an index is negative, or too large for size {list(shape)}")
    result = assembled(coordinates, entries, shape, is_coalesced)
    if is_coalesced and is_readable and ((flat := places(result))[1:] <= flat[:-1]).any():
        raise RuntimeError(f"{_NAME}: got is_coalesced=True, but the indices are not sorted and distinct")
    return result


@op(FUNCTION)
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A sparse tensor with `values[n]` at `indices[:, n]`, or an empty one for a size alone. Indices are checked."""
    if values is None:
        size = tuple(indices if size is None else size)
        indices, values = empty(len(size), 0), empty(0)
    entries = as_tensor(values, dtype=dtype, device=device)
    coordinates = as_tensor(indices, dtype=int64, device=entries.device)
    # The view keeps a caller's leaf apart from this tensor, whose `grad` would otherwise be that leaf's.
    entries = entries.view(entries.shape) if entries.ndim else entries.expand(coordinates.shape[-1:])
    result = _checked(coordinates, entries, size, bool(is_coalesced))
    return result.requires_grad_() if requires_grad else result


@op(METHOD)
def to_sparse(input: Tensor, sparse_dim: int | None = None, *, layout: Layout | None = None) -> Tensor:
    """The nonzero elements as a sparse tensor. Dimensions after the first `sparse_dim` stay dense."""
    if layout not in (None, Layout.sparse_coo):
        raise NotImplementedError(f"to_sparse: got layout {layout}; it takes {Layout.sparse_coo}")
    if is_sparse(input):
        if sparse_dim not in (None, len(input._coordinates)):
            raise RuntimeError(f"to_sparse: the tensor already has {len(input._coordinates)} sparse dimensions")
        return input
    count = input.ndim if sparse_dim is None else sparse_dim
    if not min(input.ndim, 1) <= count <= input.ndim:
        raise RuntimeError(f"to_sparse: got sparse_dim {count}; it must lie in [1, {input.ndim}]")
    coordinates = (input != 0).unsqueeze(-1).flatten(count).any(-1).nonzero().T.contiguous()
    return assembled(coordinates, picked(input, coordinates), input.shape, True)


def _sparse(name: str, input: Tensor, *, must_be_coalesced: bool = False) -> SparseTensor:
    if not is_sparse(input):
        raise NotImplementedError(f"{name}: it takes a sparse tensor; call to_sparse() first")
    if must_be_coalesced and not input._coalesced:
        raise RuntimeError(f"{name}: the tensor is uncoalesced; call coalesce() first")
    return input


@op(METHOD)
def coalesce(input: Tensor) -> Tensor:
    """The sparse tensor with its indices sorted, and the values at equal indices added up."""
    return coalesced(_sparse("coalesce", input))


@op(METHOD)
def is_coalesced(input: Tensor) -> bool:
    """Whether a sparse tensor's indices are known to be sorted and distinct."""
    return _sparse("is_coalesced", input)._coalesced


@op(METHOD)
def indices(input: Tensor) -> Tensor:
    """The indices of a coalesced sparse tensor, with a column for each value."""
    return _sparse("indices", input, must_be_coalesced=True)._coordinates


@op(METHOD)
def values(input: Tensor) -> Tensor:
    """The values of a coalesced sparse tensor."""
    return _sparse("values", input, must_be_coalesced=True)._entries


@op(METHOD)
def _indices(input: Tensor) -> Tensor:
    """The indices of a sparse tensor as they are stored, coalesced or not."""
    return _sparse("_indices", input)._coordinates


@op(METHOD)
def _values(input: Tensor) -> Tensor:
    """The values of a sparse tensor as they are stored, detached."""
    return _sparse("_values", input)._entries.detach()


@op(METHOD)
def _nnz(input: Tensor) -> int:
    """How many values a sparse tensor stores."""
    return len(_sparse("_nnz", input)._entries)


@op(METHOD)
def sparse_dim(input: Tensor) -> int:
    """How many leading dimensions are sparse."""
    return len(input._coordinates) if is_sparse(input) else 0


@op(METHOD)
def dense_dim(input: Tensor) -> int:
    """How many trailing dimensions are dense."""
    return input._entries.ndim - 1 if is_sparse(input) else input.ndim


@op(METHOD)
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """A sparse tensor with the indices of `mask`, and the values that the dense `input` has there."""
    pattern = _sparse("sparse_mask", mask)
    if input.shape != mask.shape:
        raise RuntimeError(f"sparse_mask: got shapes {list(input.shape)} and {list(mask.shape)}; they must be equal")
    return pattern._with_entries(picked(input, pattern._coordinates))
