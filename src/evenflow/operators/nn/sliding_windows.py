"""Sliding windows over the trailing dimensions of a batch of images, shared by convolution and pooling.

A tap is one element of a window. A window has one position for each element of the output.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from evenflow.core.meta import Meta, packed_meta, shape_cache
from evenflow.core.scalars import Number
from evenflow.core.shapes import Shape
from evenflow.core.strides import MemoryFormat
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.tensor import Tensor, allocate, raw_view, restrided
from evenflow.runtime.interface import Slide as Slide

Ints = int | Sequence[int]


def each_dim(name: str, parameter: str, value: Ints, rank: int, least: int) -> Shape:
    """One number for each spatial dimension, from an argument that gives either a single number or all of them."""
    if type(value) is tuple and len(value) == rank and type(sum(value)) is int and min(value) >= least:
        return value  # as a layer passes it
    values = tuple(map(operator.index, value if isinstance(value, (tuple, list)) else (value,)))
    if len(values) not in (1, rank) or min(values) < least:
        raise RuntimeError(f"{name}: got {parameter} {value}; it takes one integer or {rank}, each at least {least}")
    return values * (rank // len(values))


Slides = tuple[Slide, ...]


def slides_over(
    name: str,
    sizes: Sequence[int],
    taps: Shape,
    stride: Shape,
    dilation: Shape,
    padding: Shape,
    ceil_mode: bool = False,
) -> Slides:
    slides = []
    for size, count, step, gap, pad in zip(sizes, taps, stride, dilation, padding, strict=True):
        room = size + 2 * pad - (count - 1) * gap - 1
        positions = (room + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (positions - 1) * step >= size + pad:
            positions -= 1  # a window must start inside the image or its leading padding
        if positions < 1:
            raise RuntimeError(
                f"{name}: a window of {list(taps)} with dilation {list(dilation)} is larger than the input "
                f"{list(sizes)} with padding {list(padding)}"
            )
        slides.append(Slide(count, step, gap, pad, positions))
    return tuple(slides)


def image_like(like: Tensor, shape: Sequence[int], memory_format: MemoryFormat) -> Tensor:
    return allocate(packed_meta(like.dtype, tuple(shape), like.device, memory_format))


def interior(padded_image: Tensor, before: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """The part of a padded tensor that is not padding."""
    strides = padded_image._meta.strides
    return restrided(
        padded_image, (*padded_image._meta.shape[:2], *sizes), strides, sum(map(operator.mul, before, strides[2:]))
    )


def padded(
    input: Tensor,
    before: Sequence[int],
    after: Sequence[int],
    fill: Number = 0,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """`input` with a border, in its own memory format unless another is given."""
    has_border, own_format = any(before) or any(after), input._meta.memory_format
    if not has_border and memory_format in (None, own_format):
        return input
    batch, channels, *sizes = input._meta.shape
    shape = (batch, channels, *map(sum, zip(before, sizes, after, strict=True)))
    padded_image = image_like(input, shape, memory_format or own_format)
    if has_border:
        kernels.copy(fill, out=padded_image)
    kernels.copy(input, out=interior(padded_image, before, sizes))
    return padded_image


@shape_cache
def _margins(slides: Slides, shape: Shape) -> tuple[Shape, Shape]:
    return tuple(slide.before for slide in slides), tuple(map(Slide.after, slides, shape[2:]))


def padded_for_windows(input: Tensor, slides: Slides, fill: Number = 0) -> Tensor:
    """`input`, padded as far as the windows reach."""
    return padded(input, *_margins(slides, input._meta.shape), fill)


@shape_cache
def _windows_meta(padded_image: Meta, slides: Slides) -> Meta:
    moves = list(zip(slides, padded_image.strides[2:], strict=True))
    return padded_image.restrided(
        (*padded_image.shape[:2], *(slide.positions for slide in slides), *(slide.taps for slide in slides)),
        (*padded_image.strides[:2], *(s.stride * step for s, step in moves), *(s.dilation * step for s, step in moves)),
    )


def windows_of(padded_image: Tensor, slides: Slides) -> Tensor:
    """A view of a padded tensor as its windows: [batch, channels, *positions, *taps]."""
    return raw_view(padded_image, _windows_meta(padded_image._meta, slides), padded_image._offset)


def empty_padded(like: Tensor, shape: Shape, slides: Slides, memory_format: MemoryFormat) -> Tensor:
    """An uninitialised tensor for an image of `shape` and its padding, with the dtype and device of `like`."""
    sizes = map(sum, zip(shape[2:], *_margins(slides, shape), strict=True))
    return image_like(like, (*shape[:2], *sizes), memory_format)


def cropped(padded_image: Tensor, shape: Shape, slides: Slides, memory_format: MemoryFormat) -> Tensor:
    if padded_image._meta.shape == shape:
        return padded_image
    inside = interior(padded_image, [slide.before for slide in slides], shape[2:])
    return kernels.copy(inside, out=image_like(padded_image, shape, memory_format))


def _window_gradient(grad: Tensor, input_meta: Meta, slides: Slides) -> Tensor:
    return overlap_add(grad, input_meta.shape, slides, input_meta.memory_format)


@differentiable(input=_window_gradient)
def sliding(input: Tensor, slides: Slides) -> Tensor:
    """The windows of the zero-padded input. They may share its memory, so read them before it is written to."""
    return windows_of(padded_for_windows(input, slides), slides)


@differentiable(windows=lambda grad, slides: sliding(grad, slides))
def overlap_add(windows: Tensor, shape: Shape, slides: Slides, memory_format: MemoryFormat) -> Tensor:
    """The transpose of `sliding`: an image in which each element is the sum of its entries in all windows."""
    padded_image = empty_padded(windows, shape, slides, memory_format).zero_()
    targets = windows_of(padded_image, slides)
    # Taps within one stride of each other never write to the same element, so one launch adds them all.
    steps = [max(1, slide.stride // slide.dilation) if slide.overlaps else slide.taps for slide in slides]
    for starts in itertools.product(*(range(0, slide.taps, step) for slide, step in zip(slides, steps, strict=True))):
        taps = (..., *(slice(start, start + step) for start, step in zip(starts, steps, strict=True)))
        targets[taps].add_(windows[taps])
    return cropped(padded_image, shape, slides, memory_format)
