"""The forms of views that share no memory.

`*_copy` returns a copy of the view. `*_scatter` returns a copy of the base, with new values in the viewed part.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from evenflow.core.shapes import wrap_dim
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.copying import detach
from evenflow.operators.shape import complex_views, diagonals, splitting, striding, views
from evenflow.operators.shape.rearranging import packed_copy


def _packed(result: Tensor | tuple[Tensor, ...]) -> Any:
    if isinstance(result, Tensor):
        return packed_copy(result)
    return tuple(map(_packed, result))


def _declare_copy(view: Callable[..., Any]) -> None:
    @functools.wraps(view)
    def copy(*args: Any, **kwargs: Any) -> Any:
        return _packed(view(*args, **kwargs))

    copy.__name__, copy.__doc__ = f"{view.__name__}_copy", f"`{view.__name__}`, copied into contiguous memory."
    op(FUNCTION)(copy)


def _slice(input: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    if not input.ndim:
        raise IndexError("slice: a 0-dim tensor has no dimension to slice")
    dim = wrap_dim("slice", dim, input.ndim)
    if step < 1:
        raise RuntimeError(f"slice: got step {step}; it must be positive")
    span = range(input.shape[dim])[start:end:step]
    return views.sliced(input, dim, span.start, len(span), step)


for _view in (
    detach,
    complex_views.view_as_complex,
    complex_views.view_as_real,
    diagonals.diagonal,
    splitting.split,
    splitting.split_with_sizes,
    splitting.unbind,
    striding.as_strided,
    striding.unfold,
    views.expand,
    views.permute,
    views.select,
    views.squeeze,
    views.t,
    views.transpose,
    views.unsqueeze,
    views.view,
):
    _declare_copy(_view)


@op(BOTH)
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`narrow`, copied into contiguous memory."""
    if dim >= input.ndim:
        raise RuntimeError(f"narrow_copy: got dimension {dim} for a tensor that has {input.ndim}")
    return packed_copy(views.narrow(input, dim, start, length))


@op(FUNCTION)
def alias_copy(input: Tensor) -> Tensor:
    """A contiguous copy."""
    return packed_copy(input)


@op(FUNCTION)
def slice_copy(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    """A contiguous copy of a slice of one dimension."""
    return packed_copy(_slice(input, dim, start, end, step))


def _embedded(name: str, input: Tensor, src: Tensor, part_of: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    part = part_of(result)
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: got a source of shape {list(src.shape)} for a part of shape {list(part.shape)}")
    part.copy_(src)
    return result


@op(BOTH)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of one entry of a dimension."""
    return _embedded("select_scatter", input, src, lambda whole: whole.select(dim, index))


@op(BOTH)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in place of a slice of one dimension."""
    return _embedded("slice_scatter", input, src, lambda whole: _slice(whole, dim, start, end, step))


@op(BOTH)
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` in place of a diagonal."""
    return _embedded("diagonal_scatter", input, src, lambda whole: whole.diagonal(offset, dim1, dim2))
