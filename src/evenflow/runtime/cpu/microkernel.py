"""The innermost loop of a matrix product, which sums a microtile in registers, and its shape on each processor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenflow.core.dtypes import DType, float32
from evenflow.runtime.cpu.builder import (
    Module,
    Pointer,
    Value,
    Variable,
    assign,
    keep_order,
    literal,
    multiply_add,
    strips,
)
from evenflow.runtime.cpu.target import Target

# By the bytes of a vector and the number of registers: the rows of a microtile (MR), and the vectors in each row.
# Three quarters of the registers hold sums. The rest hold one row of the right operand and elements of the left.
_SHAPES = {
    (16, 16): (6, 2),  # SSE
    (32, 16): (6, 2),  # AVX2
    (64, 32): (6, 4),  # AVX-512
    (16, 32): (8, 3),  # NEON
}


class Microtile(NamedTuple):
    """The part of the output that the microkernel holds in registers: `mr` rows of `vectors` vectors each."""

    dtype: DType
    lanes: int
    mr: int
    vectors: int
    nr: int

    def zeros(self) -> list[list[Variable]]:
        """New sums, indexed as [vector][row]."""
        zero = literal(0, self.dtype).splat(self.lanes)
        return [[Variable(zero) for _ in range(self.mr)] for _ in range(self.vectors)]

    def accumulate(
        self,
        sums: Sequence[Sequence[Variable]],
        left: Callable[[int, Value], Value],
        panel: Pointer,
        depth: Value,
        unroll: int,
        at_each_strip: Callable[[Value], None] = lambda k: None,
    ) -> None:
        """Add the products of `left(row, k)` and a right micro-panel of [depth, NR] to the sums.

        If the sums are float32 and the operands int32, each element is a pair of bfloat16 that are neighbours in depth.
        """
        keep_order()
        step = multiply_add if panel.dtype is self.dtype else dot_pairs
        for start, count in strips(0, depth, (unroll, 1)):
            at_each_strip(start)
            for k in (start + offset for offset in range(count)):
                right = [(panel + (k * self.nr + v * self.lanes)).load(self.lanes) for v in range(len(sums))]
                for row in range(self.mr):
                    element = left(row, k).splat(self.lanes)
                    for vector, totals in zip(right, sums, strict=True):
                        totals[row].value = step(element, vector, totals[row].value)


@functools.cache
def microtile(dtype: DType, processor: Target) -> Microtile:
    lanes, (mr, vectors) = min(processor.lanes(dtype), 16), _SHAPES[processor.vector_bytes, processor.registers]
    return Microtile(dtype, lanes, mr, vectors, lanes * vectors)


def dot_pairs(a: Value, b: Value, total: Value) -> Value:
    """AVX-512's VDPBF16PS: each lane of `total`, plus the dot product of the two pairs of bfloat16 in that lane."""
    name, pairs = "llvm.x86.avx512bf16.dpbf16ps.512", "<32 x bfloat>"
    Module.current.declarations[name] = f"declare {total.type} @{name}({total.type}, {pairs}, {pairs})"
    first, second = (assign(f"bitcast {each} to {pairs}") for each in (a, b))
    return Value(float32, 16, assign(f"call {total.type} @{name}({total}, {pairs} {first}, {pairs} {second})"))
