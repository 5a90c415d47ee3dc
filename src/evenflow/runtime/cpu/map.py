"""The map family: a formula at each point."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core.shapes import Shape
from evenflow.formula.program import Program, program_cache
from evenflow.runtime.cpu.builder import Value, loop, select, strips
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.cpu.loop_nest import Bounds, LoopNest, LoopNestCode
from evenflow.runtime.cpu.operands import SHORT_FORMULA, Operand, Operands, along, task_size, vector_widths
from evenflow.runtime.cpu.target import host
from evenflow.runtime.interface import Access, Launch, Source
from evenflow.runtime.shared.dims import Dim, coalesced, dims_of, volume

_TILE_COLUMNS = 64
_SHORTEST_ROW = 4
_SHORTEST_SQUARE_SIDE = 8


def plan_map(program: Program, shape: Shape, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
    accesses = [*outputs, *inputs]
    dims = coalesced(dims_of(shape, accesses, range(len(shape))), lead=0) or [
        Dim(1, (1,) * len(outputs) + (0,) * len(inputs))
    ]
    column_limit = None
    turned: tuple[int, ...] = ()
    if len(dims) > 1 and dims[-1].size < _SHORTEST_ROW <= dims[-2].size:
        dims[-2:] = dims[-1], dims[-2]
        column_limit = 4 * _TILE_COLUMNS
    elif len(dims) > 1 and (across := _transposed_dim(dims, accesses)) is not None:
        # In a tile, the cache lines that one row touches are still there for the next.
        dims.insert(-1, dims.pop(across))
        column_limit = _TILE_COLUMNS
        if min(dims[-2].size, dims[-1].size) >= _SHORTEST_SQUARE_SIDE and volume(dims) > task_size(program):
            pairs = enumerate(zip(accesses, dims[-2].strides, dims[-1].strides, strict=True))
            turned = tuple(n for n, (each, down, step) in pairs if n >= len(outputs) and _is_turned(each, down, step))
    nest = LoopNest(dims, len(accesses), task_size(program), column_limit)
    kernel = _kernel(program, along(nest.columns, accesses), nest.tasks > 1, turned)
    return launcher(kernel, accesses, nest.words, nest.tasks, use_pool=nest.tasks > 1)


@program_cache
def _kernel(program: Program, specialised: Sequence[Operand], is_long: bool, turned: Sequence[int]) -> int:
    widths = vector_widths(host(), specialised, program)
    if turned and len(widths) > 1 and not any(node.opcode == "displaced" for node in program.nodes):
        return compiled(write_map, program, specialised, widths[-2:], turned)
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


def _is_turned(access: Access, down: int, across: int) -> bool:
    """Whether an input is contiguous down the rows, and not along them."""
    return access.source is Source.MEMORY and down == 1 and abs(across) > 2


def write_map(
    program: Program, specialised: Sequence[Operand], widths: Sequence[int], turned: Sequence[int] = ()
) -> None:
    """Write the kernel. The `turned` inputs are loaded in squares and transposed, as far as whole squares reach."""

    def body(kernel: Kernel) -> None:
        nest = LoopNestCode(kernel, len(specialised))
        operands = Operands(kernel, specialised, len(program.outputs), nest.column_strides)

        def in_squares(plane: Sequence[Value], bounds: Bounds, lanes: int) -> tuple[Value, Value]:
            """Returns the row and the column at which the squares end."""
            bottom, right = (stop - (stop - start) % lanes for start, stop in (bounds.rows, bounds.columns))
            for top in loop(bounds.rows.start, bottom, lanes):
                for column in loop(bounds.columns.start, right, lanes):
                    corner = operands.at_column(nest.at_row(plane, top), column)
                    squares = {index: operands.square(index, corner[index], lanes) for index in turned}
                    for row in loop(0, lanes):
                        offsets = nest.at_row(corner, row)
                        with operands.given({n: (square + row * lanes).load(lanes) for n, square in squares.items()}):
                            operands.store(operands.evaluate(program, offsets, lanes), offsets, lanes)
            return bottom, right

        for task in kernel.tasks():
            bounds = nest.bounds(task)
            for plane in nest.planes(bounds, nest.origin):
                covered = in_squares(plane, bounds, widths[0]) if turned else None
                for number in loop(*bounds.rows):
                    row, first = nest.at_row(plane, number), bounds.columns.start
                    first = select(number < covered[0], covered[1], first) if covered else first
                    with operands.in_row(program, row):
                        for column, lanes in strips(first, bounds.columns.stop, widths):
                            offsets = operands.at_column(row, column)
                            operands.store(operands.evaluate(program, offsets, lanes), offsets, lanes)

    define_kernel(body)
