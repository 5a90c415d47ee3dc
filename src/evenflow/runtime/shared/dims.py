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


def dims_of(shape: Shape, operands: Sequence[Access], chosen: Iterable[int]) -> list[Dim]:
    return [Dim(shape[dim], tuple(operand.strides[dim] for operand in operands)) for dim in chosen]


def coalesced(dims: Iterable[Dim], lead: int | None = None) -> list[Dim]:
    """The fewest dimensions that visit the same elements, slowest first. `lead` sorts by that operand's strides."""
    if lead is not None:
        dims = sorted(dims, key=lambda dim: -(abs(dim.strides[lead]) or math.inf))
    result: list[Dim] = []
    for dim in dims:
        if dim.size == 1:
            continue
        if result and result[-1].strides == tuple(stride * dim.size for stride in dim.strides):
            dim = Dim(result.pop().size * dim.size, dim.strides)
        result.append(dim)
    return result


def volume(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def unit_dim(operands: int) -> Dim:
    return Dim(1, (0,) * operands)


def even_step(size: int, limit: int, multiple: int = 1) -> int:
    """The smallest step that covers `size` in as few steps as `limit` does, rounded up to `multiple`."""
    steps = ceil_div(size, max(limit, 1))
    return ceil_div(size, steps * multiple) * multiple
