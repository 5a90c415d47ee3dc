"""Sampling images and volumes at arbitrary points. Coordinates run from -1 to 1, and are ordered x, y, z."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.shapes import replaced
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.creation.ranges import arange, linspace
from evenflow.operators.nn.interpolation_taps import neighbour_weights
from evenflow.operators.shape.joining import stack

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


class _Axis(NamedTuple):
    """One dimension of the image, and how points on it are read."""

    size: int
    padding: str
    align_corners: bool

    def point(self, coordinate: Tensor) -> Tensor:
        """The point, in pixels, that a coordinate in [-1, 1] stands for."""
        if self.align_corners:
            return (coordinate + 1) * ((self.size - 1) / 2)
        return (coordinate + 1) * (self.size / 2) - 0.5

    def padded(self, point: Tensor) -> Tensor:
        """The point that is read for `point` under the padding mode."""
        if self.padding == "zeros":
            return point
        low, span = (0, self.size - 1) if self.align_corners else (-0.5, self.size)
        if self.padding == "reflection" and span:
            phase = (point - low).abs() % (2 * span)
            point = phase.where(phase < span, 2 * span - phase) + low
        # Unlike `clamp`, this sends NaN to 0, and no gradient to a point on the border.
        return point.where(point > 0, 0).masked_fill(point >= self.size - 1, self.size - 1)

    def neighbours(self, coordinate: Tensor, mode: str) -> tuple[Tensor, Tensor]:
        """The pixels that each point reads, stacked along a new first dimension, and their weights."""
        point = self.point(coordinate) if mode == "bicubic" else self.padded(self.point(coordinate))
        if mode == "nearest":
            # The weight is 1, but is computed from the point so that the grid stays in the autograd graph.
            return point.detach().round()[None], 1 + 0 * point.sign()[None]
        below = point.detach().floor()
        weights = neighbour_weights(point - below, "cubic" if mode == "bicubic" else "linear")
        entries = stack([below + n for n in weights])
        return self.padded(entries) if mode == "bicubic" else entries, stack(list(weights.values()))


def _require_grid(input: Tensor, grid: Tensor, mode: str) -> None:
    spatial = input.ndim - 2
    if spatial not in (2, 3) or grid.ndim != input.ndim or (grid.shape[0], grid.shape[-1]) != (len(input), spatial):
        raise RuntimeError(
            f"grid_sample: got shape {list(input.shape)} and a grid of {list(grid.shape)}; "
            "it takes [N, C, H, W] with [N, h, w, 2], or [N, C, D, H, W] with [N, d, h, w, 3]"
        )
    if 0 in input.shape[2:] or (mode == "bicubic" and spatial == 3):
        raise RuntimeError(f"grid_sample: cannot sample shape {list(input.shape)} in mode {mode!r}")
    require_dtype("grid_sample", input.dtype, FLOATS)
    require_same_dtype("grid_sample", input._meta, grid._meta)


@op(FUNCTIONAL)
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of a batch of images or volumes at the points of a grid."""
    if mode not in _MODES or padding_mode not in _PADDINGS:
        raise ValueError(
            f"grid_sample: got {mode!r} and {padding_mode!r}; it takes one each of {_MODES} and {_PADDINGS}"
        )
    _require_grid(input, grid, mode)
    spatial, grid = input.ndim - 2, grid.to(dtypes.widened(grid.dtype))
    indices = [arange(len(input), device=input.device).view(-1, *[1] * spatial)]
    weight, inside = grid.new_ones(()), grid.new_ones((), dtype=dtypes.bool_)
    for number, size in enumerate(input.shape[2:]):
        entries, weights = _Axis(size, padding_mode, bool(align_corners)).neighbours(grid[..., -1 - number], mode)
        # The neighbours along each axis get a leading dimension of their own.
        shape = (*replaced((1,) * spatial, number, len(entries)), *grid.shape[:-1])
        exists = ((entries >= 0) & (entries < size)).reshape(shape)
        indices.append(entries.reshape(shape).where(exists, 0).to(dtypes.int64))
        weight, inside = weight * weights.reshape(shape), inside & exists
    values = input.movedim(1, -1)[tuple(indices)].where(inside[..., None], 0)
    return (values * weight[..., None]).sum(tuple(range(spatial))).movedim(-1, 1).contiguous().to(input.dtype)


@op(FUNCTION, aliases=["grid_sampler_2d", "grid_sampler_3d"])
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sample`, with the modes given by number."""
    if not (0 <= interpolation_mode < len(_MODES) and 0 <= padding_mode < len(_PADDINGS)):
        raise RuntimeError(f"grid_sampler: got modes {interpolation_mode} and {padding_mode}; each is 0, 1 or 2")
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners)


@op(FUNCTIONAL, accepts=FLOATS, refusal=ValueError)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies a batch of affine maps, for a result of shape `size`."""
    spatial = len(size) - 2
    if spatial not in (2, 3):
        raise NotImplementedError(f"affine_grid: got size {list(size)}; it takes 4 or 5 entries")
    if theta.shape[1:] != (spatial, spatial + 1) or min(size) < 1:
        raise ValueError(
            f"affine_grid: got theta of shape {list(theta.shape)} and size {list(size)}; "
            f"it takes [N, {spatial}, {spatial + 1}] and positive sizes"
        )
    if len(theta) != size[0]:
        raise RuntimeError(f"affine_grid: got {len(theta)} maps for a batch of {size[0]}")
    points = theta.new_ones(*size[2:], spatial + 1)
    for number, length in enumerate(reversed(size[2:])):
        reach = (length - 1) / (length - 1 if align_corners and length > 1 else length)
        line = linspace(-reach, reach, length, dtype=theta.dtype, device=theta.device)
        points[..., number] = line.view(-1, *[1] * number)
    return points.view(-1, spatial + 1).matmul(theta.transpose(1, 2)).reshape(size[0], *size[2:], spatial)
