"""The map family: a formula at each point."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.shapes import Shape
from evenflow.formula.program import Program, program_cache
from evenflow.runtime.cpu.builder import strips
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.loop_nest import LoopNest, LoopNestCode
from evenflow.runtime.cpu.operands import SHORT_FORMULA, Operand, Operands, along, task_size, vector_widths
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Launch, Source
from evenflow.runtime.shared.dims import Dim, coalesced, dims_of

_TILE_COLUMNS = 64
_SHORTEST_ROW = 4


def plan_map(program: Program, shape: Shape, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
    accesses = [*outputs, *inputs]
    dims = coalesced(dims_of(shape, accesses, range(len(shape))), lead=0) or [
        Dim(1, (1,) * len(outputs) + (0,) * len(inputs))
    ]
    column_limit = None
    if len(dims) > 1 and dims[-1].size < _SHORTEST_ROW <= dims[-2].size:
        dims[-2:] = dims[-1], dims[-2]
        column_limit = 4 * _TILE_COLUMNS
    elif len(dims) > 1 and (across := _transposed_dim(dims, accesses)) is not None:
        # In a tile, the cache lines that one row touches are still there for the next.
        dims.insert(-1, dims.pop(across))
        column_limit = _TILE_COLUMNS
    nest = LoopNest(dims, len(accesses), task_size(program), column_limit)
    kernel = _kernel(program, along(nest.columns, accesses), nest.tasks > 1)
    return launcher(kernel, accesses, nest.words, nest.tasks, use_pool=nest.tasks > 1)


@program_cache
def _kernel(program: Program, specialised: Sequence[Operand], is_long: bool) -> int:
    widths = vector_widths(host(), specialised, program)
    if is_long and _is_latency_bound(program, specialised) and len(widths) == 2:
        widths = (4 * widths[0], *widths)
    return compiled(write_map, program, specialised, widths)


def _is_latency_bound(program: Program, specialised: Sequence[Operand]) -> bool:
    """Whether the formula is bound by latency, so that computing several vectors at once is worth the compile time."""
    opcodes = {node.opcode for node in program.nodes}
    is_plain = not opcodes & {"loop", "displaced"} and all(o.step in (0, 1) for o in specialised)
    return is_plain and (len(program.nodes) > SHORT_FORMULA or "near_quotient" in opcodes)


def _transposed_dim(dims: Sequence[Dim], accesses: Sequence[Access]) -> int | None:
    """The dimension along which an input is contiguous, if it takes long strides along the columns."""
    for index, stride in enumerate(dims[-1].strides):
        if abs(stride) > 4 and accesses[index].source is Source.MEMORY:
            return next((number for number, dim in enumerate(dims) if dim.strides[index] == 1), None)
    return None


def write_map(program: Program, specialised: Sequence[Operand], widths: Sequence[int]) -> None:
    def body(kernel: Kernel) -> None:
        nest = LoopNestCode(kernel, len(specialised))
        operands = Operands(kernel, specialised, len(program.outputs), nest.column_strides)
        for task in kernel.tasks():
            bounds = nest.bounds(task)
            for row in nest.rows(bounds, nest.origin):
                with operands.in_row(program, row):
                    for column, lanes in strips(*bounds.columns, widths):
                        offsets = operands.at_column(row, column)
                        operands.store(operands.evaluate(program, offsets, lanes), offsets, lanes)

    define_kernel(body)
