"""The two primitives under every indexed op: gather and scatter. Each is the other's derivative."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from evenflow.core import dtypes
from evenflow.core.checking import CHECKING
from evenflow.core.dtypes import DTypes
from evenflow.core.meta import Meta, shape_cache
from evenflow.core.scalars import Scalar
from evenflow.core.shapes import Shape
from evenflow.core.strides import Strides
from evenflow.engine import indexed
from evenflow.engine.autograd.derivatives import differentiable, mutating
from evenflow.engine.dispatch.checks import call_checking_overflow
from evenflow.engine.indexed import Combine, replace
from evenflow.engine.overlap import overlaps
from evenflow.engine.tensor import Tensor, raw_view, view_of

T = TypeVar("T")

INDEX_DTYPES: DTypes = (dtypes.int32, dtypes.int64)


class Lookup(NamedTuple):
    """Which elements of a tensor some indices select, and in what shape. A 0-dim tensor counts as a vector."""

    op: str
    dims: Shape  # of the tensor, one for each index
    shape: Shape  # of the selection
    axes: tuple[int | None, ...]  # for each selection dimension, the tensor dimension that it runs along, or None
    trailing: int = 0  # how many dimensions of the selection come after those of the indices
    wrap: bool = False  # whether negative indices count from the end
    error: type[Exception] = IndexError
    strides: Strides | None = None  # of what `gathered` returns, if that is not contiguous


@shape_cache
def slices_lookup(
    op: str, shape: Shape, dims: Shape, index_shape: Shape, wrap: bool = False, error: type[Exception] = IndexError
) -> Lookup:
    """The lookup in which indices that broadcast to `index_shape` select whole slices.

    In the selection, `index_shape` replaces `dims` if they are adjacent, and otherwise comes first.
    """
    others = [dim for dim in range(len(shape)) if dim not in dims]
    insert_at = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    before, after = others[:insert_at], others[insert_at:]
    sizes = (*(shape[dim] for dim in before), *index_shape, *(shape[dim] for dim in after))
    return Lookup(op, dims, sizes, (*before, *[None] * len(index_shape), *after), len(after), wrap, error)


def elements_lookup(op: str, input: Tensor, dim: int, index: Tensor) -> Lookup:
    """The lookup of `gather`: an entry of `index` gives the coordinate along `dim`, and its position gives the rest."""
    shape, sizes = index._meta.shape, input._meta.shape or (1,)
    if not index._meta.numel:
        return Lookup(op, (dim,), shape, (None,) * len(shape))
    require_index(op, index)
    if len(shape or (1,)) != len(sizes) or any(size > sizes[d] for d, size in enumerate(shape) if d != dim):
        raise RuntimeError(
            f"{op}: got an index of shape {list(shape)} for a tensor of shape {list(input.shape)}; it takes one with "
            f"as many dimensions, none of them larger but for dimension {dim}"
        )
    return Lookup(op, (dim,), shape, tuple(None if d == dim else d for d in range(len(shape))), error=RuntimeError)


def require_index(
    op: str, index: Tensor, accepts: DTypes = INDEX_DTYPES, refusal: type[Exception] = RuntimeError
) -> None:
    if index._meta.dtype not in accepts:
        raise refusal(f"{op}: got an index of {index.dtype.name}; it takes {dtypes.listed(accepts)}")


def require_vector(op: str, index: Tensor, refusal: type[Exception] = IndexError) -> None:
    if index.ndim > 1:
        raise refusal(f"{op}: got an index of shape {list(index.shape)}; it takes a vector or a 0-dim tensor")


@shape_cache
def _arranged(meta: Meta, lookup: Lookup) -> Meta:
    """The meta that `indexed` takes: first the dimensions to select from, then those of the selection."""
    sizes, steps = meta.shape or (1,), meta.strides or (1,)
    selected = [(sizes[dim], steps[dim]) for dim in lookup.dims]
    kept = [
        (min(size, 1), 0) if dim is None else (size, steps[dim])
        for size, dim in zip(lookup.shape, lookup.axes, strict=True)
    ]
    return meta.restrided(*zip(*selected, *kept, strict=True))


@shape_cache
def _aligned_meta(index: Meta, trailing: int) -> Meta:
    """The meta of an index with `trailing` dimensions of size 1 appended, so that it broadcasts with the selection."""
    return index.restrided(index.shape + (1,) * trailing, index.strides + (1,) * trailing)


def _aligned(indices: Sequence[Tensor], trailing: int) -> Sequence[Tensor]:
    return (
        [raw_view(each, _aligned_meta(each._meta, trailing), each._offset) for each in indices] if trailing else indices
    )


def summed(values: Tensor, indices: Sequence[Tensor], lookup: Lookup, shape: Shape) -> Tensor:
    """A tensor of zeros of `shape`, with each value added to the element that `gathered` would read it from."""
    return scatter_into(values.new_zeros(shape), indices, values, lookup, operator.add)


@differentiable(source=lambda grad, indices, lookup, source_meta: summed(grad, indices, lookup, source_meta.shape))
def gathered(source: Tensor, indices: Sequence[Tensor], lookup: Lookup) -> Tensor:
    """A copy of the selection."""
    arranged = raw_view(source, _arranged(source._meta, lookup), source._offset)
    indices = _aligned(indices, lookup.trailing)
    return indexed.gather(lookup.op, arranged, indices, wrap=lookup.wrap, error=lookup.error, strides=lookup.strides)


def _target_gradient(grad: Tensor, indices: Sequence[Tensor], lookup: Lookup, combine: Combine) -> Tensor:
    return scatter_into(grad.clone(), indices, 0, lookup) if combine is replace else grad


@mutating(target=_target_gradient, values=lambda grad, indices, lookup: gathered(grad, indices, lookup))
def _scatter(
    target: Tensor, indices: Sequence[Tensor], values: Tensor | Scalar, lookup: Lookup, combine: Combine
) -> Tensor:
    arranged = view_of(target, _arranged(target._meta, lookup), target._offset)
    indices = _aligned(indices, lookup.trailing)
    return indexed.scatter(lookup.op, arranged, indices, values, combine, wrap=lookup.wrap, error=lookup.error)


def scatter_into(
    target: Tensor, indices: Sequence[Tensor], values: Tensor | Scalar, lookup: Lookup, combine: Combine = replace
) -> Tensor:
    """Combine the selection, in place, with values that broadcast to it. Only `replace` and `add` have a gradient."""
    indices = [unshared(lookup.op, target, index) for index in indices]
    values = unshared(lookup.op, target, values)
    if CHECKING.enabled and target.dtype in dtypes.INTEGERS and combine in (operator.add, operator.mul):
        # A trial on a copy, so that an overflow is found before the target is written.
        call_checking_overflow(lookup.op, lambda a, b: _scatter(a.clone(), indices, b, lookup, combine), target, values)
    return _scatter(target, indices, values, lookup, combine)


def unshared(op: str, target: Tensor, source: T) -> T | Tensor:
    """`source`, or a copy of it if it overlaps `target`. An overlap that PyTorch refuses raises an error."""
    if not isinstance(source, Tensor) or not overlaps(target, source):
        return source
    if source is target or (target._meta.is_dense and source._meta.is_dense and target._buffer is source._buffer):
        raise RuntimeError(f"{op}: an input and the written-to tensor share memory; clone the input first")
    return source.clone()
