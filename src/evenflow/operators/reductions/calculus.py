"""Finite differences, numerical gradients and integrals of sampled functions."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.core.dtypes import COMPLEX, NUMBERS
from evenflow.core.shapes import Dims, replaced, wrap_dim, wrap_dims
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import both_given
from evenflow.operators.shape.joining import cat


def _neighbours(input: Tensor, dim: int, gap: int = 1) -> tuple[Tensor, Tensor]:
    """Two views along `dim`: the earlier and the later entry of each pair that lies `gap` apart."""
    count = max(input.shape[dim] - gap, 0)
    return input.narrow(dim, 0, count), input.narrow(dim, input.shape[dim] - count, count)


@op(BOTH)
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each entry minus the one before it, applied `n` times after `prepend` and `append` are joined to the ends."""
    parts = [part for part in (prepend, input, append) if part is not None]
    if not input.ndim or operator.index(n) < 0 or any(part.ndim != input.ndim for part in parts):
        raise RuntimeError(
            f"diff: got n={n} and shapes {[list(part.shape) for part in parts]}; "
            "it takes n >= 0 and tensors with the same number of dimensions, at least one"
        )
    dim = wrap_dim("diff", dim, input.ndim)
    result = cat(parts, dim) if len(parts) > 1 and n else input
    for _ in range(min(n, result.shape[dim])):
        earlier, later = _neighbours(result, dim)
        result = later != earlier if result.dtype is dtypes.bool_ else later - earlier
    return result.clone() if result is input else result


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, float, int]:
    """A tensor and a factor whose product is the area of each trapezoid, and `dim` counted from the front."""
    if not y.ndim:
        raise IndexError(f"{name}: a 0-dim tensor has no dimension to integrate along")
    if x is not None and dx is not None:
        raise both_given(name, "`x`", "`dx`")
    dim = wrap_dim(name, dim, y.ndim)
    heights = operator.add(*_neighbours(y, dim))
    if x is None:
        return heights, 0.5 if dx is None else dx / 2, dim
    require_dtype(name, x.dtype, NUMBERS + COMPLEX, RuntimeError)
    if x.ndim == 1 and len(x) != y.shape[dim]:
        raise RuntimeError(f"{name}: got {len(x)} points in `x` for {y.shape[dim]} samples; it takes one for each")
    shape = replaced([1] * y.ndim, dim, len(x)) if x.ndim == 1 else (*[1] * (y.ndim - x.ndim), *x.shape)
    return heights * diff(x.view(shape), dim=dim), 0.5, dim


@op(FUNCTION, accepts=NUMBERS + COMPLEX, refusal=RuntimeError, aliases=["trapz"])
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral by the trapezoidal rule, of samples taken at `x`, or `dx` apart."""
    areas, factor, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim) * factor if y.shape[dim] else y.new_zeros(replaced(y.shape, dim))


@op(FUNCTION, accepts=NUMBERS + COMPLEX, refusal=RuntimeError)
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The running integral by the trapezoidal rule, up to each sample after the first."""
    areas, factor, dim = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim) * factor


def _slopes(samples: Tensor, spacing: Tensor | float, edge_order: int) -> Tensor:
    """The slope of the parabola through each sample and its neighbours, along the last dimension."""
    count = samples.shape[-1]
    if count <= edge_order:
        raise RuntimeError(f"gradient: got a dimension of size {count}; edge_order {edge_order} needs {edge_order + 1}")
    if not isinstance(spacing, Tensor) or not spacing.ndim:
        steps = samples.new_ones(count - 1) * spacing
    elif spacing.shape == (count,):
        steps = diff(spacing)
    else:
        raise RuntimeError(f"gradient: got coordinates of shape {list(spacing.shape)} for {count} samples")
    chords = diff(samples) / steps
    bends = diff(chords) / (steps[:-1] + steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return cat([first, chords[..., :-1] + bends * steps[:-1], last], -1)


@op(FUNCTION, accepts=tuple(dtype for dtype in NUMBERS + COMPLEX if dtype.is_signed), refusal=RuntimeError)
def gradient(
    input: Tensor,
    *,
    spacing: float | Sequence[float | Tensor] | None = None,
    dim: Dims | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """The estimated slope along each dimension. `spacing` is a step, or for each dimension a step or coordinates."""
    dims = range(input.ndim) if dim is None else wrap_dims("gradient", dim, input.ndim)
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if edge_order not in (1, 2) or len(spacings) != len(dims):
        raise RuntimeError(
            f"gradient: got edge_order {edge_order} and {len(spacings)} spacings for {len(dims)} dimensions; "
            "it takes order 1 or 2, and a spacing for each"
        )
    return tuple(
        _slopes(input.movedim(each, -1), step, edge_order).movedim(-1, each).contiguous()
        for each, step in zip(dims, spacings, strict=True)
    )
