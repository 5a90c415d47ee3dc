"""Resizing one dimension: each new entry is a weighted sum of a few old ones, its taps."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.shapes import replaced
from evenflow.core.strides import MemoryFormat
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.kernels import Map, Operand, Position, Reduction, Scatter
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.elementary import sin
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import bounded_index, copysign, displaced, floor, maximum, minimum

# How many entries each filter reaches to either side.
RADIUS = {"linear": 1, "cubic": 2, "lanczos": 3}


class Taps(NamedTuple):
    """The indices and weights of the taps, as matrices with a row for each tap and a column for each new entry.

    An entry that has fewer taps than others is filled up with the index -1. A weight of 0 would not stop a NaN.
    """

    indices: Tensor
    weights: Tensor


def _cubic_near(distance: Expr, slope: float) -> Expr:
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def _cubic_far(distance: Expr, slope: float) -> Expr:
    return ((slope * distance - 5 * slope) * distance + 8 * slope) * distance - 4 * slope


def _neighbour_weights(fraction: Expr, filter: str) -> dict[int, Expr]:
    """The weights of the entries around a point that lies `fraction` past entry 0."""
    if filter == "linear":
        return {0: 1 - fraction, 1: fraction}
    return {
        -1: _cubic_far(fraction + 1, -0.75),
        0: _cubic_near(fraction, -0.75),
        1: _cubic_near(1 - fraction, -0.75),
        2: _cubic_far(2 - fraction, -0.75),
    }


def _clamped(value: Expr, highest: Expr | int) -> Expr:
    return minimum(maximum(value, 0), highest)


@Map
def _point_taps(
    tap: Expr, entry: Expr, size: Expr, scale: Expr, margin: Expr, *, filter: str, real: DType
) -> tuple[Expr, Expr]:
    point = (entry.to(real) + margin) * scale - margin
    point = maximum(point, 0) if filter == "linear" else point
    below = minimum(floor(point).to(dtypes.int64), size - 1)
    index = maximum(below + 1 - RADIUS[filter], 0) + tap
    # A neighbour that lies outside the input adds its weight to the entry at that edge.
    neighbours = _neighbour_weights(_clamped(point - below.to(real), 1), filter)
    first, *rest = (where(_clamped(below + n, size - 1) == index, weight, 0) for n, weight in neighbours.items())
    return where(index <= minimum(below + RADIUS[filter], size - 1), index, -1), sum(rest, first)


def _sinc(x: Expr) -> Expr:
    return where(x == 0, 1, sin(x * math.pi) / (x * math.pi))


def _response(distance: Expr, filter: str) -> Expr:
    if filter == "linear":
        return 1 - distance
    if filter == "cubic":
        return where(distance < 1, _cubic_near(distance, -0.5), _cubic_far(distance, -0.5))
    return _sinc(distance) * _sinc(distance / RADIUS[filter])


@Map
def _area_taps(tap: Expr, entry: Expr, size: Expr, scale: Expr, *, filter: str, real: DType) -> tuple[Expr, Expr]:
    centre, stretch = (entry.to(real) + 0.5) * scale, maximum(scale.to(real), 1)
    index = maximum((centre - stretch * RADIUS[filter] + 0.5).to(dtypes.int64), 0) + tap
    distance = abs(index.to(real) - centre + 0.5) / stretch
    is_tap = index < minimum((centre + stretch * RADIUS[filter] + 0.5).to(dtypes.int64), size)
    return where(is_tap, index, -1), where(is_tap & (distance < RADIUS[filter]), _response(distance, filter), 0)


def taps_for(
    input: Tensor, dim: int, size: int, scale: float, filter: str, align_corners: bool, antialias: bool
) -> Taps:
    """The taps for `size` new entries that lie `scale` old ones apart. `antialias` widens the filter to match."""
    old, real = input.shape[dim], input.dtype if input.dtype.is_floating_point else dtypes.float64
    count = 2 * math.ceil(RADIUS[filter] * max(scale, 1)) + 1 if antialias else 2 * RADIUS[filter]
    shape = (min(count, old), size)
    taps = Taps(*(allocate(packed_meta(dtype, shape, input.device)) for dtype in (dtypes.int64, real)))
    operands = (Position.along(shape, 0), Position.along(shape, 1), old, scale)
    if antialias:
        _area_taps.several(*operands, out=taps, filter=filter, real=real)
        taps.weights.div_(taps.weights.sum(0))
    else:
        _point_taps.several(*operands, 0.0 if align_corners else 0.5, out=taps, filter=filter, real=real)
    return taps


def _weighted(first: Expr, index: Expr, weight: Expr, size: Expr, stride: Expr) -> Expr:
    value = displaced(first, bounded_index(index, size, wrap=False, reports=False) * stride)
    return where(index < 0, 0, value.to(weight.dtype) * weight)


def _share(value: Expr, index: Expr, weight: Expr, size: Expr, stride: Expr) -> tuple[Expr, Expr]:
    return bounded_index(index, size, wrap=False, reports=False) * stride, where(index < 0, 0, value * weight)


_WEIGHTED_SUM = Reduction("interpolate", _weighted, operator.add, [0])
_add_shares = Scatter("interpolate", _share, operator.add)


def _tap_operands(old: Tensor, dim: int, indices: Tensor, weights: Tensor) -> tuple[Tensor, list[Operand]]:
    """The first entry of `old` along `dim`, and the other operands of a formula over [tap, *new shape]."""
    old = old.data  # the kernel trusts these sizes, so no other thread may rebind it
    meta, (count, size) = old._meta, indices.shape
    tables = (each.view(count, *replaced((1,) * old.ndim, dim, size)) for each in (indices, weights))
    return restrided(old, replaced(meta.shape, dim, 1), meta.strides), [*tables, meta.shape[dim], meta.strides[dim]]


def _spread_gradient(grad: Tensor, dim: int, indices: Tensor, weights: Tensor) -> Tensor:
    return resampled(grad, dim, indices, weights, grad._meta.memory_format)


@differentiable(values=_spread_gradient)
def _spread(values: Tensor, dim: int, indices: Tensor, weights: Tensor, like: Meta) -> Tensor:
    """The transpose of `resampled`: each old entry gets its shares of the new ones."""
    result = allocate(packed_meta(values.dtype, like.shape, like.device, like.memory_format)).zero_()
    first, operands = _tap_operands(result, dim, indices, weights)
    _add_shares(first, values, *operands)
    return result


@differentiable(input=lambda grad, dim, indices, weights, input_meta: _spread(grad, dim, indices, weights, input_meta))
def resampled(input: Tensor, dim: int, indices: Tensor, weights: Tensor, memory_format: MemoryFormat) -> Tensor:
    """The weighted sums along `dim`, in the dtype of the weights. `input` may not be empty along it."""
    shape = replaced(input._meta.shape, dim, indices.shape[1])
    result = allocate(packed_meta(weights.dtype, shape, input.device, memory_format))
    first, operands = _tap_operands(input, dim, indices, weights)
    _WEIGHTED_SUM.reduce((0,), first, *operands, out=[result.data[None]])
    return result


@Map
def _fixed_point(weight: Expr, unit: Expr) -> Expr:
    return (weight * unit + copysign(0.5, weight)).to(dtypes.int32)


@Map
def _byte(total: Expr, bits: Expr) -> Expr:
    return _clamped(((total >> (bits - 1)) + 1) >> 1, 255).to(dtypes.uint8)


def resampled_bytes(input: Tensor, dim: int, indices: Tensor, weights: Tensor, memory_format: MemoryFormat) -> Tensor:
    """`resampled` for uint8, as PyTorch rounds it: the weights are 16-bit fixed-point numbers."""
    largest = float(weights.max())
    bits = next((n for n in range(1, 22) if largest * 2 ** (n + 1) + 0.5 >= 2**15), 22)
    return _byte(resampled(input, dim, indices, _fixed_point(weights, 2**bits), memory_format), bits)
