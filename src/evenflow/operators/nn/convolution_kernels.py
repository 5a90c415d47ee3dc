"""A convolution and its two gradients, as contractions over windows.

They are the three partial derivatives of one trilinear form in (input, weight, output), so each one's derivatives are
the other two. Tensors are [batch, channels, *spatial], and weights [out channels, in channels of a group, *taps].
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from typing import NamedTuple

from evenflow.core.meta import Meta, shape_cache
from evenflow.core.shapes import Shape, replaced
from evenflow.core.strides import MemoryFormat
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.contraction import contract
from evenflow.engine.tensor import Tensor, raw_view, restrided
from evenflow.fusion.replay import replayed
from evenflow.operators.nn import winograd
from evenflow.operators.nn.sliding_windows import (
    Slide,
    Slides,
    blank_frame,
    cropped,
    framed,
    image_like,
    padded,
    windows_of,
)
from evenflow.runtime import backend_of


class Geometry(NamedTuple):
    input: Shape
    weight: Shape
    slides: Slides
    groups: int
    memory_format: MemoryFormat

    @property
    def output(self) -> Shape:
        return (self.input[0], self.weight[0], *(slide.places for slide in self.slides))

    @property
    def before(self) -> Shape:
        return tuple(slide.before for slide in self.slides)


@functools.cache
def _labels(rank: int, is_grouped: bool, *templates: str) -> list[str]:
    """n: batch, g: group, i and o: in and out channel of the group, P: the places, T: the taps."""
    table = str.maketrans({"P": "xyz"[:rank], "T": "uvw"[:rank], "g": "g" * is_grouped})
    return [template.translate(table) for template in templates]


@shape_cache
def _suits_winograd(geometry: Geometry, operand: Meta) -> bool:
    # Its results are checked to be finite, and off the host that would be a wait at each convolution.
    if not (operand.dtype.is_floating_point and backend_of(operand.device).is_host):
        return False
    input, weight, slides, groups, _ = geometry
    is_plain = all(
        s.stride == s.dilation == 1 and s.before < s.taps and s.after(size) < s.taps
        for s, size in zip(slides, input[2:], strict=True)
    )
    if not (is_plain and groups == 1 and len(slides) == 2 and weight[2] == winograd.TAPS):
        return False
    return winograd.pays(input, weight, *geometry.output[2:])


@shape_cache
def _grouped_meta(meta: Meta, dim: int, groups: int) -> Meta:
    each, step = meta.shape[dim] // groups, meta.strides[dim]
    return meta.restrided(replaced(meta.shape, dim, groups, each), replaced(meta.strides, dim, each * step, step))


def _grouped(tensor: Tensor, dim: int, groups: int) -> Tensor:
    """With the channels at `dim` as [group, channel], if there are several groups."""
    return tensor if groups == 1 else raw_view(tensor, _grouped_meta(tensor._meta, dim, groups), tensor._offset)


def _for_input(grad: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    return spread_back(grad, weight, geometry)


def _for_weight(grad: Tensor, input: Tensor, geometry: Geometry) -> Tensor:
    return weight_gradient(input, grad, geometry)


@differentiable(input=_for_input, weight=_for_weight)
@replayed
def correlate(input: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """The output."""
    if _suits_winograd(geometry, input._meta):
        with contextlib.suppress(FloatingPointError):
            return winograd.correlate(input, weight, geometry.before, geometry.output, geometry.memory_format)
    groups, output = geometry.groups, image_like(input, geometry.output, geometry.memory_format)
    windows = windows_of(framed(input, geometry.slides), geometry.slides)
    out, left, right = _labels(len(geometry.slides), groups > 1, "ngoP", "goiT", "ngiPT")
    contract(_grouped(output, 1, groups), out, _grouped(weight, 0, groups), left, _grouped(windows, 1, groups), right)
    return output


@differentiable(
    input=lambda grad, output, geometry: _for_input(output, grad, geometry),
    output=lambda grad, input, geometry: correlate(input, grad, geometry),
)
@replayed
def weight_gradient(input: Tensor, output: Tensor, geometry: Geometry) -> Tensor:
    if _suits_winograd(geometry, input._meta):
        with contextlib.suppress(FloatingPointError):
            return winograd.weight_gradient(input, output, geometry.before, geometry.weight, geometry.memory_format)
    groups, weight = geometry.groups, image_like(input, geometry.weight, geometry.memory_format)
    windows = windows_of(framed(input, geometry.slides), geometry.slides)
    out, left, right = _labels(len(geometry.slides), groups > 1, "goiT", "ngoP", "ngiPT")
    contract(_grouped(weight, 0, groups), out, _grouped(output, 1, groups), left, _grouped(windows, 1, groups), right)
    return weight


@differentiable(
    output=lambda grad, weight, geometry: correlate(grad, weight, geometry),
    weight=lambda grad, output, geometry: weight_gradient(grad, output, geometry),
)
@replayed
def spread_back(output: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """The input's gradient, which is also the transposed convolution."""
    shape, _, slides, groups, memory_format = geometry
    if _suits_winograd(geometry, output._meta):
        with contextlib.suppress(FloatingPointError):
            before = tuple(slide.taps - 1 - slide.before for slide in slides)
            return winograd.correlate(output, _mirrored(weight), before, shape, memory_format)
    if any(slide.overlaps for slide in slides):
        return _spread_by_phases(output, _grouped(weight, 0, groups), geometry)
    frame = blank_frame(output, shape, slides, memory_format)
    windows = windows_of(frame, slides)
    if windows.numel() < frame.numel():
        kernels.copy(0, out=frame)
    out, left, right = _labels(len(geometry.slides), groups > 1, "ngiPT", "goiT", "ngoP")
    contract(_grouped(windows, 1, groups), out, _grouped(weight, 0, groups), left, _grouped(output, 1, groups), right)
    return cropped(frame, shape, slides, memory_format)


def _mirrored(weight: Tensor) -> Tensor:
    """The weight of the reverse convolution: channels swapped, and taps in the opposite order."""
    (outputs, channels, *taps), (by_output, by_channel, *steps) = weight._meta.shape, weight._meta.strides
    last = sum((count - 1) * step for count, step in zip(taps, steps, strict=True))
    return restrided(weight, (channels, outputs, *taps), (by_channel, by_output, *(-step for step in steps)), last)


class _Phase(NamedTuple):
    """The input positions `start`, `start + stride`, ... of one dimension, which the same taps reach."""

    start: int
    length: int
    taps: range
    place: int  # of the window whose first such tap lies on `start`
    lag: int  # how many places earlier each further tap's window is


@shape_cache
def _phases(slide: Slide, size: int) -> list[_Phase]:
    common = math.gcd(slide.stride, slide.dilation)
    period, lag = slide.stride // common, slide.dilation // common
    phases = []
    for first in range(min(period, slide.taps)):
        ahead, start = divmod(first * slide.dilation - slide.before, slide.stride)
        if positions := range(start, size, slide.stride):
            phases.append(_Phase(start, len(positions), range(first, slide.taps, period), -ahead, lag))
    return phases


def _spread_by_phases(output: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """Each phase is a convolution of stride 1 over the output, so no product with a zero is computed."""
    shape, _, slides, groups, memory_format = geometry
    by_dim = [_phases(slide, size) for slide, size in zip(slides, shape[2:], strict=True)]
    result = image_like(output, shape, memory_format)
    if math.prod(sum(phase.length for phase in phases) for phases in by_dim) < math.prod(shape[2:]):
        kernels.copy(0, out=result)
    before = [max([0, *((len(p.taps) - 1) * p.lag - p.place for p in phases)]) for phases in by_dim]
    after = [
        max([0, *(p.place + p.length - s.places for p in phases)]) for s, phases in zip(slides, by_dim, strict=True)
    ]
    target, source = _grouped(result, 1, groups), _grouped(padded(output, before, after), 1, groups)
    out, left, right = _labels(len(geometry.slides), groups > 1, "ngiP", "goiT", "ngoPT")
    for phases in itertools.product(*by_dim):
        part = _spatial(target, *[(d, p.start, p.length, slides[d].stride) for d, p in enumerate(phases)])
        taps = _spatial(weight, *[(d, p.taps.start, len(p.taps), p.taps.step) for d, p in enumerate(phases)])
        windows = _spatial(
            source,
            *[(d, before[d] + p.place, p.length, 1) for d, p in enumerate(phases)],
            *[(d, 0, len(p.taps), -p.lag) for d, p in enumerate(phases)],
        )
        contract(part, out, taps, left, windows, right)
    return result


def _spatial(grouped: Tensor, *walks: tuple[int, int, int, int]) -> Tensor:
    """With the spatial dimensions replaced by walks along them, each (dimension, start, length, step)."""
    shape, strides = grouped._meta.shape, grouped._meta.strides
    lead = len(shape) - len({dim for dim, *_ in walks})
    return restrided(
        grouped,
        (*shape[:lead], *(length for _, _, length, _ in walks)),
        (*strides[:lead], *(step * strides[lead + dim] for dim, _, _, step in walks)),
        sum(start * strides[lead + dim] for dim, start, _, _ in walks),
    )
