"""Average pooling, and the windows that max pooling shares with it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.shapes import Shape, ceil_div
from evenflow.core.strides import MemoryFormat
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.publishing import published
from evenflow.engine.dispatch.registry import FUNCTIONAL, op
from evenflow.engine.kernels import Map, Position
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.formula.integers import floored_divmod
from evenflow.formula.primitives import maximum, minimum
from evenflow.operators.nn.interpolation_taps import resampled
from evenflow.operators.nn.sliding_windows import Ints, Slides, each_dim, slides_over, sliding
from evenflow.operators.shape.joining import cat

_SLICES, _FEWEST_SLICED = 8, 1 << 20  # the second counts elements


def as_batch(name: str, input: Tensor, rank: int) -> Tensor:
    if input.ndim not in (rank + 1, rank + 2) or 0 in input.shape[-rank - 1 :]:
        raise RuntimeError(
            f"{name}: got shape {list(input.shape)}; it takes [batch,] channels and {rank} sizes above 0"
        )
    return input if input.ndim == rank + 2 else input.unsqueeze(0)


def _pooled_layout(images: Tensor) -> Tensor:
    """The images in the layout of PyTorch's result. Among its 3-d pools, only `max_pool3d` keeps channels last."""
    return images.contiguous() if images._meta.memory_format is MemoryFormat.channels_last_3d else images


def as_given(result: Tensor, input: Tensor) -> Tensor:
    """The result with `as_batch` undone. A batch of sequences keeps its channels last, as images one row high do."""
    if result.ndim > input.ndim:
        return result.squeeze(0)
    if input.ndim == 3 and input.unsqueeze(2)._meta.memory_format is MemoryFormat.channels_last:
        return result.mT.contiguous().mT
    return result


def pooling_steps(name: str, stride: Ints | None, taps: Shape) -> Shape:
    """The stride in each dimension. By default it is the kernel size, so that windows lie side by side."""
    if stride is None or (isinstance(stride, Sequence) and not stride):
        return taps
    return each_dim(name, "stride", stride, len(taps), 1)


def pooling_slides(
    name: str, images: Tensor, kernel_size: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Slides:
    rank = images.ndim - 2
    taps, pads = each_dim(name, "kernel_size", kernel_size, rank, 1), each_dim(name, "padding", padding, rank, 0)
    steps = pooling_steps(name, stride, taps)
    if any(pad > count // 2 for pad, count in zip(pads, taps, strict=True)):
        raise RuntimeError(f"{name}: got padding {list(pads)}; it may be at most half the kernel size {list(taps)}")
    return slides_over(
        name, images.shape[2:], taps, steps, each_dim(name, "dilation", dilation, rank, 1), pads, ceil_mode
    )


def in_slices(pool: Callable[[Tensor], Sequence[Tensor]], images: Tensor, slides: Slides) -> Sequence[Tensor]:
    """`pool(images)`. Where a padded copy of the images would dwarf the results, they are pooled a slice at a time."""
    if images._meta.numel < _FEWEST_SLICED or (MODE.enabled and images.requires_grad):
        return pool(images)
    is_padded = any(slide.before or slide.after(size) for slide, size in zip(slides, images.shape[2:], strict=True))
    if not is_padded or all(slide.stride == 1 for slide in slides):
        return pool(images)
    dim = 1 if len(images) < _SLICES and images._meta.memory_format is MemoryFormat.contiguous_format else 0
    return [cat(parts, dim) for parts in zip(*map(pool, images.chunk(_SLICES, dim)), strict=True)]


def adaptive_arguments(
    name: str, input: Tensor, rank: int, output_size: int | Sequence[int | None]
) -> tuple[Tensor, Shape]:
    """The input as a batch, and the sizes of the output."""
    if rank > 1 and isinstance(output_size, Sequence) and input.ndim <= len(output_size):
        raise ValueError(f"{name}: got shape {list(input.shape)}; it needs more dimensions than output_size has")
    images = as_batch(name, input, rank)
    sizes = images.shape[2:]
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    if len(wanted) != len(sizes):
        raise RuntimeError(f"{name}: got output_size {output_size}; it takes one size or {len(sizes)}")
    given = [old if new is None else new for old, new in zip(sizes, wanted, strict=True)]
    return _pooled_layout(images), each_dim(name, "output_size", given, len(sizes), 0)


@Map
def _adaptive_tap(position: Expr, tap: Expr, size: Expr, positions: Expr) -> tuple[Expr, Expr]:
    """The input index of a window's tap, and whether the window has that tap. A missing tap repeats the last index."""
    size, positions = size.to(dtypes.int64), positions.to(dtypes.int64)
    first, last = floored_divmod(position * size, positions)[0], floored_divmod((position + 1) * size - 1, positions)[0]
    return minimum(first + tap, last), first + tap <= last


def adaptive_taps(images: Tensor, dim: int, positions: int) -> Sequence[Tensor]:
    """The index of each tap of each window along `dim`, and whether the window has that tap."""
    size = images.shape[dim]
    shape = (positions, min(size, ceil_div(size, max(positions, 1)) + 1))
    out = [images.new_empty(shape, dtype=dtype) for dtype in (dtypes.int64, dtypes.bool_)]
    return _adaptive_tap.several(Position.along(shape, 0), Position.along(shape, 1), size, positions, out=out)


@Map
def _covered(position: Expr, stride: Expr, before: Expr, taps: Expr, low: Expr, high: Expr) -> Expr:
    """How many of a window's taps lie in [low, high)."""
    start = position * stride - before
    return minimum(start + taps, high) - maximum(start, low)


def _window_sizes(images: Tensor, slides: Slides, count_padding: bool) -> Tensor | int:
    """The divisor of each window's average: how many of its taps count. It is an int if all windows are whole."""
    sizes: Tensor | int = 1
    for dim, (slide, size) in enumerate(zip(slides, images.shape[2:], strict=True)):
        margin = slide.before if count_padding else 0
        if margin == slide.before and slide.after(size) <= margin:
            sizes = sizes * slide.taps
            continue
        counts = images.new_empty(slide.positions, *[1] * (len(slides) - dim - 1), dtype=dtypes.int64)
        position = Position.along(counts.shape, 0)
        sizes = sizes * _covered(position, slide.stride, slide.before, slide.taps, -margin, size + margin, out=counts)
    return sizes


def _average(images: Tensor, slides: Slides, count_padding: bool, divisor_override: int | None) -> Tensor:
    rank, wide = len(slides), dtypes.widened(images.dtype)
    windows, taps = sliding(images, slides), list(range(-rank, 0))
    if images._meta.memory_format is MemoryFormat.contiguous_format:
        total = windows.sum(taps, dtype=wide)
    else:
        total = windows.movedim(1, rank + 1).sum(taps, dtype=wide).movedim(-1, 1)
    divisor = divisor_override or _window_sizes(images, slides, count_padding)
    return total.div_(divisor, rounding_mode=None if wide.is_floating_point else "trunc").to(images.dtype)


def _average_adaptively(images: Tensor, sizes: Shape) -> Tensor:
    if set(sizes) == {1}:
        return images.mean(list(range(2, images.ndim)), keepdim=True)
    if 0 in sizes:
        return images[..., :0].reshape(*images.shape[:2], *sizes).clone()
    result, memory_format = images.to(dtypes.widened(images.dtype)), images._meta.memory_format
    for dim, positions in enumerate(sizes, 2):
        indices, present = adaptive_taps(result, dim, positions)
        sums = resampled(result, dim, indices.where(present, -1).t(), present.to(result.dtype).t(), memory_format)
        result = sums.div_(present.sum(1).view(-1, *[1] * (images.ndim - dim - 1)))
    return result.to(images.dtype)


def _declare(rank: int) -> None:
    pool, adaptive, power = f"avg_pool{rank}d", f"adaptive_avg_pool{rank}d", f"lp_pool{rank}d"

    @op(FUNCTIONAL, accepts=(dtypes.int64, *FLOATS), name=pool)
    def avg_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window."""
        images = _pooled_layout(as_batch(pool, input, rank))
        slides = pooling_slides(pool, images, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override is not None and operator.index(divisor_override) == 0:
            raise RuntimeError(f"{pool}: divisor_override must not be 0")
        (result,) = in_slices(
            lambda part: [_average(part, slides, count_include_pad, divisor_override)], images, slides
        )
        return as_given(result, input)

    @op(FUNCTIONAL, accepts=FLOATS, name=adaptive)
    def adaptive_avg_pool(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
        """Average pooling with the windows that give an output of this size."""
        images, sizes = adaptive_arguments(adaptive, input, rank, output_size)

        taps = tuple(old // max(new, 1) for old, new in zip(images.shape[2:], sizes, strict=True))
        if math.prod(sizes) > 1 and tuple(map(math.prod, zip(taps, sizes, strict=True))) == images.shape[2:]:
            result = avg_pool(images, taps)
        else:
            result = _average_adaptively(images, sizes)
        return as_given(result, input)

    @op(FUNCTIONAL, accepts=FLOATS, name=power)
    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> Tensor:
        """The p-norm of each window."""
        if math.isinf(norm_type):
            max_pool, sign = published(FUNCTIONAL, f"max_pool{rank}d"), math.copysign(1, norm_type)
            largest: Tensor = max_pool(input.abs() * sign, kernel_size, stride, ceil_mode=ceil_mode)
            return largest * sign
        count = math.prod(each_dim(power, "kernel_size", kernel_size, rank, 1))
        total = avg_pool(input.pow(norm_type), kernel_size, stride, 0, ceil_mode) * count
        # The root is infinitely steep at 0, so the gradient of a window of zeros is masked out.
        return total.where(total != 0, 0).pow(1 / norm_type)


for _rank in (1, 2, 3):
    _declare(_rank)
