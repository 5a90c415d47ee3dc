"""The kernels of `grid_sample`: reading an image at points, and its transpose.

Along each axis, a point reads a few pixels, its taps, with weights that are polynomials in its fraction. So a
derivative by a coordinate is another sampling with the polynomials' derivatives, and two kernels serve all orders.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.meta import Meta, meta_like, packed_meta
from evenflow.core.shapes import Shape, replaced
from evenflow.core.strides import CHANNELS_LAST_BY_RANK, MemoryFormat
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.kernels import Map, Operand, Position, Scatter, copied, copy
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.primitives import displaced, floor, minimum, round_even
from evenflow.operators.shape.joining import stack
from evenflow.runtime.interface import rebound_error

_MANY_CHANNELS = 8

# For each mode, the weight of each tap: a polynomial's coefficients, from the constant up. The cubic is Keys'.
_WEIGHTS: dict[str, Sequence[Sequence[float]]] = {
    "nearest": [(1,)],
    "bilinear": [(1, -1), (0, 1)],
    "bicubic": [(0, -0.75, 1.5, -0.75), (1, 0, -2.25, 1.25), (0, 0.75, 1.5, -1.25), (0, 0, -0.75, 0.75)],
}


class Sampler(NamedTuple):
    """How an image is read at points."""

    mode: str
    padding: str
    align_corners: bool
    orders: Shape  # how often the result is differentiated by each coordinate, ordered x, y, z

    def derivatives(self) -> list[Sampler]:
        return [self._replace(orders=replaced(self.orders, axis, n + 1)) for axis, n in enumerate(self.orders)]


class _Tap(NamedTuple):
    offset: Expr  # 0 if the pixel lies outside the image
    is_inside: Expr
    weight: Expr


def _padded(point: Expr, size: Expr, sampler: Sampler) -> tuple[Expr, Expr]:
    """The point that is read for `point` under the padding mode, and its derivative."""
    slope = constant(1, point.dtype)
    if sampler.padding == "zeros":
        return point, slope
    if sampler.padding == "reflection":
        low, span = (0, size - 1) if sampler.align_corners else (-0.5, size)
        phase = abs(point - low) - floor(abs(point - low) / (2 * span)) * (2 * span)
        slope = where((point < low) ^ (phase < span), slope, -1)
        point = where(phase < span, phase, 2 * span - phase) + low
    # NaN goes to 0, and a point on the border gets no gradient.
    return minimum(where(point > 0, point, 0), size - 1), where((point > 0) & (point < size - 1), slope, 0)


def _axis_taps(coordinate: Expr, size: Expr, stride: Expr, order: int, sampler: Sampler) -> list[_Tap]:
    extent, polynomials = size.to(coordinate.dtype), _WEIGHTS[sampler.mode]
    slope = (extent - 1) / 2 if sampler.align_corners else extent / 2
    point = (coordinate + 1) * slope - (0 if sampler.align_corners else 0.5)
    if sampler.mode != "bicubic":
        point, direction = _padded(point, extent, sampler)
        slope = slope * direction
    below = round_even(point) if sampler.mode == "nearest" else floor(point)
    taps = []
    for shift, polynomial in enumerate(polynomials, -1 if sampler.mode == "bicubic" else 0):
        pixel = _padded(below + shift, extent, sampler)[0] if sampler.mode == "bicubic" else below + shift
        highest, *lower = [math.perm(n, order) * each for n, each in enumerate(polynomial)][order:][::-1] or [0]
        weight = functools.reduce(lambda total, c: total * (point - below) + c, lower, constant(highest, point.dtype))
        is_inside = (pixel >= 0) & (pixel < extent)
        index = minimum(where(is_inside, pixel, 0).to(dtypes.int64), size - 1)
        taps.append(_Tap(index * stride, is_inside, functools.reduce(operator.mul, [slope] * order, weight)))
    return taps


def _taps_by_axis(axes: Sequence[Expr], sampler: Sampler) -> list[list[_Tap]]:
    """`axes` holds a coordinate, a size and a stride for each axis."""
    each = zip(axes[::3], axes[1::3], axes[2::3], sampler.orders, strict=True)
    return [_axis_taps(coordinate, size, stride, order, sampler) for coordinate, size, stride, order in each]


def _joined(a: _Tap, b: _Tap) -> _Tap:
    return _Tap(a.offset + b.offset, a.is_inside & b.is_inside, a.weight * b.weight)


@Map
def _sample(first: Expr, *axes: Expr, sampler: Sampler) -> Expr:
    taps = (functools.reduce(_joined, each) for each in itertools.product(*_taps_by_axis(axes, sampler)))
    return functools.reduce(operator.add, (where(t.is_inside, displaced(first, t.offset), 0) * t.weight for t in taps))


def _chosen(taps: Sequence[_Tap], number: Expr) -> _Tap:
    chosen = taps[0]
    for n, tap in enumerate(taps[1:], 1):
        chosen = _Tap(*(where(number == n, new, old) for new, old in zip(tap, chosen, strict=True)))
    return chosen


def _share(value: Expr, *operands: Expr, sampler: Sampler) -> tuple[Expr, Expr]:
    """The operands are the number of a tap along each axis, and then the axes."""
    numbers, axes = operands[: len(sampler.orders)], operands[len(sampler.orders) :]
    tap = functools.reduce(_joined, map(_chosen, _taps_by_axis(axes, sampler), numbers))
    return tap.offset, where(tap.is_inside, value * tap.weight, 0)


_add_shares = Scatter("grid_sample", _share, operator.add)


def _operands(image: Tensor, coordinates: Sequence[Tensor]) -> tuple[Tensor, list[Operand]]:
    """The first pixel of each channel, and the axes, for coordinates of [batch, 1, *points]."""
    image = image.data  # the kernel trusts these sizes, so no other thread may rebind it
    shape, strides, spare = image._meta.shape, image._meta.strides, coordinates[0].ndim - 2
    if 0 in shape[2:]:
        raise rebound_error(image._meta)
    axes: list[Operand] = []
    for axis, coordinate in enumerate(coordinates):
        axes += coordinate, shape[-1 - axis], strides[-1 - axis]
    return restrided(image, shape[:2] + (1,) * spare, strides[:2] + (0,) * spare), axes


def _image_gradient(grad: Tensor, grid: Tensor, sampler: Sampler, image_meta: Meta) -> Tensor:
    return _spread(grad, grid, sampler, image_meta.shape)


def _grid_gradient(image: Tensor, values: Tensor, grid: Tensor, sampler: Sampler) -> Tensor:
    if sampler.mode == "nearest":
        return grid.new_zeros(grid.shape)
    return stack([sampled(image, grid, each).mul_(values).sum(1) for each in sampler.derivatives()], -1)


@differentiable(
    image=_image_gradient,
    grid=lambda grad, image, grid, sampler: _grid_gradient(image, grad, grid, sampler),
)
def sampled(image: Tensor, grid: Tensor, sampler: Sampler) -> Tensor:
    """The image's values at the grid's points, as [batch, channels, *points]. No spatial size of the image is 0."""
    meta = packed_meta(image.dtype, image._meta.shape[:2] + grid._meta.shape[1:-1], image.device)
    # With the channels last, a point's taps are worked out once for all of them. That pays for two copies.
    is_deep = meta.shape[1] >= _MANY_CHANNELS and image._meta.numel <= meta.numel
    layout = CHANNELS_LAST_BY_RANK[image.ndim] if is_deep else MemoryFormat.contiguous_format
    first, axes = _operands(image.contiguous(memory_format=layout) if is_deep else image, grid.unsqueeze(1).unbind(-1))
    result = _sample(first, *axes, out=allocate(meta_like(meta, None, None, layout)), sampler=sampler)
    del first
    return copied(result, meta) if is_deep else result


@differentiable(
    values=lambda grad, grid, sampler: sampled(grad, grid, sampler),
    grid=lambda grad, values, grid, sampler: _grid_gradient(grad, values, grid, sampler),
)
def _spread(values: Tensor, grid: Tensor, sampler: Sampler, shape: Shape) -> Tensor:
    """The transpose of `sampled`: an image of `shape` in which each pixel has its shares of the values."""
    rank, (batch, channels, *sizes) = len(sampler.orders), shape
    # With the channels last, a point's taps are worked out once for a whole vector of them.
    total = values.new_zeros(batch, *sizes, channels, dtype=dtypes.widened(values.dtype)).movedim(-1, 1)
    taps, by_tap = (len(_WEIGHTS[sampler.mode]),) * rank, (..., *[None] * rank)
    first, axes = _operands(total, [each[by_tap] for each in grid.unsqueeze(1).unbind(-1)])
    _add_shares(first, values[by_tap], *(Position.along(taps, axis) for axis in range(rank)), *axes, sampler=sampler)
    return copy(total, out=values.new_empty(shape))
