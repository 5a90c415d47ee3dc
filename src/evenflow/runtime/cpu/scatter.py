"""The scatter family. Only dimensions along which writes cannot collide are divided among threads and lanes."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.shapes import Shape
from evenflow.formula.program import Program
from evenflow.runtime.cpu.builder import strips, target
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.loop_nest import LoopNest, LoopNestCode
from evenflow.runtime.cpu.lowering import applied
from evenflow.runtime.cpu.operands import Operand, Operands, along, task_size, vector_widths
from evenflow.runtime.interface import Access, Launch
from evenflow.runtime.shared.dims import coalesced, dims_of, unit_dim, volume


def plan_scatter(program: Program, combine: Program, shape: Shape, target: Access, inputs: Sequence[Access]) -> Launch:
    accesses = [target, *inputs]
    dims = dims_of(shape, accesses, range(len(shape)))
    parallel = coalesced((dim for dim in dims if dim.strides[0]), lead=0)
    serial = coalesced(dim for dim in dims if not dim.strides[0])
    # The columns of `parallel` are the innermost loop, which pays only where they are neighbours in the target.
    if not parallel or parallel[-1].strides[0] != 1:
        parallel.append(unit_dim(len(accesses)))
    size = task_size(program, combine)
    outer = LoopNest(parallel, len(accesses), size // volume(serial) + 1, column_limit=max(128, size // volume(serial)))
    inner = LoopNest(serial, len(accesses), volume(serial))
    kernel = compiled(write_scatter, program, combine, along(outer.columns, accesses))
    return launcher(kernel, accesses, [*outer.words, *inner.words], outer.tasks, volume(dims) > size)


def write_scatter(program: Program, combine: Program, specialised: Sequence[Operand]) -> None:
    widths = vector_widths(target(), specialised, program, combine)[-2:] if specialised[0].step == 1 else (1,)

    def body(kernel: Kernel) -> None:
        parallel, serial = LoopNestCode(kernel, len(specialised)), LoopNestCode(kernel, len(specialised))
        operands = Operands(kernel, specialised, 1, parallel.column_strides)
        for task in kernel.tasks():
            bounds = parallel.bounds(task)
            for row in parallel.rows(bounds, parallel.origin):
                for point in serial.points(serial.whole(), row):
                    for column, lanes in strips(*bounds.columns, widths):
                        offsets = operands.at_column(point, column)
                        displacement, value = operands.evaluate(program, offsets, lanes)
                        # Lanes that share one displacement are updated as a vector.
                        for lane in range(displacement.lanes):
                            together = lanes // displacement.lanes
                            place = offsets[0] + displacement.lane(lane) + lane
                            old = operands.load(0, place, together)
                            new = applied(combine, old, value if together > 1 else value.lane(lane))
                            operands.store(new, [place], together)

    define_kernel(body)
