"""Sampling images and volumes at arbitrary points. Coordinates run from -1 to 1, and are ordered x, y, z."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.dtypes import FLOATS
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.creation.ranges import linspace
from evenflow.operators.nn.grid_kernels import Sampler, sampled

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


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
    return sampled(input, grid, Sampler(mode, padding_mode, bool(align_corners), (0,) * (input.ndim - 2)))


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
