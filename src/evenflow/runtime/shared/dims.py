"""The dimensions that a kernel walks, with a stride for each of its operands."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evenflow.core.shapes import Shape, ceil_div
from evenflow.runtime.interface import Access


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each operand


# Planning a new shape makes many of these, and a named tuple's own constructor runs in Python.
_new = tuple.__new__
_STRIDES = operator.attrgetter("strides")


def dims_of(shape: Shape, operands: Sequence[Access], chosen: Iterable[int]) -> list[Dim]:
    by_dim = list(zip(*map(_STRIDES, operands)))  # noqa: B905 (a keyword makes the call twice as slow)
    return [_new(Dim, (shape[dim], by_dim[dim])) for dim in chosen]


def coalesced(dims: Iterable[Dim], lead: int | None = None) -> list[Dim]:
    """The fewest dimensions that visit the same elements, slowest first. `lead` sorts by that operand's strides."""
    dims = [dim for dim in dims if dim[0] != 1]
    if len(dims) < 2:
        return dims
    if lead is not None:
        dims.sort(key=lambda dim: abs(dim[1][lead]) or math.inf, reverse=True)
    result, outer = dims[:1], dims[0][1]
    for dim in dims[1:]:
        size, strides = dim
        if outer[0] == strides[0] * size and outer == tuple(map(size.__mul__, strides)):
            result[-1] = _new(Dim, (result[-1][0] * size, strides))
        else:
            result.append(dim)
        outer = strides
    return result


def volume(dims: Iterable[Dim]) -> int:
    total = 1
    for size, _ in dims:
        total *= size
    return total


@functools.cache
def unit_dim(operands: int) -> Dim:
    return Dim(1, (0,) * operands)


def even_step(size: int, limit: int, multiple: int = 1) -> int:
    """The smallest step that covers `size` in as few steps as `limit` does, rounded up to `multiple`."""
    steps = ceil_div(size, limit) if limit > 1 else size
    return ceil_div(size, steps * multiple) * multiple
