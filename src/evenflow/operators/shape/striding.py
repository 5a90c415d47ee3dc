"""Views whose elements may overlap: `unfold` and `as_strided`."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from evenflow.core import dtypes, strides
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.shapes import replaced, unpacked, wrap_dim
from evenflow.engine import indexed, kernels
from evenflow.engine.autograd.derivatives import differentiable, viewing
from evenflow.engine.dispatch.registry import BOTH, METHOD, op
from evenflow.engine.kernels import Position
from evenflow.engine.tensor import Tensor, allocate, restrided, view_of

_shifted = kernels.Map(lambda position, start: position + start)


@differentiable(values=lambda grad, meta, start: grad.contiguous().clone().as_strided(meta.shape, meta.strides, start))
def _summed_into_storage(values: Tensor, meta: Meta, start: int, length: int) -> Tensor:
    """A flat tensor of zeros, with `values` added at the offsets that a view with this meta would read."""
    storage = values.new_zeros(length)
    if strides.may_overlap(meta.shape, meta.strides):
        offsets = allocate(packed_meta(dtypes.int64, meta.shape, meta.device))
        _shifted(Position(meta.shape, meta.strides), start, out=offsets)
        return indexed.scatter("as_strided", storage, [offsets], values, operator.add)
    kernels.copy(values, out=restrided(storage, meta.shape, meta.strides, start))
    return storage


def _strided_gradient(grad: Tensor, input_meta: Meta, meta: Meta, shift: int) -> Tensor:
    start, input_start = max(shift, 0), max(-shift, 0)
    length = max(start + meta.last, input_start + input_meta.last) + 1
    storage = _summed_into_storage(grad, meta, start, length)
    if strides.may_overlap(input_meta.shape, input_meta.strides):
        # Input elements at the same offset divide its gradient equally.
        storage = storage / _summed_into_storage(grad.real.new_ones(()), input_meta, input_start, length).clamp(min=1)
    return as_strided(storage, input_meta.shape, input_meta.strides, input_start)


@viewing(_strided_gradient)
def _as_strided(input: Tensor, meta: Meta, shift: int) -> Tensor:
    return view_of(input, meta, input._offset + shift)


def strided_meta(name: str, like: Meta, size: Sequence[int], stride: Sequence[int], offset: int) -> Meta:
    """The meta for a user's sizes and strides, which are checked first."""
    shape, steps = unpacked([size]), unpacked([stride])
    if len(shape) != len(steps) or min((*steps, offset)) < 0:
        raise RuntimeError(
            f"{name}: got size {list(shape)}, strides {list(steps)} and offset {offset}; "
            "each size takes a stride, and none may be negative"
        )
    return like.restrided(shape, steps)


@op(BOTH)
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view of the tensor's storage with any shape and strides that stay inside it."""
    offset = input._offset if storage_offset is None else operator.index(storage_offset)
    return _as_strided(input, strided_meta("as_strided", input._meta, size, stride, offset), offset - input._offset)


def _unfolded(meta: Meta, dim: int, size: int, step: int) -> Meta:
    if not meta.shape:
        return meta.restrided([size], [1])
    count, stride = (meta.shape[dim] - size) // step + 1, meta.strides[dim]
    return meta.restrided(
        (*replaced(meta.shape, dim, count), size), (*replaced(meta.strides, dim, stride * step), stride)
    )


def _unfold_gradient(grad: Tensor, input_meta: Meta, dim: int, size: int, step: int) -> Tensor:
    whole = packed_meta(grad.dtype, input_meta.shape, grad.device)
    return _summed_into_storage(grad, _unfolded(whole, dim, size, step), 0, whole.numel).view(whole.shape)


@viewing(_unfold_gradient)
def _unfold(input: Tensor, dim: int, size: int, step: int) -> Tensor:
    return view_of(input, _unfolded(input._meta, dim, size, step), input._offset)


@op(METHOD)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` entries, `step` apart, along a dimension.

    A new last dimension indexes the entries of each window.
    """
    dim = wrap_dim("unfold", dimension, input.ndim)
    limit = input.shape[dim] if input.ndim else 1
    if not 0 <= size <= limit or step < 1:
        raise RuntimeError(f"unfold: got size {size} and step {step}; it takes a size in [0, {limit}] and a step >= 1")
    return _unfold(input, dim, operator.index(size), operator.index(step))
