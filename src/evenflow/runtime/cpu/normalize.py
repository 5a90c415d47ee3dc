"""Reductions along some dimensions and then a map that uses their results, in one kernel: softmax and the norms.

A row is the elements that share their statistics. It is read several times, but from the cache after the first.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.dtypes import int32
from evenflow.core.shapes import Shape, ceil_div
from evenflow.formula.program import Fold, Program
from evenflow.runtime.cpu.builder import Value, loop, select, smaller, vector_of, when
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.loop_nest import LoopNest, LoopNestCode
from evenflow.runtime.cpu.operands import Operand, Operands, along, task_size
from evenflow.runtime.cpu.reduce import State
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Launch
from evenflow.runtime.shared.dims import coalesced, dims_of, volume

_CHAIN = 64  # how many vectors are added in a row, before their sum joins the row's total
_MAX_CHAINS = 1024  # in a row; more would need a deeper tree to stay accurate
_LONG_ROW, _FEW_ROWS = 1 << 15, 8  # few long rows need the reduce family, which can share one among threads


def plan_normalize(
    folds: Sequence[Fold],
    program: Program,
    shape: Shape,
    dims: Shape,
    out: Access,
    inputs: Sequence[Access],
    statistics: Sequence[Access],
) -> Launch | None:
    accesses = [out, *inputs, *statistics]
    kept = coalesced(dims_of(shape, accesses, [dim for dim in range(len(shape)) if dim not in dims]), lead=0)
    reduced = coalesced(dims_of(shape, accesses, dims), lead=0)
    natural = host().lanes(statistics[0].dtype)
    if not reduced or reduced[-1].size < natural or reduced[-1].strides[0] != 1:
        return None
    rows, length, columns = volume(kept), volume(reduced), reduced[-1].size
    # Several vectors at once hide the latency of a sum, but the overlap at the end of a short row would cost more.
    lanes = natural * (4 if columns % (4 * natural) == 0 or columns > 16 * natural else 1)
    if (rows < _FEW_ROWS and length > _LONG_ROW) or length // columns * ceil_div(columns, _CHAIN * lanes) > _MAX_CHAINS:
        return None
    task_rows = max(1, task_size(program, *[fold.element for fold in folds]) // length)
    outer = LoopNest(kept, len(accesses), task_rows)
    inner = LoopNest(reduced, len(accesses), length)
    kernel = compiled(write_normalize, folds, program, along(reduced[-1], accesses), lanes)
    return launcher(kernel, accesses, [length, *outer.words, *inner.words], outer.tasks, outer.tasks > 1)


def write_normalize(folds: Sequence[Fold], program: Program, specialised: Sequence[Operand], lanes: int) -> None:
    """Write the kernel. It has no scalar tail: the last two vectors of a line overlap."""

    def body(kernel: Kernel) -> None:
        (count,) = kernel.take(1)
        kept, reduced = LoopNestCode(kernel, len(specialised)), LoopNestCode(kernel, len(specialised))
        operands, whole = Operands(kernel, specialised, 1, reduced.column_strides), reduced.whole()
        length = whole.columns.stop
        tail = length % lanes

        def reduce_row(fold: Fold, place: Sequence[Value]) -> list[Value]:
            total, result = State(fold, lanes), State(fold, 1)
            for line in reduced.rows(whole, place):
                with operands.in_row(fold.element, line):
                    for start in loop(0, length - tail, _CHAIN * lanes):
                        state = State(fold, lanes)
                        for column in loop(start, smaller(start + _CHAIN * lanes, length - tail), lanes):
                            state.absorb(operands.evaluate(fold.element, operands.at_column(line, column), lanes))
                        total.absorb(state.values)
                    with when(tail > 0):
                        values = operands.evaluate(fold.element, operands.at_column(line, length - lanes), lanes)
                        is_new = vector_of(range(lanes), int32) >= (tail * -1 + lanes).to(int32)
                        total.absorb([select(is_new, *pair) for pair in zip(values, fold.identity, strict=True)])
            result.absorb(total.values)
            return result.finished(count)

        for task in kernel.tasks():
            for place in kept.points(kept.bounds(task), kept.origin):
                for fold in folds:
                    # A fold's statistics come right after the operands that it reads.
                    operands.store(reduce_row(fold, place), place, 1, first=1 + len(fold.element.inputs))
                for line in reduced.rows(whole, place):
                    with operands.in_row(program, line):
                        for column in loop(0, length, lanes):
                            offsets = operands.at_column(line, smaller(column, length - lanes))
                            operands.store(operands.evaluate(program, offsets, lanes), offsets, lanes)

    define_kernel(body)
