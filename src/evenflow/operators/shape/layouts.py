"""Ops that speak of a tensor's layout in memory: the order of its dimensions, and regions given by strides."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, Unpack

from evenflow.core import strides
from evenflow.core.shapes import Shape, unpacked, wrap_dim
from evenflow.core.strides import MemoryFormat
from evenflow.engine.autograd.derivatives import Derivative
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor, view_of
from evenflow.operators.creation.factories import Options, empty_strided
from evenflow.operators.shape.striding import as_strided


@op(METHOD)
def dim_order(input: Tensor, *, ambiguity_check: bool | list[MemoryFormat] = False) -> Shape:
    """The dimensions from the outermost in memory to the innermost.

    With `ambiguity_check`, it raises if the strides allow several orders, unless just one of the listed formats fits.
    """
    formats = [] if isinstance(ambiguity_check, bool) else ambiguity_check
    if not isinstance(formats, list) or not all(isinstance(each, MemoryFormat) for each in formats):
        raise TypeError(f"dim_order: got ambiguity_check={ambiguity_check!r}; it takes a bool or a list of formats")
    shape, steps = input._meta.shape, input._meta.strides
    is_contiguous, is_channels_last = input.is_contiguous(), input.is_contiguous(MemoryFormat.channels_last)
    is_ambiguous = False
    if is_contiguous == is_channels_last:
        order = strides.fastest_first(shape, [steps])[::-1]
        is_strict = all(steps[outer] > steps[inner] > 0 for outer, inner in itertools.pairwise(order))
        is_ambiguous = bool(ambiguity_check) and not is_strict
    else:
        order = list(range(len(shape))) if is_contiguous else [0, 2, 3, 1]
    if 1 in shape or any(a == b for a, b in itertools.pairwise(steps)):
        is_ambiguous |= sum(input.is_contiguous(each) for each in formats) != 1
    if ambiguity_check is not False and is_ambiguous:
        raise RuntimeError(f"dim_order: shape {list(shape)} with strides {list(steps)} fits more than one order")
    return tuple(order)


@op(FUNCTION)
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """`empty`, whose dimensions lie in memory in this order, from the outermost to the innermost."""
    shape, order = unpacked([size]), unpacked([physical_layout])
    if sorted(order) != list(range(len(shape))):
        raise RuntimeError(f"empty_permuted: got the layout {list(order)}; it takes each of 0 to {len(shape) - 1} once")
    packed = strides.contiguous([shape[dim] for dim in order])
    return empty_strided(shape, [packed[order.index(dim)] for dim in range(len(shape))], **options)


@op(BOTH)
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy in the input's layout, with `src` in place of the view `as_strided(size, stride, storage_offset)`."""
    if input._meta.repeats_elements:
        result = input.clone()
    else:  # the offset counts from the start of the storage, so all of that is copied
        whole = as_strided(input, [input._buffer.nbytes // input.dtype.itemsize], [1], 0).clone()
        result = as_strided(whole, input._meta.shape, input._meta.strides, input._offset)
    part = as_strided(result, size, stride, storage_offset)
    if part.shape != src.shape:
        raise RuntimeError(f"as_strided_scatter: got a source of shape {list(src.shape)}; it takes {list(part.shape)}")
    part.copy_(src)
    return result


def _outside_gradient(grad: Tensor, key: tuple[slice, ...]) -> Tensor:
    outside = grad.clone()
    outside[key] = 0
    return outside


_SLICE_INVERSE = Derivative(
    "slice_inverse", ("input", "src", "key"), {"input": lambda grad, key: grad[key], "src": _outside_gradient}
)


@op(BOTH)
def slice_inverse(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """The view of the input's storage that is laid out like `src`, given that the input is that slice of it."""
    key = (*[slice(None)] * wrap_dim("slice_inverse", dim, src.ndim), slice(start, end, step))
    whole = view_of(input, input._meta.restrided(src._meta.shape, src._meta.strides), src._offset)
    if node := _SLICE_INVERSE.begin((input, src, key)):
        node.finish([whole])
    return whole


@op(METHOD)
def resize(input: Tensor, *sizes: int) -> Tensor:
    """The old name of `contiguous().view(*sizes)`."""
    warnings.warn("resize: it is deprecated; use reshape", stacklevel=2)
    if math.prod(sizes) != input.numel():
        raise RuntimeError(f"resize: got the sizes {list(sizes)}; their product must be {input.numel()}")
    return input.contiguous().view(sizes)


@op(METHOD)
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """`resize` to the shape of another tensor."""
    return resize(input, *tensor.shape)


@op(METHOD)
def index(input: Tensor, positions: int | Sequence[int], dims: Any) -> Tensor:
    """The tensor with the index `dims` applied to dimension `positions`, or with each of several applied to its own."""
    if not isinstance(positions, (list, tuple)):
        positions, dims = [positions], [dims]  # type: ignore[list-item]
    if len(positions) != len(dims):
        raise TypeError(f"index: got {len(positions)} dimensions and {len(dims)} indices; each takes one")
    key: list[Any] = [slice(None)] * input.ndim
    for dim, subscript in zip(positions, dims, strict=True):
        key[dim] = subscript
    return input[tuple(key)]
