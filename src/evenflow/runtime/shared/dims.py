"""The dimensions that a kernel walks, with a stride for each of its operands."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evenflow.core.shapes import Shape, ceil_div
from evenflow.runtime.interface import Access


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each operand


# Planning a new shape makes many of these, and a named tuple's own constructor runs in Python.
_new = tuple.__new__


def dims_of(shape: Shape, operands: Sequence[Access], chosen: Iterable[int]) -> list[Dim]:
    by_dim = list(zip(*[operand.strides for operand in operands], strict=False))
    return [_new(Dim, (shape[dim], by_dim[dim])) for dim in chosen]


def coalesced(dims: Iterable[Dim], lead: int | None = None) -> list[Dim]:
    """The fewest dimensions that visit the same elements, slowest first. `lead` sorts by that operand's strides."""
    dims = [dim for dim in dims if dim[0] != 1]
    if len(dims) < 2:
        return dims
    if lead is not None:
        dims.sort(key=lambda dim: -(abs(dim[1][lead]) or math.inf))
    result = [dims[0]]
    for dim in dims[1:]:
        (outer_size, outer_strides), (size, strides) = result[-1], dim
        if outer_strides[0] == strides[0] * size and outer_strides == tuple([stride * size for stride in strides]):
            result[-1] = _new(Dim, (outer_size * size, strides))
        else:
            result.append(dim)
    return result


def volume(dims: Iterable[Dim]) -> int:
    return math.prod([dim[0] for dim in dims])


def unit_dim(operands: int) -> Dim:
    return Dim(1, (0,) * operands)


def even_step(size: int, limit: int, multiple: int = 1) -> int:
    """The smallest step that covers `size` in as few steps as `limit` does, rounded up to `multiple`."""
    steps = ceil_div(size, max(limit, 1))
    return ceil_div(size, steps * multiple) * multiple
