"""Convolution forward, input gradient and weight gradient, as contractions over windows.

They are the three partial derivatives of one trilinear form in (input, weight, output), so each one's derivatives are
the other two. Tensors are [batch, channels, *spatial], and weights [out channels, in channels of a group, *taps].
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.meta import Meta, shape_cache
from evenflow.core.shapes import Shape, replaced
from evenflow.core.strides import MemoryFormat
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.contraction import contract
from evenflow.engine.tensor import Tensor, raw_view, restrided
from evenflow.fusion.replay import replayed
from evenflow.operators.nn import depthwise, winograd
from evenflow.operators.nn.sliding_windows import (
    Slide,
    Slides,
    cropped,
    empty_padded,
    image_like,
    overlap_add,
    padded,
    padded_for_windows,
    windows_of,
)
from evenflow.operators.nn.winograd_tilings import Tiling, cheapest
from evenflow.runtime import backend_of

_SUM = kernels.Reduction("convolution", lambda value: value, operator.add, [0])
_require_finite = kernels.Map(winograd.require_finite)


class Geometry(NamedTuple):
    input: Shape
    weight: Shape
    slides: Slides
    groups: int
    memory_format: MemoryFormat
    may_leak: bool  # whether an output may have rounding errors from pixels outside its window
    is_direct: bool = False  # whether Winograd's algorithm is ruled out

    @property
    def output(self) -> Shape:
        return (self.input[0], self.weight[0], *(slide.positions for slide in self.slides))

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.input[1] == self.weight[0] > 1

    @property
    def before(self) -> Shape:
        return tuple(slide.before for slide in self.slides)


@functools.cache
def _labels(rank: int, is_grouped: bool, *templates: str) -> list[str]:
    """Contraction labels for each template.

    n is the batch, g the group, and i and o the input and output channel within the group. P expands to a label for
    each dimension of the window positions, and T to one for each dimension of the taps.
    """
    table = str.maketrans({"P": "xyz"[:rank], "T": "uvw"[:rank], "g": "g" * is_grouped})
    return [template.translate(table) for template in templates]


def _can_check(operand: Meta) -> bool:
    """Whether to check that values are finite. On a GPU, that would synchronise at every convolution."""
    return operand.dtype.is_floating_point and backend_of(operand.device).is_host


@shape_cache
def _tiling(geometry: Geometry, operand: Meta) -> Tiling | None:
    """The tiling for Winograd's algorithm, or None for a convolution that is computed directly."""
    input, weight, slides, groups, _, may_leak, is_direct = geometry
    is_plain = all(
        s.stride == s.dilation == 1 and s.before < s.taps and s.after(size) < s.taps
        for s, size in zip(slides, input[2:], strict=True)
    )
    suits = is_plain and not is_direct and groups == 1 and len(slides) == 2 and _can_check(operand)
    # Winograd's terms are float32, which would lose more than they save where bfloat16 is twice as fast.
    pays = not backend_of(operand.device).multiplies_natively(operand.dtype)
    return cheapest(weight, geometry.output, may_leak) if suits and pays else None


@shape_cache
def _grouped_meta(meta: Meta, dim: int, groups: int) -> Meta:
    each, step = meta.shape[dim] // groups, meta.strides[dim]
    return meta.restrided(replaced(meta.shape, dim, groups, each), replaced(meta.strides, dim, each * step, step))


def _grouped(tensor: Tensor, dim: int, groups: int) -> Tensor:
    """A view with the channels at `dim` split into [group, channel], or the tensor itself if there is one group."""
    return tensor if groups == 1 else raw_view(tensor, _grouped_meta(tensor._meta, dim, groups), tensor._offset)


def _for_input(grad: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    return spread_back(grad, weight, geometry)


def _for_weight(grad: Tensor, input: Tensor, geometry: Geometry) -> Tensor:
    return weight_gradient(input, grad, geometry)


def _for_bias(grad: Tensor) -> Tensor:
    return grad.sum((0, *range(2, grad.ndim)))


@differentiable(holomorphic=True, input=_for_input, weight=_for_weight, bias=_for_bias)
@replayed
def correlate(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """The convolution forward: the output for an input, a weight, and a bias for each output channel."""
    groups, rank, biases = geometry.groups, len(geometry.slides), [] if bias is None else [bias]
    if bias is not None:
        bias = restrided(bias, (len(bias), *[1] * rank), (*bias._meta.strides, *[0] * rank))
    if tiling := _tiling(geometry, input._meta):
        with contextlib.suppress(FloatingPointError):
            shape, memory_format = geometry.output, geometry.memory_format
            return winograd.forward(tiling, input, weight, bias, geometry.before, shape, memory_format)
    output = image_like(input, geometry.output, geometry.memory_format)
    if geometry.is_depthwise and depthwise.fill("output", geometry.slides, input, weight, output, *biases):
        return output
    windows = _grouped(windows_of(padded_for_windows(input, geometry.slides), geometry.slides), 1, groups)
    out, left, right = _labels(rank, groups > 1, "ngoP", "goiT", "ngiPT")
    bias = None if bias is None else _grouped(bias, 0, groups)
    contract(_grouped(output, 1, groups), out, _grouped(weight, 0, groups), left, windows, right, bias)
    return output


@differentiable(
    holomorphic=True,
    input=lambda grad, output, geometry: _for_input(output, grad, geometry),
    output=lambda grad, input, geometry: correlate(input, grad, None, geometry),
)
@replayed
def weight_gradient(input: Tensor, output: Tensor, geometry: Geometry) -> Tensor:
    """The weight gradient, where `output` is the gradient of the convolution's output."""
    if tiling := _tiling(geometry, input._meta):
        with contextlib.suppress(FloatingPointError):
            return winograd.weight_gradient(
                tiling, input, output, geometry.before, geometry.weight, geometry.memory_format
            )
    groups, weight = geometry.groups, image_like(input, geometry.weight, geometry.memory_format)
    if geometry.is_depthwise and depthwise.fill("weight", geometry.slides, input, weight, output):
        return weight
    windows = windows_of(padded_for_windows(input, geometry.slides), geometry.slides)
    out, left, right = _labels(len(geometry.slides), groups > 1, "goiT", "ngoP", "ngiPT")
    contract(_grouped(weight, 0, groups), out, _grouped(output, 1, groups), left, _grouped(windows, 1, groups), right)
    return weight


@differentiable(
    holomorphic=True,
    output=lambda grad, weight, geometry: correlate(grad, weight, None, geometry),
    weight=lambda grad, output, geometry: weight_gradient(grad, output, geometry),
)
@replayed
def spread_back(output: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """The input gradient, where `output` is the gradient of the output. It is also the transposed convolution."""
    shape, _, slides, groups, memory_format, *_ = geometry
    if tiling := _tiling(geometry, output._meta):
        with contextlib.suppress(FloatingPointError):
            before = tuple(slide.taps - 1 - slide.before for slide in slides)
            return winograd.forward(tiling, output, _flipped(weight), None, before, shape, memory_format)
    if geometry.is_depthwise and depthwise.fill(
        "image", slides, image := image_like(output, shape, memory_format), weight, output
    ):
        return image
    if any(slide.overlaps for slide in slides):
        with contextlib.suppress(FloatingPointError):
            return _input_gradient_by_phases(output, _grouped(weight, 0, groups), geometry)
        sizes = *shape[:2], *geometry.output[2:], *geometry.weight[2:]
        windows = _fill_windows(output.new_empty(sizes, dtype=dtypes.widened(output.dtype)), output, weight, groups)
        return overlap_add(windows, shape, slides, memory_format).to(output.dtype)
    padded_image = empty_padded(output, shape, slides, memory_format)
    windows = windows_of(padded_image, slides)
    if windows.numel() < padded_image.numel():
        kernels.copy(0, out=padded_image)
    _fill_windows(windows, output, weight, groups)
    return cropped(padded_image, shape, slides, memory_format)


def _fill_windows(windows: Tensor, output: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Write to each window what its own element of the output gradient sends back."""
    out, left, right = _labels(weight.ndim - 2, groups > 1, "ngiPT", "goiT", "ngoP")
    contract(_grouped(windows, 1, groups), out, _grouped(weight, 0, groups), left, _grouped(output, 1, groups), right)
    return windows


def _flipped(weight: Tensor) -> Tensor:
    """A view of the weight for the input gradient, with input and output channels swapped and the taps reversed."""
    (outputs, channels, *taps), (by_output, by_channel, *steps) = weight._meta.shape, weight._meta.strides
    last = sum((count - 1) * step for count, step in zip(taps, steps, strict=True))
    return restrided(weight, (channels, outputs, *taps), (by_channel, by_output, *(-step for step in steps)), last)


class _Phase(NamedTuple):
    """The input positions `start`, `start + stride`, ... of one dimension, which are all read by the same taps."""

    start: int
    length: int
    taps: range
    position: int  # of the window in which the first of `taps` reads `start`
    lag: int  # each further tap reads `start` in a window this many positions earlier


@shape_cache
def _phases(slide: Slide, size: int) -> list[_Phase]:
    common = math.gcd(slide.stride, slide.dilation)
    period, lag = slide.stride // common, slide.dilation // common
    phases = []
    for first in range(min(period, slide.taps)):
        ahead, start = divmod(first * slide.dilation - slide.before, slide.stride)
        if reached := range(start, size, slide.stride):
            phases.append(_Phase(start, len(reached), range(first, slide.taps, period), -ahead, lag))
    return phases


def _input_gradient_by_phases(output: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """The input gradient, by polyphase decomposition.

    Each phase is a convolution of stride 1 over the output gradient, so no product with an inserted zero is computed.
    Taps do meet zeros around that gradient, so a weight that is not finite raises FloatingPointError.
    """
    shape, _, slides, groups, memory_format, *_ = geometry
    by_dim = [_phases(slide, size) for slide, size in zip(slides, shape[2:], strict=True)]
    result = image_like(output, shape, memory_format)
    if math.prod(sum(phase.length for phase in phases) for phases in by_dim) < math.prod(shape[2:]):
        kernels.copy(0, out=result)
    before = [max([0, *((len(p.taps) - 1) * p.lag - p.position for p in phases)]) for phases in by_dim]
    after = [
        max([0, *(p.position + p.length - s.positions for p in phases)])
        for s, phases in zip(slides, by_dim, strict=True)
    ]
    if any(before + after) and _can_check(weight._meta):
        _require_finite(_SUM.reduce(tuple(range(weight.ndim)), weight, dtype=dtypes.widened(weight.dtype))[0])
    target, source = _grouped(result, 1, groups), _grouped(padded(output, before, after), 1, groups)
    out, left, right = _labels(len(geometry.slides), groups > 1, "ngiP", "goiT", "ngoPT")
    for phases in itertools.product(*by_dim):
        part = _spatial(target, *[(d, p.start, p.length, slides[d].stride) for d, p in enumerate(phases)])
        taps = _spatial(weight, *[(d, p.taps.start, len(p.taps), p.taps.step) for d, p in enumerate(phases)])
        windows = _spatial(
            source,
            *[(d, before[d] + p.position, p.length, 1) for d, p in enumerate(phases)],
            *[(d, 0, len(p.taps), -p.lag) for d, p in enumerate(phases)],
        )
        contract(part, out, taps, left, windows, right)
    return result


def _spatial(grouped: Tensor, *ranges: tuple[int, int, int, int]) -> Tensor:
    """A view whose spatial dimensions are replaced by one for each range, given as (dimension, start, length, step)."""
    shape, strides = grouped._meta.shape, grouped._meta.strides
    lead = len(shape) - len({dim for dim, *_ in ranges})
    return restrided(
        grouped,
        (*shape[:lead], *(length for _, _, length, _ in ranges)),
        (*strides[:lead], *(step * strides[lead + dim] for dim, _, _, step in ranges)),
        sum(start * strides[lead + dim] for dim, start, _, _ in ranges),
    )
