"""The primitive views. Each shares its input's memory, with another shape and strides."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from evenflow.core import strides
from evenflow.core.dtypes import INTEGERS, DType
from evenflow.core.meta import Meta, meta_of, packed_meta, shape_cache
from evenflow.core.shapes import Dims, Shape, inferred, replaced, unpacked, wrap_dim, wrap_dims
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import Rule, differentiable, viewing
from evenflow.engine.dispatch.registry import BOTH, METHOD, op
from evenflow.engine.tensor import Tensor, allocate, raw_view, view_of, view_of_buffer, wrap_buffer
from evenflow.operators.arguments import both_given


def _view_primitive(name: str, rule: Rule) -> Callable[..., Tensor]:
    """The primitive for a view that has its input's storage offset and reads only its input's elements."""

    def primitive(input: Tensor, meta: Meta, order: Shape) -> Tensor:
        return view_of(input, meta, input._offset)

    primitive.__name__ = name
    recorded = viewing(rule)(primitive)

    def call(input: Tensor, meta: Meta, order: Shape = ()) -> Tensor:
        own = input._meta
        if input._tracked or own.dtype is not meta.dtype or own.device is not meta.device:
            return recorded(input, meta, order)
        # This is `view_of`, inlined for an input that is not a view and has no history.
        result = wrap_buffer(input._buffer, meta, input._offset)
        result._tracked, result._base = True, input
        if input._writes:
            result._base_version = input._writes[0]
        return result

    return call


def _reshaped_back(grad: Tensor, input_meta: Meta) -> Tensor:
    return reshape(grad, input_meta.shape)


def _permuted_back(grad: Tensor, order: Shape) -> Tensor:
    return permute(grad, sorted(range(len(order)), key=order.__getitem__))


_view, _squeeze, _unsqueeze = (_view_primitive(name, _reshaped_back) for name in ("view", "squeeze", "unsqueeze"))
_permute, _transpose, _t = (_view_primitive(name, _permuted_back) for name in ("permute", "transpose", "t"))
_expand = _view_primitive("expand", lambda grad: grad)
alias = _view_primitive("alias", lambda grad: grad)


@shape_cache
def _reshaped(name: str, meta: Meta, sizes: Shape) -> Meta | None:
    shape = inferred(name, sizes, meta.numel)
    if meta.is_contiguous and meta.numel and meta.strides[-1:] == (1,):
        return packed_meta(meta.dtype, shape, meta.device)
    found = strides.reshaped(meta.shape, meta.strides, shape)
    return None if found is None else meta.restrided(shape, found)


def _reinterpreted(input: Tensor, dtype: DType) -> Tensor:
    """A view of the same bytes as elements of another dtype. It is not differentiable."""
    meta, old, new = input._meta, input.dtype.itemsize, dtype.itemsize
    shape, steps, offset = meta.shape, meta.strides, input._offset
    if old != new:
        if not shape or steps[-1] != 1 or any(each * old % new for each in (shape[-1], *steps[:-1], offset)):
            raise RuntimeError(
                f"view: {meta} with strides {list(steps)} cannot be viewed as {dtype.name}; the last stride must be 1, "
                f"and the last size, the other strides and the offset must each span a multiple of {new} bytes"
            )
        shape, steps = (*shape[:-1], shape[-1] * old // new), (*(step * old // new for step in steps[:-1]), 1)
    result = view_of_buffer(input._buffer, meta_of(dtype, shape, steps, meta.device), offset * old // new)
    result._writes = input._write_counter()
    return result


@op(METHOD)
def view(input: Tensor, *shape: Dims | DType, size: Sequence[int] | None = None, dtype: DType | None = None) -> Tensor:
    """A view in another shape, of which one size may be -1, or a view of the same bytes as another dtype."""
    if shape and (size is not None or dtype is not None):
        raise both_given("view", "positional arguments", "`size` or `dtype`")
    if shape and type(shape[0]) is int:
        given: Any = shape
        sizes = given if type(sum(given)) is int else tuple(map(operator.index, given))
    elif isinstance(first := shape[0] if len(shape) == 1 else dtype, DType):
        return _reinterpreted(input, first)
    else:
        sizes = unpacked(shape or [size])
    meta = _reshaped("view", input._meta, sizes)
    if meta is None:
        raise RuntimeError(
            f"view: shape {list(input.shape)} with strides {list(input.stride())} cannot be viewed as "
            f"{list(sizes)}; use reshape, which copies when it must"
        )
    return _view(input, meta)


@differentiable(input=_reshaped_back)
def _unsafe_view(input: Tensor, shape: Shape) -> Tensor:
    """A copy in another shape. Its `grad_fn` is named after this function, to match PyTorch's."""
    meta = input._meta
    result = allocate(packed_meta(meta.dtype, shape, meta.device))
    kernels.copy(input, out=raw_view(result, packed_meta(meta.dtype, meta.shape, meta.device), 0))
    return result


@op(BOTH)
def reshape(input: Tensor, *sizes: int | Sequence[int], shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow it, and otherwise a copy."""
    if sizes and shape is not None:
        raise both_given("reshape", "positional arguments", "`shape`")
    wanted = unpacked(sizes or [shape])
    meta = _reshaped("reshape", input._meta, wanted)
    return _unsafe_view(input, inferred("reshape", wanted, input._meta.numel)) if meta is None else _view(input, meta)


@op(BOTH)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`."""
    first, last = (wrap_dim("flatten", dim, input.ndim) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    shape = input.shape
    if first == last and input.ndim:
        return input
    return reshape(input, *shape[:first], shape[first : last + 1].numel(), *shape[last + 1 :])


@shape_cache
def unsqueezed_meta(meta: Meta, dim: int) -> Meta:
    stride = meta.shape[dim] * meta.strides[dim] if dim < len(meta.shape) else 1
    return meta.restrided((*meta.shape[:dim], 1, *meta.shape[dim:]), (*meta.strides[:dim], stride, *meta.strides[dim:]))


@op(BOTH)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    return _unsqueeze(input, unsqueezed_meta(input._meta, wrap_dim("unsqueeze", dim, input.ndim + 1)))


@shape_cache
def _picked(meta: Meta, dims: Shape) -> Meta:
    return meta_of(
        meta.dtype, tuple(map(meta.shape.__getitem__, dims)), tuple(map(meta.strides.__getitem__, dims)), meta.device
    )


@op(BOTH)
def squeeze(input: Tensor, *dims: Dims, dim: Dims | None = None) -> Tensor:
    """A view without the dimensions of size 1, or without those among `dim`."""
    if dims and dim is not None:
        raise both_given("squeeze", "positional arguments", "`dim`")
    dim = unpacked(dims) if dims else dim
    chosen = range(input.ndim) if dim is None else wrap_dims("squeeze", dim, input.ndim)
    kept = tuple(number for number, size in enumerate(input._meta.shape) if size != 1 or number not in chosen)
    return _squeeze(input, _picked(input._meta, kept))


@shape_cache
def _permuted(meta: Meta, dims: Shape) -> tuple[Meta, Shape]:
    if len(dims) != len(meta.shape):
        raise RuntimeError(f"permute: got {len(dims)} dimensions for a tensor that has {len(meta.shape)}")
    order = wrap_dims("permute", dims, len(dims))
    return _picked(meta, order), order


@op(BOTH)
def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A view with the dimensions in another order."""
    if order and dims is not None:
        raise both_given("permute", "positional arguments", "`dims`")
    return _permute(input, *_permuted(input._meta, unpacked(order or [dims])))


@shape_cache
def _transposed(meta: Meta, dim0: int, dim1: int) -> tuple[Meta, Shape]:
    ndim = len(meta.shape)
    first, second = wrap_dim("transpose", dim0, ndim), wrap_dim("transpose", dim1, ndim)
    order = list(range(ndim))
    if ndim:
        order[first], order[second] = second, first
    return _picked(meta, dims := tuple(order)), dims


@op(BOTH, aliases=["swapdims"])
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return _transpose(input, *_transposed(input._meta, operator.index(dim0), operator.index(dim1)))


@op(BOTH)
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. A vector or a scalar keeps its shape."""
    if input.ndim > 2:
        raise RuntimeError(f"t: got {input.ndim} dimensions; it takes at most 2")
    return _t(input, *_transposed(input._meta, 0, -1))


@shape_cache
def _expanded(meta: Meta, sizes: Shape) -> Meta:
    added = len(sizes) - len(meta.shape)
    shape = tuple(
        meta.shape[dim - added] if size == -1 and dim >= added >= 0 else size for dim, size in enumerate(sizes)
    )
    if added < 0 or any(old not in (1, new) for old, new in zip(meta.shape, shape[added:], strict=True)):
        raise RuntimeError(f"expand: cannot expand {list(meta.shape)} to {list(sizes)}; only sizes of 1 can change")
    steps = list(meta.strides_as(shape))
    for dim in reversed(range(added)):
        if shape[dim] == 1 and meta.shape:
            steps[dim] = shape[dim + 1] * steps[dim + 1]
    return meta.restrided(shape, steps)


@op(METHOD)
def expand(input: Tensor, *sizes: int | Sequence[int], size: Sequence[int] | None = None) -> Tensor:
    """A view in which dimensions of size 1 repeat. A size of -1 keeps that dimension's size."""
    if sizes and size is not None:
        raise both_given("expand", "positional arguments", "`size`")
    return _expand(input, _expanded(input._meta, unpacked(sizes or [size])))


@shape_cache
def sliced_meta(meta: Meta, dim: int, length: int, step: int) -> Meta:
    return meta.restrided(replaced(meta.shape, dim, length), replaced(meta.strides, dim, meta.strides[dim] * step))


def _slice_gradient(grad: Tensor, input_meta: Meta, dim: int, start: int, length: int, step: int) -> Tensor:
    whole = grad.new_zeros(input_meta.shape)
    sliced(whole, dim, start, length, step).copy_(grad)
    return whole


@viewing(_slice_gradient)
def _slice(input: Tensor, dim: int, start: int, length: int, step: int) -> Tensor:
    """A view of `length` entries of a dimension. The caller has checked that they are in bounds."""
    meta = input._meta
    return view_of(input, sliced_meta(meta, dim, length, step), input._offset + start * meta.strides[dim])


sliced = _slice  # the function is called `_slice` because its `grad_fn` is named after it


@op(BOTH)
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of `length` entries of a dimension, from `start` on."""
    if isinstance(start, Tensor) and (start.ndim or start.dtype not in INTEGERS):
        raise RuntimeError(f"narrow: got a start of {start._meta}; it takes an int or a 0-dim integer tensor")
    if not input.ndim or length < 0:
        raise RuntimeError(f"narrow: got length {length} and {input.ndim} dimensions; it takes >= 0 and >= 1")
    dim, start = wrap_dim("narrow", dim, input.ndim), operator.index(start)
    size = input._meta.shape[dim]
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for a dimension of size {size}")
    start += size if start < 0 else 0
    if start + length > size:
        raise RuntimeError(f"narrow: {length} entries from {start} on exceed a dimension of size {size}")
    return sliced(input, dim, start, operator.index(length), 1)


@viewing(lambda grad, input_meta, dim, index: _slice_gradient(grad.unsqueeze(dim), input_meta, dim, index, 1, 1))
def _select(input: Tensor, dim: int, index: int) -> Tensor:
    meta = input._meta
    others = (*range(dim), *range(dim + 1, len(meta.shape)))
    return view_of(input, _picked(meta, others), input._offset + index * meta.strides[dim])


@op(BOTH)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one entry of a dimension, without that dimension."""
    if not input.ndim:
        raise IndexError("select: a 0-dim tensor has no dimension to index; use item()")
    dim, index = wrap_dim("select", dim, input.ndim), operator.index(index)
    size = input._meta.shape[dim]
    if not -size <= index < size:
        raise IndexError(f"select: index {index} is out of bounds for dimension {dim} of size {size}")
    return _select(input, dim, index % size)
