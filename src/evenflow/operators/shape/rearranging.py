"""Copies with the elements reversed, rotated, repeated or regrouped."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.core.meta import meta_like, packed_meta
from evenflow.core.shapes import Dims, Shape, replaced, unpacked, wrap_dim, wrap_dims
from evenflow.core.strides import MemoryFormat
from evenflow.engine import indexed, kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, FUNCTIONAL, METHOD, op, require_dtype
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.operators.arguments import listed_or_named, require_ndim
from evenflow.operators.creation.copying import separate_copy
from evenflow.operators.shape.joining import cat, stack
from evenflow.operators.shape.reshaping import meshgrid


def packed_copy(input: Tensor) -> Tensor:
    """A contiguous copy, even of a tensor that is contiguous."""
    return input.clone(memory_format=MemoryFormat.contiguous_format)


@differentiable(input=lambda grad, dims: grad.flip(dims))
def _flip(input: Tensor, dims: Shape) -> Tensor:
    meta = input._meta
    steps = [-stride if dim in dims else stride for dim, stride in enumerate(meta.strides)]
    shift = sum((size - 1) * -step for size, step in zip(meta.shape, steps, strict=True) if step < 0)
    result = allocate(meta_like(meta))
    kernels.copy(restrided(input, meta.shape, steps, shift), out=result.data)
    return result


@op(BOTH)
def flip(input: Tensor, *given: Dims, dims: Dims | None = None) -> Tensor:
    """A copy with the order of the entries reversed along `dims`."""
    return _flip(input, wrap_dims("flip", unpacked(listed_or_named("flip", given, "dims", dims)), input.ndim))


@op(BOTH)
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    require_ndim("fliplr", input, 2)
    return _flip(input, (1,))


@op(BOTH)
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    require_ndim("flipud", input, 1)
    return _flip(input, (0,))


@op(METHOD)
def __reversed__(input: Tensor) -> Tensor:
    return _flip(input, (0,)) if input.ndim else input


@op(BOTH)
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of `dims` towards the second."""
    if len(dims) != 2 or input.ndim < 2:
        raise RuntimeError(f"rot90: got dims {list(dims)}; it takes two of the tensor's {input.ndim} dimensions")
    (first, second), turns = wrap_dims("rot90", dims, input.ndim), operator.index(k) % 4
    if turns % 2:
        return _flip(input, (second if turns == 1 else first,)).transpose(first, second)
    return _flip(input, (first, second)) if turns else separate_copy(input, MemoryFormat.contiguous_format)


@op(BOTH)
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Tensor:
    """A copy with the entries shifted along `dims`, wrapping around. Without `dims`, it rolls the flattened tensor."""
    steps, along = unpacked([shifts]), () if dims is None else unpacked([dims])
    if len(steps) == 1 and not along:
        return roll(input.reshape(-1), steps, 0).view(input.shape)
    if not steps or len(steps) != len(along):
        raise RuntimeError(f"roll: got {len(steps)} shifts and {len(along)} dimensions; each takes one")
    if not input.numel():
        return input.clone()
    for step, dim in zip(steps, along, strict=True):
        size = input.size(dim)
        input = cat(input.split_with_sizes([size - step % size, step % size], dim)[::-1], dim)
    return input


def _interleaved(outer: Sequence[int], inner: Sequence[int]) -> list[int]:
    return [each for pair in zip(outer, inner, strict=True) for each in pair]


def _repeat_gradient(grad: Tensor, shape: Shape, counts: Shape) -> Tensor:
    return grad.reshape(_interleaved(counts, shape)).sum(tuple(range(0, 2 * len(shape), 2)))


@differentiable(input=_repeat_gradient)
def _repeat(input: Tensor, shape: Shape, counts: Shape) -> Tensor:
    """`input` tiled `counts` times. `shape` is the input's shape, with ones in front to match `counts`."""
    result = allocate(packed_meta(input.dtype, tuple(map(operator.mul, counts, shape)), input.device))
    tiles = _interleaved(counts, shape)
    source = restrided(input, tiles, _interleaved([0] * len(shape), input._meta.strides_as(shape)))
    kernels.copy(source, out=result.data.view(tiles))
    return result


@op(METHOD)
def repeat(input: Tensor, *sizes: Dims, repeats: Sequence[int] | None = None) -> Tensor:
    """The whole tensor, repeated the given number of times along each dimension."""
    counts = unpacked(listed_or_named("repeat", sizes, "repeats", repeats))
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat: got counts {list(counts)}; each of {input.ndim} dimensions takes one that is >= 0")
    return _repeat(input, (1,) * (len(counts) - input.ndim) + input._meta.shape, counts)


@op(BOTH)
def tile(input: Tensor, *sizes: Dims, dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, where missing counts for the first dimensions are 1."""
    counts = unpacked(listed_or_named("tile", sizes, "dims", dims))
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def _repeated_indices(counts: Tensor, output_size: int | None) -> Tensor:
    """A vector in which each index `i` appears `counts[i]` times."""
    require_dtype("repeat_interleave", counts.dtype, (dtypes.int32, dtypes.int64))
    if counts.ndim != 1:
        raise RuntimeError(f"repeat_interleave: got counts of shape {list(counts.shape)}; it takes a vector")
    ends = counts.cumsum(0)
    # A total that overflows shows as a negative end.
    if ((counts < 0) | (ends < 0)).any():
        raise RuntimeError("repeat_interleave: the counts must be >= 0, and their sum must fit in 64 bits")
    total = _checked_total(int(ends[-1]) if len(ends) else 0, output_size)
    # The index goes up by one wherever a run ends.
    marks = indexed.scatter("repeat_interleave", ends.new_zeros(total + 1), [ends], 1, operator.add)
    return marks[:total].cumsum(0, dtype=counts.dtype)


def _checked_total(total: int, output_size: int | None) -> int:
    if output_size not in (None, total):
        raise RuntimeError(f"repeat_interleave: got output_size={output_size}, but the counts give {total}")
    return total


@op(BOTH)
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """A copy with each entry repeated consecutively along `dim`, or in the flattened tensor if there is no `dim`.

    With one argument, that holds the counts, and the result repeats their indices.
    """
    if repeats is None:
        return _repeated_indices(input, output_size)
    input, dim = (input.flatten(), 0) if dim is None else (input, dim)
    size, dim = input.size(dim), wrap_dim("repeat_interleave", dim, input.ndim)
    if isinstance(repeats, Tensor):
        if repeats.shape not in ((), (1,), (size,)):
            raise RuntimeError(f"repeat_interleave: got counts of shape {list(repeats.shape)}; it takes 1 or {size}")
        return input.index_select(dim, _repeated_indices(repeats.expand(size), output_size))
    if (count := operator.index(repeats)) < 0:
        raise RuntimeError(f"repeat_interleave: got a count of {count}; it must be >= 0")
    _checked_total(size * count, output_size)
    spread = input.unsqueeze(dim + 1).expand(replaced(input.shape, dim, size, count))
    return packed_copy(spread).flatten(dim, dim + 1)


@op(FUNCTION)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A matrix with a row for each way to pick one element from every vector."""
    grids = meshgrid(tensors)
    if any(each.ndim != 1 for each in tensors):
        raise RuntimeError("cartesian_prod: got a 0-dim tensor; it takes vectors")
    return tensors[0] if len(tensors) == 1 else stack(grids, -1).view(grids[0].numel(), len(grids))


def _regrouped(input: Tensor, parts: Shape, order: Shape, image: Shape) -> Tensor:
    """A copy in which each image is reshaped to `parts`, permuted by `order` and reshaped to `image`."""
    batch = input.shape[: -len(image)]
    moved = input.reshape(math.prod(batch), *parts).permute(0, *(dim + 1 for dim in order))
    packed = separate_copy(moved, MemoryFormat.contiguous_format)
    return packed.view(*batch, *image).contiguous(memory_format=input._meta.memory_format)


@op(FUNCTION | FUNCTIONAL)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Trade channels for resolution: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""
    require_ndim("pixel_shuffle", input, 3)
    (channels, height, width), factor = input.shape[-3:], operator.index(upscale_factor)
    if factor < 1 or channels % factor**2:
        raise RuntimeError(f"pixel_shuffle: got factor {factor}; it must be positive, and its square divide {channels}")
    channels //= factor**2
    parts = (channels, factor, factor, height, width)
    return _regrouped(input, parts, (0, 3, 1, 4, 2), (channels, height * factor, width * factor))


@op(FUNCTION | FUNCTIONAL)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Trade resolution for channels: (..., C, H * r, W * r) becomes (..., C * r * r, H, W)."""
    require_ndim("pixel_unshuffle", input, 3)
    (channels, height, width), factor = input.shape[-3:], operator.index(downscale_factor)
    if factor < 1 or height % factor or width % factor:
        raise RuntimeError(f"pixel_unshuffle: got factor {factor}; it must be positive and divide {height} and {width}")
    height, width = height // factor, width // factor
    parts = (channels, height, factor, width, factor)
    return _regrouped(input, parts, (0, 2, 4, 1, 3), (channels * factor**2, height, width))


@op(FUNCTION | FUNCTIONAL)
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of (N, C, ...), so that each run of `groups` channels has one from every group."""
    require_ndim("channel_shuffle", input, 3)
    channels = input.shape[1]
    if groups < 1 or channels % groups:
        raise RuntimeError(f"channel_shuffle: got {groups} groups; the number must be positive and divide {channels}")
    return _regrouped(input, (groups, channels // groups, input.shape[2:].numel()), (1, 0, 2), input.shape[1:])
