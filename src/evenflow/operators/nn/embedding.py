"""`embedding`, `embedding_bag` and `one_hot`."""

from __future__ import annotations

import operator
import warnings

from evenflow.core import dtypes
from evenflow.core.meta import Meta
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import FUNCTIONAL, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.ranges import arange
from evenflow.operators.indexing.lookup import (
    INDEX_DTYPES,
    Lookup,
    elements_lookup,
    gathered,
    require_index,
    scatter_into,
    slices_lookup,
    summed,
)
from evenflow.operators.nn.padding import constant_pad_nd
from evenflow.operators.shape.joining import cat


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


def _limit_norms(weight: Tensor, input: Tensor, lookup: Lookup, max_norm: float, norm_type: float) -> None:
    rows = gathered(weight, (input,), lookup)
    norms = rows.norm(norm_type, -1, keepdim=True)
    scatter_into(weight, (input,), (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows), lookup)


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
    if sparse and weight.requires_grad:
        raise NotImplementedError("embedding: got sparse=True; gradients here are dense, so pass sparse=False")
    lookup = slices_lookup("embedding", shape, (0,), input._meta.shape, False, IndexError if shape[0] else RuntimeError)
    if max_norm is not None:
        _limit_norms(weight.detach(), input, lookup, max_norm, norm_type)
    return _embedding(weight, input, lookup, padding_idx, scale_grad_by_freq)


def _bag_numbers(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags. An index that is in no bag gets that number as its bag."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input), device=input.device)[:, None].expand(input.shape).reshape(-1), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError("embedding_bag: it takes a matrix of indices, or a vector of indices and a vector of offsets")
    require_index("embedding_bag", offsets)
    count = len(offsets) - include_last_offset
    if count < 0 or cat([offsets[:1] != 0, offsets[1:] < offsets[:-1], offsets[-1:] > len(input)]).any():
        raise RuntimeError(f"embedding_bag: the offsets must rise from 0 to at most {len(input)}")
    starts = offsets.new_zeros(len(input) + 1).index_add_(0, offsets[1:], offsets.new_ones(offsets[1:].shape))
    return starts.cumsum(0)[:-1], count


def _bag_maxima(rows: Tensor, bags: Tensor, zeros: Tensor) -> Tensor:
    """The maximum of each bag's rows. Its gradient goes to the first row that holds it."""
    largest = zeros.index_reduce(0, bags, rows.detach(), "amax", include_self=False)
    beyond = len(rows)  # the index of an appended row of zeros, which empty bags read
    row_indices = arange(beyond, device=rows.device)[:, None].where((rows == largest[bags]) | (rows != rows), beyond)
    first = bags.new_full(zeros.shape, beyond).index_reduce_(0, bags, row_indices, "amin")
    return constant_pad_nd(rows, (0, 0, 0, 1)).gather(0, first)


@op(FUNCTIONAL)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag. A bag is a row of `input`, or starts at an offset."""
    if weight.dtype is dtypes.int64 and input.dtype.is_floating_point:
        warnings.warn("embedding_bag: got the weight before the indices, which is deprecated", stacklevel=3)
        input, weight = weight, input
    if weight.ndim != 2 or (per_sample_weights is not None and per_sample_weights.shape != input.shape):
        raise ValueError("embedding_bag: `weight` must be a matrix, and `per_sample_weights` shaped like `input`")
    if mode not in ("sum", "mean", "max") or (mode == "max" and (scale_grad_by_freq or sparse)):
        raise ValueError(f"embedding_bag: got mode {mode!r}; it takes sum, mean, or max with plain dense gradients")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"embedding_bag: got per_sample_weights in mode {mode!r}; they take 'sum'")
    bags, count = _bag_numbers(input, offsets, include_last_offset)
    input = input.reshape(-1)
    require_dtype("embedding_bag", weight.dtype, dtypes.FLOATS, RuntimeError)
    try:
        rows = embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    except (IndexError, AssertionError) as error:
        raise RuntimeError(*error.args) from None
    rows = rows.to(dtypes.widened(weight.dtype))
    if per_sample_weights is not None:
        require_dtype("embedding_bag", per_sample_weights.dtype, (weight.dtype,), RuntimeError)
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:
        bags = bags.where(input != padding_idx % len(weight), count)
    zeros = rows.new_zeros(count + 1, weight.shape[1])
    result = _bag_maxima(rows, bags, zeros) if mode == "max" else zeros.index_add_(0, bags, rows)
    if mode == "mean":
        result = result / bags.new_zeros(count + 1).scatter_(0, bags, 1, reduce="add").clamp(min=1)[:, None]
    return result[:count].to(weight.dtype, copy=True)
