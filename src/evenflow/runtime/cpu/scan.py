"""The scan family. A line is the elements along the scanned dimension, and each line belongs to one thread.

Vectors lie along a line if it is contiguous, and otherwise across neighbouring lines.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.shapes import Shape
from evenflow.formula.program import Fold
from evenflow.runtime.cpu.builder import Value, literal, loop, strips, target
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.loop_nest import LoopNest, LoopNestCode, advanced
from evenflow.runtime.cpu.lowering import applied
from evenflow.runtime.cpu.operands import Operand, Operands, along, task_size, vector_widths
from evenflow.runtime.cpu.reduce import State
from evenflow.runtime.interface import Access, Launch
from evenflow.runtime.shared.dims import coalesced, dims_of, volume


def plan_scan(fold: Fold, shape: Shape, dim: int, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
    accesses = [*outputs, *inputs]
    (line,) = dims_of(shape, accesses, [dim])
    others = coalesced(dims_of(shape, accesses, (other for other in range(len(shape)) if other != dim)), lead=0)
    size = task_size(fold.element, fold.combine)
    along_lines = line.strides[0] == 1
    nest = LoopNest(
        others, len(accesses), size // line.size + 1, column_limit=None if along_lines else max(64, size // line.size)
    )
    kernel = compiled(write_scan, fold, along(line if along_lines else nest.columns, accesses), along_lines)
    words = [line.size, *line.strides, *nest.words]
    return launcher(kernel, accesses, words, nest.tasks, use_pool=volume(others) * line.size > size)


def write_scan(fold: Fold, specialised: Sequence[Operand], along_lines: bool) -> None:
    widths = vector_widths(target(), specialised, fold.element)[-2:]

    def body(kernel: Kernel) -> None:
        length, *strides = kernel.take(1 + len(specialised))
        nest = LoopNestCode(kernel, len(specialised))
        operands = Operands(
            kernel, specialised, len(fold.finish.outputs), strides if along_lines else nest.column_strides
        )

        def scan_line(start: Sequence[Value]) -> None:
            before = State(fold, 1)
            for index, lanes in strips(0, length, widths):
                offsets = operands.at_column(start, index)
                own = _prefixes(fold, [value.splat(lanes) for value in operands.evaluate(fold.element, offsets, lanes)])
                operands.store(
                    applied(fold.finish, *applied(fold.combine, *before.values, *own), length), offsets, lanes
                )
                before.absorb([value.lane(lanes - 1) for value in own])

        def scan_lines(start: Sequence[Value], lanes: int) -> None:
            state = State(fold, lanes)
            for index in loop(0, length):
                offsets = advanced(start, strides, index)
                state.absorb(operands.evaluate(fold.element, offsets, lanes))
                operands.store(state.finished(length), offsets, lanes)

        for task in kernel.tasks():
            bounds = nest.bounds(task)
            if along_lines:
                for start in nest.points(bounds, nest.origin):
                    scan_line(start)
                continue
            for row in nest.rows(bounds, nest.origin):
                for column, lanes in strips(*bounds.columns, widths):
                    scan_lines(operands.at_column(row, column), lanes)

    define_kernel(body)


def _prefixes(fold: Fold, values: list[Value]) -> list[Value]:
    """The inclusive scan of one vector (Hillis-Steele): each round doubles the prefix that a lane covers."""
    lanes = values[0].lanes
    identity = [literal(each, value.dtype).splat(lanes) for each, value in zip(fold.identity, values, strict=True)]
    for reach in (1 << power for power in range(lanes.bit_length() - 1)):
        picks = range(lanes - reach, 2 * lanes - reach)
        earlier = [nothing.shuffle(picks, value) for nothing, value in zip(identity, values, strict=True)]
        values = applied(fold.combine, *earlier, *values)
    return values
