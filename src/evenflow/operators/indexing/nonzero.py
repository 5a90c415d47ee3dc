"""`nonzero`, which turns a mask into indices, and the ops built on it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal, overload

import numpy as np

from evenflow.core import dtypes
from evenflow.core.meta import packed_meta
from evenflow.core.shapes import Shape, broadcast
from evenflow.engine import indexed
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, op
from evenflow.engine.kernels import Map, Position, Scatter
from evenflow.engine.overlap import apart_from, require_distinct_elements
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr
from evenflow.formula.integers import truncated_divmod
from evenflow.formula.primitives import minimum
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.creation.interop import host_array
from evenflow.operators.creation.ranges import arange
from evenflow.operators.indexing.lookup import gathered, scatter_into, slices_lookup
from evenflow.operators.reductions.sums import NONZERO
from evenflow.operators.shape.joining import cat
from evenflow.operators.shape.rearranging import packed_copy
from evenflow.runtime import backend_of

_CHUNK = 1 << 16  # elements of a mask whose running counts are held at once
_HOST_CHUNK = 1 << 18

_is_nonzero = Map(lambda x: x.to(dtypes.bool_))


def _next_index(count: Expr, earlier: Expr, index: Expr, start: Expr, found: Expr) -> tuple[Expr, Expr]:
    return minimum(count + earlier, found), index + start + 1


_scatter_next_index = Scatter("nonzero", _next_index, indexed.replace)


@Map
def _split_coordinate(position: Expr, size: Expr) -> tuple[Expr, Expr]:
    return truncated_divmod(position, size)


def _flat_indices(mask: Tensor) -> Tensor:
    """The indices of the nonzero elements of the flattened mask."""
    length, flat = mask._meta.numel, mask._alias().reshape(-1)
    if backend_of(flat.device).is_host:
        # NumPy does this serial job in one pass. It gets private masks, as it must not see one change meanwhile.
        starts = range(0, length or 1, _HOST_CHUNK)
        parts = [np.flatnonzero(host_array(_is_nonzero(flat[start : start + _HOST_CHUNK]))) for start in starts]
        for start, part in zip(starts, parts, strict=True):
            part += start
        indices = allocate(packed_meta(dtypes.int64, (sum(map(len, parts)),), flat.device))
        np.concatenate(parts, out=host_array(indices))
        return indices
    found = int(NONZERO.reduce((0,), flat)[0])
    indices, earlier = (flat.new_zeros(shape, dtype=dtypes.int64) for shape in ((found + 1,), ()))
    # The last index whose running count is k comes just before nonzero element k, counted from 0. So each index
    # writes its successor to its running count, and the last write wins.
    for start in range(0, length, _CHUNK):
        (counts,) = NONZERO.scan(0, flat[start : start + _CHUNK])
        _scatter_next_index(indices[:1], counts, earlier, Position(counts._meta.shape, (1,)), start, found)
        earlier += counts[-1]
        del counts  # so that the next chunk reuses its memory
    return restrided(indices, (found,), (1,))


def _coordinates(mask: Tensor) -> Tensor:
    """The coordinates of the nonzero elements, with a row for each dimension and a column for each element."""
    positions, shape = _flat_indices(mask), mask._meta.shape
    count = positions._meta.numel
    if len(shape) == 1:
        return restrided(positions, (1, count), (count or 1, 1))
    result = allocate(packed_meta(dtypes.int64, (len(shape), count), mask.device))
    for dim in range(len(shape) - 1, 0, -1):
        outer, inner = (restrided(result, (count,), (1,), row * count) for row in (dim - 1, dim))
        positions, _ = _split_coordinate.several(positions, shape[dim], out=(outer, inner))
    return result


def nonzero_indices(mask: Tensor) -> tuple[Tensor, ...]:
    """One index tensor per dimension, which together select what the mask does. A 0-dim mask counts as a vector."""
    rows = _coordinates(mask if mask.ndim else mask.view(1))
    return tuple(rows[dim] for dim in range(rows.shape[0]))


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@op(BOTH)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of the elements that are not zero: a row for each, or with `as_tuple` a vector per dimension."""
    return nonzero_indices(input) if as_tuple else argwhere(input)


@op(BOTH)
def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero."""
    return _coordinates(input).t().data


@op(BOTH)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or filled to `size` rows."""
    found, result = argwhere(input)[:size], input.new_full((size, input.ndim), fill_value, dtype=dtypes.int64)
    result[: len(found)] = found
    return result


def _mask_as(name: str, mask: Tensor, shape: Shape) -> Tensor:
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"{name}: got a mask of {mask.dtype.name}; it takes bool")
    return mask.expand(shape)


@op(BOTH)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is True. The input and the mask broadcast."""
    shape = broadcast("masked_select", input.shape, mask.shape)
    positions, flat = _flat_indices(_mask_as("masked_select", mask, shape)), input.expand(shape).reshape(-1)
    return gathered(flat, (positions,), slices_lookup("masked_select", flat._meta.shape, (0,), positions._meta.shape))


@op(METHOD)
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter`, in place."""
    require_distinct_elements("masked_scatter", input)
    require_same_dtype("masked_scatter", input._meta, source._meta)
    indices = nonzero_indices(_mask_as("masked_scatter", mask, input._meta.shape))
    count = len(indices[0])
    if count > source.numel():
        raise RuntimeError(f"masked_scatter: the mask selects {count} elements, but the source has {source.numel()}")
    lookup = slices_lookup("masked_scatter", input._meta.shape, tuple(range(len(indices))), (count,))
    return scatter_into(input, indices, apart_from(input, source).reshape(-1)[:count], lookup)


@op(BOTH)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The reverse of `masked_select`: where the mask is True, take the elements of `source` one after another."""
    whole = input.expand(broadcast("masked_scatter", input.shape, mask.shape))
    return masked_scatter_(packed_copy(whole), mask, source)


@op(FUNCTION, accepts=dtypes.INTEGERS, refusal=TypeError)
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates that flat indices have in a tensor of this shape, as one tensor per dimension."""
    sizes = [operator.index(size) for size in (shape if isinstance(shape, Sequence) else [shape])]
    if min(sizes, default=0) < 0:
        raise ValueError(f"unravel_index: shape {sizes} has a negative size")
    positions = indices.to(dtypes.int64)
    return tuple(positions // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))


@op(FUNCTION)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements of a vector, in lexicographic order of their indices."""
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations: got shape {list(input.shape)} and r={r}; it takes a vector and r >= 0")
    if not r:
        return input.new_empty(0)
    if not len(input) or (r > len(input) and not with_replacement):
        return input[:0, None].expand(0, r).clone()
    positions = arange(len(input), device=input.device)
    chosen = positions[:, None]
    for _ in range(1, r):
        rows, added = nonzero_indices(chosen[:, -1:] <= positions if with_replacement else chosen[:, -1:] < positions)
        chosen = cat([chosen[rows], added[:, None]], 1)
    return input[chosen]
