"""Rewritings of a contraction that any tiled matrix product needs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evenflow.core import strides
from evenflow.core.dtypes import DType, int64
from evenflow.core.shapes import Shape
from evenflow.formula.program import Fold, Program, program_cache
from evenflow.runtime.interface import Access, Axis, Contraction
from evenflow.runtime.shared.dims import Dim

_SMALLEST_TILED = 16  # elements of one result matrix


def dims_along(axes: Iterable[Axis], *operands: str) -> list[Dim]:
    """The axes with the strides of some of "out", "left" and "right"."""
    return [Dim(axis.size, tuple(getattr(axis, operand) for operand in operands)) for axis in axes]


def transposed(contraction: Contraction) -> Contraction:
    """The same sums, for a launch that takes (out, right, left)."""
    dtype, batch, rows, columns, depth = contraction
    indices = (batch, columns, rows, depth)
    return Contraction(dtype, *(tuple(a._replace(left=a.right, right=a.left) for a in index) for index in indices))


def is_worth_tiling(rows: int, columns: int, depth: int) -> bool:
    """Whether elements are reused often enough for a tiled product to pay. Otherwise a plain reduction is faster."""
    return min(rows, columns, depth) > 1 and rows * columns > _SMALLEST_TILED


class Slices(NamedTuple):
    """Split-K: slices of the depth are multiplied into a temporary of [slice, outputs], and then added up."""

    contraction: Contraction  # whose output is one slice of the temporary
    axes: Sequence[Axis]  # the kept axes of the original, in the temporary's order
    outputs: int

    @classmethod
    def of(cls, contraction: Contraction) -> Slices:
        dtype, *kept, depth = contraction
        # The temporary has the output's order, so that both steps write contiguously.
        axes = sorted((axis for index in kept for axis in index), key=lambda axis: -abs(axis.out))
        outputs, *packed = strides.contiguous((1, *(axis.size for axis in axes)))
        steps = {id(axis): step for axis, step in zip(axes, packed, strict=True)}
        batch, rows, columns = (tuple(axis._replace(out=steps[id(axis)]) for axis in index) for index in kept)
        return cls(Contraction(dtype, batch, rows, columns, depth), axes, outputs)

    def reduction(self, count: int, dtype: DType) -> tuple[Shape, Shape, list[Access], list[Access]]:
        """The arguments of `Backend.reduce` that add `count` slices into an output of `dtype`."""
        shape, total = (count, *(axis.size for axis in self.axes)), Access(dtype, (0, *(a.out for a in self.axes)))
        return shape, (0,), [total], [Access(self.contraction.dtype, strides.contiguous(shape))]


@functools.cache
def converting(source: DType, target: DType) -> Program:
    """The epilogue that only converts the sums."""
    return Program(lambda total: total.to(target), [source])


@program_cache
def sum_of(finish: Program) -> Fold:
    """The fold that adds its elements, and ends with an epilogue."""
    (dtype,) = finish.inputs
    combine = Program(lambda a, b: a + b, [dtype, dtype])
    # A fold's `finish` also gets a count. Its first input is the epilogue's own, so the same nodes serve.
    return Fold(converting(dtype, dtype), (0,), combine, Program(lambda *_: finish.results, [dtype, int64]))
