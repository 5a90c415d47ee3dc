"""Sliding windows over the trailing dimensions of a batch of images: what convolution and pooling share."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core.meta import Meta, packed_meta, shape_cache
from evenflow.core.scalars import Number
from evenflow.core.shapes import Shape
from evenflow.core.strides import MemoryFormat
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.tensor import Tensor, allocate, raw_view, restrided

Ints = int | Sequence[int]


def each_dim(name: str, parameter: str, value: Ints, rank: int, least: int) -> Shape:
    """An argument that holds one number for all spatial dimensions, or one for each."""
    values = tuple(map(operator.index, value if isinstance(value, (tuple, list)) else (value,)))
    if len(values) not in (1, rank) or min(values) < least:
        raise RuntimeError(f"{name}: got {parameter} {value}; it takes one integer or {rank}, each at least {least}")
    return values * (rank // len(values))


class Slide(NamedTuple):
    """How a window moves along one dimension."""

    taps: int
    stride: int
    dilation: int
    before: int  # padding
    places: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def after(self, size: int) -> int:
        """The padding that the last window needs."""
        return max(0, (self.places - 1) * self.stride + self.span - self.before - size)

    @property
    def overlaps(self) -> bool:
        return self.places > 1 and self.span > self.stride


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
        places = (room + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (places - 1) * step >= size + pad:
            places -= 1  # a window must start inside the image or its leading padding
        if places < 1:
            raise RuntimeError(
                f"{name}: a window of {list(taps)} with dilation {list(dilation)} is larger than the input "
                f"{list(sizes)} with padding {list(padding)}"
            )
        slides.append(Slide(count, step, gap, pad, places))
    return tuple(slides)


def image_like(model: Tensor, shape: Sequence[int], memory_format: MemoryFormat) -> Tensor:
    return allocate(packed_meta(model.dtype, tuple(shape), model.device, memory_format))


def interior(frame: Tensor, before: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """The part of a padded tensor that is not padding."""
    strides = frame._meta.strides
    return restrided(frame, (*frame._meta.shape[:2], *sizes), strides, sum(map(operator.mul, before, strides[2:])))


def padded(input: Tensor, before: Sequence[int], after: Sequence[int], fill: Number = 0) -> Tensor:
    if not any(before) and not any(after):
        return input
    batch, channels, *sizes = input._meta.shape
    frame = image_like(
        input, (batch, channels, *map(sum, zip(before, sizes, after, strict=True))), input._meta.memory_format
    )
    kernels.copy(fill, out=frame)
    kernels.copy(input, out=interior(frame, before, sizes))
    return frame


@shape_cache
def _margins(slides: Slides, shape: Shape) -> tuple[Shape, Shape]:
    return tuple(slide.before for slide in slides), tuple(map(Slide.after, slides, shape[2:]))


def framed(input: Tensor, slides: Slides, fill: Number = 0) -> Tensor:
    """`input` with the padding that the windows reach."""
    return padded(input, *_margins(slides, input._meta.shape), fill)


@shape_cache
def _windows_meta(frame: Meta, slides: Slides) -> Meta:
    moves = list(zip(slides, frame.strides[2:], strict=True))
    return frame.restrided(
        (*frame.shape[:2], *(slide.places for slide in slides), *(slide.taps for slide in slides)),
        (*frame.strides[:2], *(s.stride * step for s, step in moves), *(s.dilation * step for s, step in moves)),
    )


def windows_of(frame: Tensor, slides: Slides) -> Tensor:
    """A padded tensor as [batch, channels, *places, *taps], without a copy."""
    return raw_view(frame, _windows_meta(frame._meta, slides), frame._offset)


def blank_frame(model: Tensor, shape: Shape, slides: Slides, memory_format: MemoryFormat) -> Tensor:
    sizes = map(sum, zip(shape[2:], *_margins(slides, shape), strict=True))
    return image_like(model, (*shape[:2], *sizes), memory_format)


def cropped(frame: Tensor, shape: Shape, slides: Slides, memory_format: MemoryFormat) -> Tensor:
    if frame._meta.shape == shape:
        return frame
    inside = interior(frame, [slide.before for slide in slides], shape[2:])
    return kernels.copy(inside, out=image_like(frame, shape, memory_format))


def _window_gradient(grad: Tensor, input_meta: Meta, slides: Slides) -> Tensor:
    return overlap_add(grad, input_meta.shape, slides, input_meta.memory_format)


@differentiable(input=_window_gradient)
def sliding(input: Tensor, slides: Slides) -> Tensor:
    """The windows of a zero-padded input. They may share its memory, so they are for reading at once."""
    return windows_of(framed(input, slides), slides)


@differentiable(windows=lambda grad, slides: sliding(grad, slides))
def overlap_add(windows: Tensor, shape: Shape, slides: Slides, memory_format: MemoryFormat) -> Tensor:
    """The transpose of `sliding`: each element is the sum of those that stand for it in any window."""
    frame = blank_frame(windows, shape, slides, memory_format).zero_()
    targets = windows_of(frame, slides)
    # Taps that lie within one stride of each other never meet, so they are added together.
    steps = [max(1, slide.stride // slide.dilation) if slide.overlaps else slide.taps for slide in slides]
    for starts in itertools.product(*(range(0, slide.taps, step) for slide, step in zip(slides, steps, strict=True))):
        taps = (..., *(slice(start, start + step) for start, step in zip(starts, steps, strict=True)))
        targets[taps].add_(windows[taps])
    return cropped(frame, shape, slides, memory_format)
