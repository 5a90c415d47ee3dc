"""The scatter family, without atomics, so that its results are the CPU's to the bit.

Points whose writes may collide form a line, and one thread applies a short line in order. A long line is first sorted
by the place that each point writes to, and then one thread applies all the points of one place.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from evenflow.core import strides
from evenflow.core.dtypes import bool_, int64
from evenflow.core.shapes import Shape
from evenflow.formula.program import Program
from evenflow.runtime.gpu.driver import Driver, Memory
from evenflow.runtime.gpu.map import plan_map
from evenflow.runtime.gpu.operands import Operands, function
from evenflow.runtime.gpu.rendering import Rendering
from evenflow.runtime.gpu.sizes import blocks_for
from evenflow.runtime.gpu.sort import plan_sort
from evenflow.runtime.interface import Access, Launch, Source, temporary
from evenflow.runtime.shared.dims import coalesced

_SHORT_LINE = 64
_ENOUGH_LINES = 1 << 15  # to keep a GPU busy with a thread for each

_KERNEL = """
// The last operand is where the line begins in `places` and `order`.
KERNEL void run(SIZES, GLOBAL const i64* places, GLOBAL const i64* order, GLOBAL const i32* flag, PARAMETERS) {
    BEGIN;
    if (flag && *flag) return;  // an earlier kernel found a bad index
    Index lines = sizes.lines, length = sizes.length, is_sorted = sizes.is_sorted;
    EACH_POINT(number, is_sorted ? lines * length : lines) {
        Offsets start = MOVED(origin, across, number % lines);
        Index line = start.of[OPERANDS - 1], turn = number / lines;
        #define FOLLOWS_ON (places[line + order[line + turn]] == places[line + order[line + turn - 1]])
        if (turn && FOLLOWS_ON) continue;
        do {
            State point = load(ARGUMENTS, MOVED(start, along, is_sorted ? (Index)order[line + turn] : turn));
            update(ARGUMENTS, start.of[0] + point.part0, point);
        } while (++turn < length && (!is_sorted || FOLLOWS_ON));
    }
}
"""


def plan_scatter(
    driver: Driver, program: Program, combine: Program, shape: Shape, target: Access, inputs: Sequence[Access]
) -> Launch:
    across = [dim for dim, stride in enumerate(target.strides) if stride]
    along = [dim for dim, stride in enumerate(target.strides) if not stride]
    lines, length = (math.prod(shape[dim] for dim in dims) for dims in (across, along))
    is_sorted = length > _SHORT_LINE and lines < _ENOUGH_LINES

    # Lines with the same places, such as the columns of an embedding, share one sort.
    placing = Program(lambda *_: program.results[0], program.inputs)
    read = [inputs[node.detail] for node in placing.nodes if node.opcode in ("input", "displaced")]
    varies = [dim in along or any(access.strides[dim] for access in read) for dim in range(len(shape))]
    distinct = tuple(size if differs else 1 for size, differs in zip(shape, varies, strict=True))
    packed = strides.packed(distinct, reversed(across + along))
    line_start = Access(int64, strides.broadcast_strides(distinct, packed, shape), Source.POSITION)

    operands = Operands(driver, program, [target], [*inputs, line_start])
    indices = coalesced(operands.dims(shape, across), lead=0), coalesced(operands.dims(shape, along))
    sizes = operands.sizes(["lines", "length", "is_sorted"], lines * length, across=indices[0], along=indices[1])
    kernel, argument = operands.kernel(sizes, _updating(combine), _KERNEL), sizes.argument(lines, length, is_sorted)

    def apply(places: Memory, order: Memory, *arguments: Any, flag: Memory = None) -> int:
        bound = operands.bound([*arguments, None])
        kernel(blocks_for(lines * length if is_sorted else lines), [argument, places, order, flag, *bound.values])
        return 0

    if not is_sorted:
        return functools.partial(apply, None, None)

    total, in_lines = math.prod(distinct), Access(int64, (length, 1))
    find_places = plan_map(driver, placing, distinct, [Access(int64, packed)], inputs)
    sort = plan_sort(driver, (total // length, length), 1, length, False, in_lines, in_lines)

    def launch(*arguments: Any, flag: Memory = None) -> int:
        places, order = (driver.allocate(total * int64.itemsize) for _ in range(2))
        find_places(temporary(places), *arguments[1:])
        sort(temporary(order), temporary(places))
        return apply(places.memory, order.memory, *arguments, flag=flag)

    return launch


def _updating(combine: Program) -> str:
    old_and_new = [f"memory0[place]{' != 0' * (combine.inputs[0] is bool_)}", "point.part1"]
    rendering = Rendering(lambda input, _: old_and_new[input])
    (value,) = rendering.results(combine)
    return function("void update(PARAMETERS, i64 place, State point)", rendering, f"memory0[place] = {value};")
