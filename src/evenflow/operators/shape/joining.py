"""Ops that join several tensors into one: `cat`, `stack` and their variants."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core import strides
from evenflow.core.meta import Meta, packed_meta, shape_cache
from evenflow.core.promotion import promote_types
from evenflow.core.shapes import Shape, replaced, wrap_dim
from evenflow.core.strides import MemoryFormat, Strides
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import FUNCTION, op
from evenflow.engine.tensor import Tensor, allocate
from evenflow.operators.shape.reshaping import at_least
from evenflow.operators.shape.views import unsqueezed_meta
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Access, Launch, Place, Step

_PARTS_PER_LAUNCH = 64


class _Layout(NamedTuple):
    """Where the parts go in the result."""

    result: Meta
    dim: int
    lengths: Shape  # of each part along `dim`
    parts: Sequence[Meta]
    launches: Sequence[Launch]


def listed_tensors(name: str, tensors: Sequence[Tensor], when_empty: type[Exception] = RuntimeError) -> list[Tensor]:
    """A user's list or tuple of tensors as a list, checked to hold only tensors and at least one."""
    if not isinstance(tensors, (list, tuple)) or not all(map(isinstance, tensors, itertools.repeat(Tensor))):
        raise TypeError(f"{name}: the argument must be a list or tuple of tensors only")
    if not tensors:
        raise when_empty(f"{name}: got no tensors; it takes at least one")
    return list(tensors)


def _joined(parts: Sequence[Meta], dim: int) -> tuple[Meta, int, Shape]:
    """The meta of the result of `cat`, the dimension counted from the front, and each part's length along it."""
    # An empty vector may be joined with tensors of any shape.
    shapes = [part.shape for part in parts if part.shape != (0,)]
    if () in shapes:
        raise RuntimeError("cat: a 0-dim tensor has no dimension to join along; use stack")
    dim, reference = (wrap_dim("cat", dim, len(shapes[0])), shapes[0]) if shapes else (0, (0,))
    before, after, lengths = reference[:dim], reference[dim + 1 :], []
    dtype, memory_format = parts[0].dtype, parts[0].memory_format
    for part in parts:
        if (shape := part.shape) != (0,) and (len(shape) <= dim or shape[:dim] != before or shape[dim + 1 :] != after):
            raise RuntimeError(f"cat: got shapes {list(reference)} and {list(shape)}; only dimension {dim} may differ")
        lengths.append(0 if shape == (0,) else shape[dim])
        if part.dtype is not dtype:
            dtype = promote_types(dtype, part.dtype)
        if part.memory_format is not memory_format:
            memory_format = MemoryFormat.contiguous_format
    result = packed_meta(dtype, (*before, sum(lengths), *after), kernels.device_of("cat", parts), memory_format)
    return result, dim, tuple(lengths)


@shape_cache
def _cat_layout(parts: tuple[Meta, ...], dim: int) -> _Layout:
    result, dim, lengths = _joined(parts, dim)
    return _Layout(result, dim, lengths, parts, _copies(result, result.strides, result.strides[dim], parts, lengths))


@shape_cache
def _stack_layout(parts: tuple[Meta, ...], dim: int) -> _Layout:
    shape = parts[0].shape
    dim = wrap_dim("stack", dim, len(shape) + 1)
    for part in parts:
        if part.shape != shape:
            raise RuntimeError(f"stack: got shapes {list(shape)} and {list(part.shape)}; all must be equal")
    joined, _, _ = _joined([unsqueezed_meta(part, dim) for part in parts] if dim == len(shape) else parts, dim)
    # The result has the memory layout that `cat` would give it.
    stacked = (*shape[:dim], len(parts), *shape[dim:])
    result = joined.restrided(stacked, strides.reshaped(joined.shape, joined.strides, stacked) or ())
    lengths = (1,) * len(parts)
    launches = _copies(result, replaced(result.strides, dim), result.strides[dim], parts, lengths)
    return _Layout(result, dim, lengths, parts, launches)


def _copies(result: Meta, steps: Strides, pitch: int, parts: Sequence[Meta], lengths: Shape) -> list[Launch]:
    """The launches that fill the result. Each takes it and the next `_PARTS_PER_LAUNCH` parts.

    In the result, a part has the strides `steps`, and the next one starts `pitch` times its length further on.
    """
    backend, target, launches, offset = backend_of(result.device), [Access(result.dtype, steps)], [], 0
    copies: dict[Meta, Launch] = {}
    for start in range(0, len(parts), _PARTS_PER_LAUNCH):
        chain, own = [], parts[start : start + _PARTS_PER_LAUNCH]
        for number, part in enumerate(own):
            if part.numel:
                if part not in copies:
                    program, source = kernels.copy.program([part], result.dtype), [kernels.access(part, part.shape)]
                    copies[part] = kernels.families_for(result.device, program).map(program, part.shape, target, source)
                chain.append(Step(copies[part], (Place(0, offset), Place(1 + number))))
            offset += pitch * lengths[start + number]
        launches.append(backend.expecting(backend.chain(chain, 1 + len(own)), (result, *own)))
    return launches


def _assembled(tensors: Sequence[Tensor], layout: _Layout) -> Tensor:
    result = allocate(layout.result)
    for number, launch in enumerate(layout.launches):
        launch(result, *tensors[number * _PARTS_PER_LAUNCH : (number + 1) * _PARTS_PER_LAUNCH])
    return result


def _cat_gradient(grad: Tensor, layout: _Layout) -> list[Tensor]:
    parts = zip(grad.split_with_sizes(layout.lengths, layout.dim), layout.parts, strict=True)
    return [part if meta.numel else part.reshape(meta.shape) for part, meta in parts]


@differentiable(tensors=_cat_gradient)
def _cat(tensors: list[Tensor], layout: _Layout) -> Tensor:
    return _assembled(tensors, layout)


@differentiable(tensors=lambda grad, layout: grad.unbind(layout.dim))
def _stack(tensors: list[Tensor], layout: _Layout) -> Tensor:
    return _assembled(tensors, layout)


@op(FUNCTION, aliases=["concat", "concatenate"])
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have."""
    parts = listed_tensors("cat", tensors, ValueError)
    return _cat(parts, _cat_layout(tuple([part._meta for part in parts]), operator.index(dim)))


@op(FUNCTION)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    parts = listed_tensors("stack", tensors)
    return _stack(parts, _stack_layout(tuple([part._meta for part in parts]), operator.index(dim)))


@op(FUNCTION)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the columns. Vectors are joined end to end."""
    parts = [at_least(1, each) for each in listed_tensors("hstack", tensors)]
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@op(FUNCTION, aliases=["row_stack"])
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the rows. A vector is one row."""
    return cat([at_least(2, each) for each in listed_tensors("vstack", tensors)])


@op(FUNCTION)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension. Tensors with fewer dimensions first go through `atleast_3d`."""
    return cat([at_least(3, each) for each in listed_tensors("dstack", tensors)], 2)


@op(FUNCTION)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the columns. A vector is one column."""
    parts = listed_tensors("column_stack", tensors)
    return cat([part if part.ndim > 1 else part.reshape(part.numel(), 1) for part in parts], 1)
