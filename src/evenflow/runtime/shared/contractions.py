"""Rewritings of a contraction that any tiled matrix product needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from evenflow.core import strides
from evenflow.core.dtypes import DType, int64
from evenflow.formula.program import Fold, Program
from evenflow.runtime.interface import Access, Axis, Buffer, Contraction, Launch, Strided, temporary
from evenflow.runtime.shared.dims import Dim


def dims_along(axes: Iterable[Axis], *operands: str) -> list[Dim]:
    """The axes with the strides of some of "out", "left" and "right"."""
    return [Dim(axis.size, tuple(getattr(axis, operand) for operand in operands)) for axis in axes]


def transposed(contraction: Contraction) -> Contraction:
    """The same sums, for a launch that takes (out, right, left)."""
    dtype, batch, rows, columns, depth = contraction
    indices = (batch, columns, rows, depth)
    return Contraction(dtype, *(tuple(Axis(a.size, a.out, a.right, a.left) for a in index) for index in indices))


def plan_in_slices(
    contraction: Contraction,
    plan_slices: Callable[[Contraction], tuple[Launch, int]],
    plan_reduce: Callable[..., Launch],
    allocator: Callable[[int], Callable[[], Buffer]],
) -> Launch:
    """Split-K: multiply slices of the depth into a temporary of [slice, outputs], and add those up.

    `plan_slices` gives the launch that fills the temporary, and the number of slices.
    """
    dtype, *kept, depth = contraction
    indices = [sorted(index, key=lambda axis: -abs(axis.out)) for index in kept]
    axes = [axis for index in indices for axis in index]
    shape = tuple(axis.size for axis in axes)
    outputs, *packed = strides.contiguous((1, *shape))
    steps = iter(packed)
    batch, rows, columns = (tuple(axis._replace(out=next(steps)) for axis in index) for index in indices)
    multiply, slices = plan_slices(Contraction(dtype, batch, rows, columns, depth))
    total = Access(dtype, (0, *(axis.out for axis in axes)))
    add = plan_reduce(_sum(dtype), (slices, *shape), (0,), [total], [Access(dtype, (outputs, *packed))])
    allocate = allocator(slices * outputs * dtype.itemsize)

    def launch(out: Strided, left: Strided, right: Strided) -> int:
        partial = temporary(allocate())
        return multiply(partial, left, right) | add(out, partial)

    return launch


@functools.cache
def _sum(dtype: DType) -> Fold:
    element, combine = Program(lambda x: x, [dtype]), Program(lambda a, b: a + b, [dtype, dtype])
    return Fold(element, (0,), combine, Program(lambda total, _: total, [dtype, int64]))
