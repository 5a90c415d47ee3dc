"""The scatter family. Threads and lanes divide only the dimensions along which points cannot meet."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.shapes import Shape
from evenflow.formula.program import Program
from evenflow.runtime.cpu.builder import strips, target
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.launcher import Kernel, define_kernel, launcher
from evenflow.runtime.cpu.loop_nest import Nest, NestCode
from evenflow.runtime.cpu.lowering import applied
from evenflow.runtime.cpu.operands import Operand, Operands, along, piece_size, vector_widths
from evenflow.runtime.interface import Access, Launch
from evenflow.runtime.shared.dims import coalesced, dims_of, unit_dim, volume


def plan_scatter(program: Program, combine: Program, shape: Shape, target: Access, inputs: Sequence[Access]) -> Launch:
    accesses = [target, *inputs]
    dims = dims_of(shape, accesses, range(len(shape)))
    apart = coalesced((dim for dim in dims if dim.strides[0]), lead=0)
    ordered = coalesced(dim for dim in dims if not dim.strides[0])
    # The columns of `apart` are the innermost loop, which pays only where they are neighbours in the target.
    if not apart or apart[-1].strides[0] != 1:
        apart.append(unit_dim(len(accesses)))
    size = piece_size(program, combine)
    outer = Nest(apart, len(accesses), size // volume(ordered) + 1, column_limit=max(128, size // volume(ordered)))
    inner = Nest(ordered, len(accesses), volume(ordered))
    kernel = compiled(write_scatter, program, combine, along(outer.columns, accesses))
    return launcher(kernel, accesses, [*outer.words, *inner.words], outer.pieces, volume(dims) > size)


def write_scatter(program: Program, combine: Program, specialised: Sequence[Operand]) -> None:
    widths = vector_widths(target(), specialised, program, combine)[-2:] if specialised[0].step == 1 else (1,)

    def body(kernel: Kernel) -> None:
        apart, ordered = NestCode(kernel, len(specialised)), NestCode(kernel, len(specialised))
        operands = Operands(kernel, specialised, 1, apart.column_strides)
        for number in kernel.pieces():
            piece = apart.piece(number)
            for row in apart.rows(piece, apart.origin):
                for point in ordered.points(ordered.whole(), row):
                    for column, lanes in strips(*piece.columns, widths):
                        offsets = operands.at_column(point, column)
                        displacement, value = operands.evaluate(program, offsets, lanes)
                        # Lanes that go to one place stay a vector.
                        for lane in range(displacement.lanes):
                            together = lanes // displacement.lanes
                            place = offsets[0] + displacement.lane(lane) + lane
                            old = operands.load(0, place, together)
                            new = applied(combine, old, value if together > 1 else value.lane(lane))
                            operands.store(new, [place], together)

    define_kernel(body)
