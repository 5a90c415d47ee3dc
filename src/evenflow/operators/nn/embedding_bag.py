"""`embedding_bag`. Its kernels read each row of the table where it lies, so no copy is made for each index."""

from __future__ import annotations

import operator
import warnings

from evenflow.core import dtypes, strides
from evenflow.core.meta import Meta
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import FUNCTIONAL, op, require_dtype
from evenflow.engine.kernels import Operand, Position, Reduction, Scatter
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import bounded_index, displaced, is_nan, maximum, minimum
from evenflow.operators.creation.ranges import arange
from evenflow.operators.indexing.lookup import require_index
from evenflow.operators.nn.embedding import embedding, limit_norms
from evenflow.operators.shape.joining import cat

_NAME = "embedding_bag"


def _rows(matrix: Tensor, indices: Tensor) -> tuple[Tensor, Tensor, int, int]:
    """The operands by which a formula over [*indices.shape, column] finds those rows: the first row, and three more."""
    matrix = matrix.data  # the kernel trusts these sizes, so no other thread may rebind it
    return matrix[0], indices.unsqueeze(-1), len(matrix), matrix.stride(0)


def _offset(index: Expr, size: Expr, stride: Expr) -> Expr:
    return bounded_index(index, size, wrap=False, reports=False) * stride


def _element(first: Expr, *row: Expr) -> Expr:
    return displaced(first, _offset(*row))


def _weighted(scale: Expr, *rows: Expr) -> tuple[Expr, Expr]:
    return _offset(*rows[:3]), _element(*rows[3:]) * scale


def _place_if_largest(place: Expr, *rows: Expr) -> tuple[Expr, Expr]:
    value, largest = _element(*rows[4:]), _element(*rows[:4])
    return _offset(*rows[1:4]), where((value == largest) | is_nan(value), place, dtypes.highest(dtypes.int64))


_add_rows, _keep_largest = (Scatter(_NAME, _weighted, combine) for combine in (operator.add, maximum))
_keep_first_largest = Scatter(_NAME, _place_if_largest, minimum)
_ROW_DOTS = Reduction(_NAME, lambda *rows: _element(*rows[:4]) * _element(*rows[4:]), operator.add, [0])


def _source_gradient(grad: Tensor, reads: Tensor, writes: Tensor, scales: Tensor | None, source_meta: Meta) -> Tensor:
    return mixed_rows(grad, writes, reads, scales, source_meta.shape[0])


def _scales_gradient(grad: Tensor, source: Tensor, reads: Tensor, writes: Tensor) -> Tensor:
    if MODE.enabled or not reads.numel():
        return (grad[writes] * source[reads]).sum(-1)
    return _ROW_DOTS.reduce((reads.ndim,), *_rows(grad, writes), *_rows(source, reads))[0]


@differentiable(source=_source_gradient, scales=_scales_gradient)
def mixed_rows(source: Tensor, reads: Tensor, writes: Tensor, scales: Tensor | None, count: int) -> Tensor:
    """`count` rows, where row `writes[k]` is the sum of all `scales[k] * source[reads[k]]`. The three broadcast."""
    total = source.new_zeros(count, source.shape[1], dtype=dtypes.widened(source.dtype))
    if reads.numel() and writes.numel():
        written = _rows(total, writes)
        scale: Operand = 1 if scales is None else scales.unsqueeze(-1)
        _add_rows(written[0], scale, *written[1:], *_rows(source, reads))
    return total


def _first_largest(weight: Tensor, input: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column, the flat place in `input` of the first maximum. An empty bag gets `input.numel()`."""
    shape, table = (count, weight.shape[1]), _rows(weight, input)
    largest = weight.new_full(shape, dtypes.lowest(weight.dtype), dtype=dtypes.widened(weight.dtype))
    written = _rows(largest, bags)
    _keep_largest(written[0], 1, *written[1:], *table)
    places = input.new_full(shape, input.numel(), dtype=dtypes.int64)
    place = Position((*input.shape, 1), (*strides.contiguous(input.shape), 0))
    _keep_first_largest(places[0], place, *written, *table)
    return places


def _maxima(weight: Tensor, input: Tensor, bags: Tensor, count: int) -> Tensor:
    """The maximum of each of `count` bags, or 0 for an empty one. Its gradient goes to the first row that holds it."""
    indices = _first_largest(weight.detach(), input, bags, count)
    is_empty = indices[:, :1] == input.numel()
    indices = input.take(indices.clamp_max_(input.numel() - 1))
    return weight.gather(0, indices).masked_fill_(is_empty, 0)


def _occurrences(indices: Tensor, count: int) -> Tensor:
    """A column of how often each number below `count` occurs, and 1 for those that do not."""
    counts = indices.new_zeros(count, dtype=dtypes.int64).scatter_(0, indices.reshape(-1), 1, reduce="add")
    return counts.clamp_min_(1)[:, None]


@differentiable(weight=lambda grad, input: grad / _occurrences(input, len(grad)))
def _scaling_gradient(weight: Tensor, input: Tensor) -> Tensor:
    """The table itself, with each row's gradient divided by how often `input` reads it."""
    return weight


def _bag_numbers(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags. An index that is in no bag gets that number as its bag."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input), device=input.device)[:, None].expand(input.shape), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(f"{_NAME}: it takes a matrix of indices, or a vector of indices and a vector of offsets")
    require_index(_NAME, offsets)
    count = len(offsets) - include_last_offset
    if count < 0 or cat([offsets[:1] != 0, offsets[1:] < offsets[:-1], offsets[-1:] > len(input)]).any():
        raise RuntimeError(f"{_NAME}: the offsets must rise from 0 to at most {len(input)}")
    narrow = dtypes.int32 if len(offsets) < 2**31 else dtypes.int64
    starts = offsets.new_zeros(len(input) + 1, dtype=narrow).scatter_(0, offsets[1:], 1, reduce="add")
    return starts.cumsum(0, dtype=narrow)[:-1], count


def _require_rows(input: Tensor, rows: int, padding_idx: int | None) -> None:
    require_index(_NAME, input)
    lowest, highest = map(int, input.aminmax()) if input.numel() and not input.is_meta else (0, -1)
    if lowest < 0 or highest >= rows:
        raise RuntimeError(f"{_NAME}: got indices from {lowest} to {highest}; the weight has {rows} rows")
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise RuntimeError(f"{_NAME}: padding_idx {padding_idx} is out of range for {rows} rows")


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
        warnings.warn(f"{_NAME}: got the weight before the indices, which is deprecated", stacklevel=3)
        input, weight = weight, input
    if weight.ndim != 2 or (per_sample_weights is not None and per_sample_weights.shape != input.shape):
        raise ValueError(f"{_NAME}: `weight` must be a matrix, and `per_sample_weights` shaped like `input`")
    if mode not in ("sum", "mean", "max") or (mode == "max" and (scale_grad_by_freq or sparse)):
        raise ValueError(f"{_NAME}: got mode {mode!r}; it takes sum, mean, or max with plain dense gradients")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"{_NAME}: got per_sample_weights in mode {mode!r}; they take 'sum'")
    bags, count = _bag_numbers(input, offsets, include_last_offset)
    require_dtype(_NAME, weight.dtype, dtypes.FLOATS, RuntimeError)
    _require_rows(input, len(weight), padding_idx)
    if per_sample_weights is not None:
        require_dtype(_NAME, per_sample_weights.dtype, (weight.dtype,), RuntimeError)
    if max_norm is not None:
        limit_norms(weight, input, max_norm, norm_type)
    if padding_idx is not None:
        bags = bags.where(input != padding_idx % len(weight), count)
    if sparse and weight.requires_grad:  # go on with a table of only the rows that are read
        read, input = input.unique(return_inverse=True)
        weight = embedding(read, weight, padding_idx, sparse=True)
    table = _scaling_gradient(weight, input) if scale_grad_by_freq else weight
    # One more bag takes the indices that count for nothing.
    if mode == "max" and input.numel():
        result = _maxima(table, input, bags, count + 1)
    else:
        result = mixed_rows(table, input, bags, per_sample_weights, count + 1)
    if mode == "mean":
        are_equal = input.ndim == 2 and padding_idx is None
        result.div_(max(input.shape[1], 1) if are_equal else _occurrences(bags, count + 1))
    return result[:count].to(weight.dtype, copy=True)
