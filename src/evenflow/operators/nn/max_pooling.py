"""Max pooling and unpooling. An index is a flat position within one channel of one image."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, NUMBERS, DType
from evenflow.core.meta import Meta, packed_meta, shape_cache
from evenflow.core.shapes import Shape, replaced
from evenflow.core.strides import MemoryFormat, contiguous
from evenflow.engine import indexed, kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op
from evenflow.engine.kernels import Operand, Position, Reduction
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import bounded_index, displaced, is_nan, maximum
from evenflow.operators.creation.ranges import arange
from evenflow.operators.nn.pooling import (
    adaptive_arguments,
    adaptive_taps,
    as_batch,
    as_given,
    in_slices,
    pooling_slides,
    pooling_steps,
)
from evenflow.operators.nn.sliding_windows import Ints, Slides, each_dim, image_like, padded_for_windows, windows_of


def _better(a: Expr, a_index: Expr, b: Expr, b_index: Expr) -> tuple[Expr, Expr]:
    """The larger value and its index. Among equal values the first wins, and among NaNs the last."""
    earlier = b_index < a_index
    wins = where(is_nan(a), is_nan(b) & ~earlier, is_nan(b) | (b > a) | ((b == a) & earlier))
    return where(wins, b, a), where(wins, b_index, a_index)


_LARGEST = Reduction("max_pool", lambda value: value, maximum, [dtypes.lowest])
_LARGEST_AND_INDEX = Reduction(
    "max_pool", lambda value, index: (value, index), _better, [dtypes.lowest, dtypes.highest]
)


def _indexed_element(first: Expr, *by_dim: Expr) -> tuple[Expr, Expr]:
    """The element at some indices, and its flat index. Each dimension gives an index, a size and two strides."""
    indices = list(map(functools.partial(bounded_index, wrap=False, reports=False), by_dim[::4], by_dim[1::4]))
    offsets, flat = (list(map(operator.mul, indices, by_dim[part::4])) for part in (2, 3))
    return displaced(first, sum(offsets[1:], offsets[0])), sum(flat[1:], flat[0])


_LARGEST_INDEXED = Reduction("max_pool", _indexed_element, _better, [dtypes.lowest, dtypes.highest])


def _plane_indices(input: Tensor) -> Tensor:
    """Each element's flat index, in a tensor of [1, 1, *sizes]. It is int32 if that is wide enough, else int64."""
    shape = (1, 1, *input.shape[2:])
    plane = allocate(packed_meta(dtypes.int32 if math.prod(shape) < 2**31 else dtypes.int64, shape, input.device))
    return kernels.copy(Position(shape, contiguous(shape)), out=plane)


def _reduced(
    reduction: Reduction, like: Meta, types: Sequence[DType], positions: Shape, *operands: Operand
) -> list[Tensor]:
    """Images in the memory format of `like`, from reducing operands of [batch, channels, *positions, *taps]."""
    rank, shape = len(positions), like.shape[:2] + positions
    results = [allocate(packed_meta(dtype, shape, like.device, like.memory_format)) for dtype in types]
    out = [restrided(each, shape + (1,) * rank, each._meta.strides + (0,) * rank) for each in results]
    reduction.reduce(tuple(range(2 + rank, 2 + 2 * rank)), *operands, out=out)
    return results


def _by_index(image: Tensor, rank: int) -> Tensor:
    """A view of a dense image in the shape that `indexed` takes: [index, batch, channels, 1, ...]."""
    (batch, channels, *sizes), strides = image._meta.shape, image._meta.strides
    return restrided(image, (math.prod(sizes), batch, channels, *[1] * rank), (strides[-1], *strides[:2], *[0] * rank))


def _picked(grad: Tensor, indices: Tensor) -> Tensor:
    return grad.flatten(2).gather(2, indices.flatten(2)).view(indices.shape)


@differentiable(values=_picked)
def _placed(values: Tensor, indices: Tensor, shape: Shape, memory_format: MemoryFormat, is_gradient: bool) -> Tensor:
    """An image of zeros with `values` at `indices`.

    With `is_gradient`, values add up where windows overlap, and the indices are trusted, as pooling produced them.
    """
    result = image_like(values, shape, memory_format).zero_()
    combine, error = (operator.add, None) if is_gradient else (indexed.replace, RuntimeError)
    indexed.scatter("max_unpool", _by_index(result, values.ndim - 2), [indices], values, combine, error=error)
    return result


def _gradient(grad: Tensor, second_result: Tensor, input_meta: Meta) -> Tensor:
    return _placed(grad, second_result, input_meta.shape, input_meta.memory_format, True)


@shape_cache
def _can_miss(slides: Slides, shape: Shape) -> bool:
    """Whether a window's taps can lie so far apart that all fall in the padding, on either side of the image."""
    return any(slide.before and slide.dilation > size for slide, size in zip(slides, shape[2:], strict=True))


def _first_taps(images: Tensor, slides: Slides) -> Tensor:
    """For each window, the index that PyTorch gives if it misses the image: its first tap past the leading padding."""
    indices = images.new_zeros((), dtype=dtypes.int64)
    for slide, size in zip(slides, images.shape[2:], strict=True):
        starts = arange(slide.positions, device=images.device) * slide.stride - slide.before
        indices = indices.unsqueeze(-1) * size + starts.where(starts >= 0, starts % slide.dilation)
    return indices


def _sliding_gradient(grad: Tensor, second_result: Tensor, input_meta: Meta, slides: Slides) -> Tensor:
    indices = second_result
    if _can_miss(slides, input_meta.shape):
        is_inside = indices < math.prod(input_meta.shape[2:])
        grad, indices = grad.where(is_inside, 0), indices.where(is_inside, 0)
    return _gradient(grad, indices, input_meta)


@differentiable(input=_sliding_gradient)
def _pool(input: Tensor, slides: Slides, index_dtype: DType) -> list[Tensor]:
    # Padding loses every tie, as it has the highest index.
    plane = _plane_indices(input)
    padded_images = (
        padded_for_windows(input, slides, dtypes.lowest(input.dtype)),
        padded_for_windows(plane, slides, dtypes.highest(plane.dtype)),
    )
    windows = [windows_of(each, slides) for each in padded_images]
    return _reduced(_LARGEST_AND_INDEX, input._meta, (input.dtype, index_dtype), _positions(slides), *windows)


def _largest(input: Tensor, slides: Slides) -> list[Tensor]:
    windows = windows_of(padded_for_windows(input, slides, dtypes.lowest(input.dtype)), slides)
    return _reduced(_LARGEST, input._meta, [input.dtype], _positions(slides), windows)


def _positions(slides: Slides) -> Shape:
    return tuple([slide.positions for slide in slides])


@differentiable(input=_gradient)
def largest_at(input: Tensor, tables: Sequence[Tensor], memory_format: MemoryFormat) -> list[Tensor]:
    """The values and indices of max pooling over any windows.

    Each dimension has a table of [batch, channels, position, tap], which broadcasts.
    """
    input = input.data  # the kernel trusts these sizes, so no other thread may rebind it
    rank, shape, strides = len(tables), input._meta.shape, input._meta.strides
    operands: list[Operand] = [restrided(input, shape[:2] + (1,) * 2 * rank, strides[:2] + (0,) * 2 * rank)]
    for dim, table in enumerate(tables):
        positions, taps = (replaced((1,) * rank, dim, size) for size in table.shape[2:])
        indices = table.view(*table.shape[:2], *positions, *taps)
        operands += indices, shape[2 + dim], strides[2 + dim], math.prod(shape[3 + dim :])
    like = packed_meta(input.dtype, shape, input.device, memory_format)
    sizes = tuple(table.shape[2] for table in tables)
    return _reduced(_LARGEST_INDEXED, like, (input.dtype, dtypes.int64), sizes, *operands)


def _returned(input: Tensor, results: Sequence[Tensor], return_indices: bool) -> Any:
    results = [as_given(each, input) for each in results]
    return tuple(results) if return_indices else results[0]


def _declare(rank: int) -> None:
    pool, adaptive, unpool = f"max_pool{rank}d", f"adaptive_max_pool{rank}d", f"max_unpool{rank}d"

    @op(FUNCTION | FUNCTIONAL, accepts=NUMBERS if rank > 1 else FLOATS, name=pool)
    def max_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window. With `return_indices`, a pair of those values and their indices."""
        images = as_batch(pool, input, rank)
        slides = pooling_slides(pool, images, kernel_size, stride, padding, dilation, ceil_mode)
        if return_indices or (MODE.enabled and input.requires_grad):
            is_small = not return_indices and images.shape[2:].numel() < 2**31
            index_dtype = dtypes.int32 if is_small else dtypes.int64
            values, indices = in_slices(lambda part: _pool(part, slides, index_dtype), images, slides)
            if return_indices and _can_miss(slides, images._meta.shape):
                indices = indices.where(indices < images.shape[2:].numel(), _first_taps(images, slides))
            return _returned(input, (values, indices), return_indices)
        # In fewer dimensions the padded copy is no larger than the indices that PyTorch makes, so it is made whole.
        (result,) = (
            in_slices(lambda part: _largest(part, slides), images, slides) if rank == 3 else _largest(images, slides)
        )
        return result if images is input else result.squeeze(0)

    @op(FUNCTIONAL, accepts=FLOATS, name=adaptive)
    def adaptive_max_pool(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
        """Max pooling with the windows that give an output of this size."""
        images, sizes = adaptive_arguments(adaptive, input, rank, output_size)
        tables = [adaptive_taps(images, dim, size)[0][None, None] for dim, size in enumerate(sizes, 2)]
        return _returned(input, largest_at(images, tables, images._meta.memory_format), return_indices)

    @op(FUNCTIONAL, name=f"{pool}_with_indices")
    def max_pool_with_indices(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The values and the indices of max pooling, whatever `return_indices` says."""
        return max_pool(input, kernel_size, stride, padding, dilation, ceil_mode, True)

    @op(FUNCTIONAL, name=f"{adaptive}_with_indices")
    def adaptive_max_pool_with_indices(
        input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> Any:
        """The values and the indices of adaptive max pooling, whatever `return_indices` says."""
        return adaptive_max_pool(input, output_size, True)

    @op(FUNCTIONAL, accepts=FLOATS, name=unpool)
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with each value of `input` at the index that max pooling found for it."""
        images = as_batch(unpool, input, rank)
        if indices.shape != input.shape or indices.dtype is not dtypes.int64:
            raise RuntimeError(f"{unpool}: got indices of {indices._meta}; they must be int64{list(input.shape)}")
        taps = each_dim(unpool, "kernel_size", kernel_size, rank, 1)
        pads = each_dim(unpool, "padding", padding, rank, 0)
        steps = pooling_steps(unpool, stride, taps)
        usual = [(n - 1) * s + k - 2 * p for n, s, k, p in zip(images.shape[2:], steps, taps, pads, strict=True)]
        sizes = usual if output_size is None else list(output_size[2:] if len(output_size) == rank + 2 else output_size)
        if len(sizes) != rank or any(abs(a - b) >= step for a, b, step in zip(sizes, usual, steps, strict=True)):
            raise ValueError(f"{unpool}: got output_size {sizes}; it must lie within one stride of {usual}")
        shape = (*images.shape[:2], *sizes)
        result = _placed(images, indices.reshape(images.shape), shape, images._meta.memory_format, False)
        return as_given(result, input)


for _rank in (1, 2, 3):
    _declare(_rank)
