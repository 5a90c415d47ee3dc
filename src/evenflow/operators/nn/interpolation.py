"""Resizing signals, images and volumes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TypeVar

from evenflow.core import dtypes, strides
from evenflow.core.dtypes import DTypes
from evenflow.core.meta import packed_meta
from evenflow.core.shapes import Shape
from evenflow.engine.dispatch.publishing import published
from evenflow.engine.dispatch.registry import FUNCTIONAL, op, require_dtype
from evenflow.engine.kernels import Map, Position
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.expr import Expr
from evenflow.formula.primitives import minimum
from evenflow.operators.creation.copying import separate_copy
from evenflow.operators.indexing.lookup import gathered, slices_lookup
from evenflow.operators.nn.interpolation_taps import resampled, resampled_bytes, taps_for

T = TypeVar("T")
Sizes = int | Sequence[int] | None
Factors = float | Sequence[float] | None

_PIXELS: DTypes = (dtypes.uint8, *dtypes.FLOATS)
_UNFILTERED = ("nearest", "nearest-exact", "area")
# The other modes: each one's filter, and how many dimensions it resizes.
_FILTERED = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}


def _each(name: str, value: T | Sequence[T], count: int) -> Sequence[T]:
    values = value if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise ValueError(f"interpolate: `{name}` has {len(values)} entries for {count} spatial dimensions")
    return values


def _geometry(old: Shape, size: Sizes, scale_factor: Factors, recompute: bool | None) -> tuple[Shape, list[float]]:
    """The new sizes, and for each dimension the spacing of the new entries, measured in old entries."""
    if scale_factor is not None and size is None:
        factors = [float(factor) for factor in _each("scale_factor", scale_factor, len(old))]
        new = tuple(math.floor(length * factor) for length, factor in zip(old, factors, strict=True))
    elif size is not None and scale_factor is None and not recompute:
        new, recompute = tuple(map(operator.index, _each("size", size, len(old)))), True
    else:
        raise ValueError("interpolate: it takes either `size`, or `scale_factor` and perhaps `recompute_scale_factor`")
    if min(old + new, default=1) < 1:
        raise RuntimeError(f"interpolate: cannot resize {list(old)} to {list(new)}; all sizes must be positive")
    return new, [a / b for a, b in zip(old, new, strict=True)] if recompute else [1 / factor for factor in factors]


def _require_mode(mode: str, spatial: int, align_corners: bool | None, antialias: bool) -> None:
    if mode in _UNFILTERED and align_corners is not None:
        raise ValueError(f"interpolate: got align_corners in mode {mode!r}; it applies to {', '.join(_FILTERED)}")
    if antialias and (mode not in ("bilinear", "bicubic", "lanczos") or spatial != 2):
        raise ValueError("interpolate: antialias takes 4 dimensions, and the mode bilinear, bicubic or lanczos")
    modes = [*_UNFILTERED, *(name for name, (_, count) in _FILTERED.items() if count == spatial)]
    if not 1 <= spatial <= 3:
        raise NotImplementedError(f"interpolate: got {spatial + 2} dimensions; it takes 3, 4 or 5")
    if mode not in modes:
        raise NotImplementedError(f"interpolate: got mode {mode!r}; {spatial + 2} dimensions take {', '.join(modes)}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' takes antialias=True, and no align_corners")


@Map
def _nearest_index(entry: Expr, size: Expr, scale: Expr, margin: Expr) -> Expr:
    return minimum(((entry.to(dtypes.float32) + margin) * scale).to(dtypes.int64), size - 1)


def _nearest(input: Tensor, sizes: Shape, scales: Sequence[float], is_exact: bool) -> Tensor:
    indices = []
    for number, (old, new, scale) in enumerate(zip(input.shape[2:], sizes, scales, strict=True)):
        if not is_exact and len(sizes) == 2 and sum(sizes) <= 128 and new in (old, 2 * old):
            scale = old / new  # PyTorch ignores the scale factor for these small images
        entries = Position.along(sizes, number)
        index = allocate(packed_meta(dtypes.int64, entries.shape, input.device))
        indices.append(_nearest_index(entries, old, scale, 0.5 if is_exact else 0.0, out=index))
    lookup = slices_lookup("interpolate", input._meta.shape, tuple(range(2, input.ndim)), sizes)
    layout = strides.in_format("interpolate", lookup.shape, input._meta.memory_format)
    return gathered(input, indices, lookup._replace(strides=layout))


def _filtered(
    input: Tensor, sizes: Shape, scales: Sequence[float], filter: str, align_corners: bool, antialias: bool
) -> Tensor:
    is_bytes, memory_format = input.dtype is dtypes.uint8, input._meta.memory_format
    result = input.to(dtypes.widened(input.dtype))
    for dim in reversed(range(2, input.ndim)):
        old, new, scale = input.shape[dim], sizes[dim - 2], scales[dim - 2]
        if align_corners:
            scale = (old - 1) / (new - 1) if new > 1 else 0.0
        # Only PyTorch's plain bicubic mode applies a scale factor that leaves the size unchanged.
        if new != old or (filter == "cubic" and scale != 1 and not antialias and not is_bytes):
            taps = taps_for(result, dim, new, scale, filter, align_corners, antialias)
            result = (resampled_bytes if is_bytes else resampled)(result, dim, *taps, memory_format)
    return (
        separate_copy(input, memory_format) if result is input else result.to(input.dtype, memory_format=memory_format)
    )


@op(FUNCTIONAL)
def interpolate(
    input: Tensor,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the batch and the channels, to a size or by a factor.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" and "lanczos".
    """
    sizes, scales = _geometry(input._meta.shape[2:], size, scale_factor, recompute_scale_factor)
    _require_mode(mode, len(sizes), align_corners, antialias)
    if mode == "area":
        pooled: Tensor = published(FUNCTIONAL, f"adaptive_avg_pool{len(sizes)}d")(input, sizes)
        return pooled
    if not input.shape[1]:
        raise RuntimeError(f"interpolate: got shape {list(input.shape)}; only the batch may be empty")
    accepts = (dtypes.uint8, dtypes.float32, dtypes.float64) if antialias else _PIXELS
    require_dtype("interpolate", input.dtype, dtypes.FLOATS if mode in ("linear", "trilinear") else accepts)
    if mode in _FILTERED:
        return _filtered(input, sizes, scales, _FILTERED[mode][0], bool(align_corners), antialias)
    return _nearest(input, sizes, scales, mode == "nearest-exact")


@op(FUNCTIONAL)
def upsample(
    input: Tensor,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@op(FUNCTIONAL)
def upsample_nearest(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    """`interpolate` in the mode "nearest"."""
    return interpolate(input, size, scale_factor)


@op(FUNCTIONAL)
def upsample_bilinear(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    """`interpolate` in the mode "bilinear", with the corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", True)
