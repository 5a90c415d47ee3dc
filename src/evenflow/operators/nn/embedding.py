"""`embedding` and `one_hot`."""

from __future__ import annotations

import operator
from typing import cast

from evenflow.core import dtypes
from evenflow.core.meta import Meta
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.publishing import published
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.indexing.lookup import (
    INDEX_DTYPES,
    Lookup,
    elements_lookup,
    gathered,
    scatter_into,
    slices_lookup,
    summed,
)


@op(FUNCTIONAL, accepts=(dtypes.int64,), refusal=RuntimeError)
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """The one-hot encoding of `input`, in a new last dimension. By default the largest value is the last class."""
    if num_classes < 1 and not input.numel():
        raise RuntimeError("one_hot: the number of classes cannot be inferred from an empty tensor; pass num_classes")
    result = input.new_zeros(*input.shape, int(input.max()) + 1 if num_classes == -1 else num_classes)
    index = input.unsqueeze(-1)
    return scatter_into(result, (index,), 1, elements_lookup("one_hot", result, input.ndim, index))


def _table_gradient(
    grad: Tensor, weight_meta: Meta, input: Tensor, lookup: Lookup, padding_idx: int | None, by_frequency: bool
) -> Tensor:
    if by_frequency:
        counting = slices_lookup(lookup.op, weight_meta.shape[:1], (0,), input._meta.shape)
        counts = scatter_into(input.new_zeros(weight_meta.shape[0]), (input,), 1, counting, operator.add)
        grad = grad / gathered(counts, (input,), counting).unsqueeze(-1)
    total = summed(grad, (input,), lookup, weight_meta.shape)
    if padding_idx is not None:
        total[padding_idx] = 0
    return total


@differentiable(weight=_table_gradient)
def _embedding(weight: Tensor, input: Tensor, lookup: Lookup, padding_idx: int | None, by_frequency: bool) -> Tensor:
    return gathered(weight, (input,), lookup)


def _sparse_gradient(grad: Tensor, weight_meta: Meta, input: Tensor, padding_idx: int | None) -> Tensor:
    rows, entries = input.reshape(-1), grad.reshape(input.numel(), weight_meta.shape[1])
    if padding_idx is not None:
        is_trained = rows != padding_idx % weight_meta.shape[0]
        rows, entries = rows[is_trained], entries[is_trained]
    # Sparse tensors load on first use.
    return cast(Tensor, published(FUNCTION, "sparse_coo_tensor")(rows[None], entries, weight_meta.shape))


@differentiable(weight=_sparse_gradient)
def _sparse_embedding(weight: Tensor, input: Tensor, lookup: Lookup, padding_idx: int | None) -> Tensor:
    return gathered(weight, (input,), lookup)


def limit_norms(weight: Tensor, input: Tensor, max_norm: float, norm_type: float) -> None:
    """Scale down, in place, each row that `input` reads and whose norm is above `max_norm`."""
    weight, read = weight.detach(), input.unique()
    lookup = slices_lookup("embedding", weight._meta.shape, (0,), read._meta.shape)
    rows = gathered(weight, (read,), lookup)
    norms = rows.norm(norm_type, -1, keepdim=True)
    scatter_into(weight, (read,), rows.mul_((max_norm / (norms + 1e-7)).where(norms > max_norm, 1)), lookup)


@op(FUNCTIONAL, accepts=INDEX_DTYPES, refusal=RuntimeError)
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each index. The row `padding_idx` gets no gradient.

    With `max_norm`, the rows that are read are first scaled down to that norm, in place.
    """
    shape = weight._meta.shape
    if len(shape) != 2:
        raise RuntimeError(f"embedding: got a weight of shape {list(shape)}; it takes a matrix")
    if padding_idx and not -shape[0] <= padding_idx < shape[0]:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is out of range for {shape[0]} rows")
    lookup = slices_lookup("embedding", shape, (0,), input._meta.shape, False, IndexError if shape[0] else RuntimeError)
    if max_norm is not None:
        limit_norms(weight, input, max_norm, norm_type)
    if sparse and weight.requires_grad:
        if scale_grad_by_freq:
            raise RuntimeError("embedding: a sparse gradient cannot be scaled by frequency")
        return _sparse_embedding(weight, input, lookup, padding_idx)
    return _embedding(weight, input, lookup, padding_idx, scale_grad_by_freq)
