"""The map family: a thread for each point or short vector of points, with neighbours in the output side by side."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from evenflow.core.shapes import Shape
from evenflow.formula.program import Program
from evenflow.runtime.gpu.driver import Driver, Memory
from evenflow.runtime.gpu.operands import Operands, function
from evenflow.runtime.gpu.rendering import c_type
from evenflow.runtime.gpu.sizes import blocks_for
from evenflow.runtime.interface import Access, Launch, Source
from evenflow.runtime.shared.dims import Dim, coalesced, volume

LANES = 4  # one load of 16 bytes, in float32
_FEWEST_FOR_VECTORS = 1 << 16  # points; fewer do not fill a GPU even with a thread for each
_LONGEST_FORMULA = 80  # nodes; a longer one is not bound by memory

_KERNEL = """
KERNEL void run(SIZES, PARAMETERS) {
    BEGIN;
    EACH_POINT(number, sizes.count) apply(ARGUMENTS, MOVED(origin, points, number));
}
"""
_ONE_POINT = "DEVICE void apply(PARAMETERS, Offsets at) { store(ARGUMENTS, at, load(ARGUMENTS, at), 1); }\n"


def plan_map(
    driver: Driver, program: Program, shape: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands = Operands(driver, program, outputs, inputs)
    dims = coalesced(operands.dims(shape, range(len(shape))), lead=0)
    by_points = functools.cache(lambda: _launch(operands, dims, operands.storing() + _ONE_POINT))
    if not _suits_vectors(program, operands, dims, len(outputs)):
        return by_points()
    size, steps = dims[-1]
    vectors = Dim(size // LANES, tuple(step * LANES for step in steps))
    by_vectors = _launch(operands, [*dims[:-1], vectors], _one_vector(operands, steps, len(outputs)))
    in_vectors = [number for number, step in zip(operands.places, steps, strict=True) if step]

    def launch(*arguments: Any, flag: Memory = None) -> int:
        is_aligned = not any(arguments[number]._offset % LANES for number in in_vectors)
        return (by_vectors if is_aligned else by_points())(*arguments, flag=flag)

    return launch


def _launch(operands: Operands, dims: Sequence[Dim], apply: str) -> Launch:
    sizes, count = operands.sizes(["count"], 0, points=dims), volume(dims)
    kernel, argument, blocks = operands.kernel(sizes, apply, _KERNEL), sizes.argument(count), blocks_for(count)

    def launch(*arguments: Any, flag: Memory = None) -> int:
        bound = operands.bound(arguments, flag)
        kernel(blocks, [argument, *bound.values])
        return bound.faults()

    return launch


def _suits_vectors(program: Program, operands: Operands, dims: Sequence[Dim], outputs: int) -> bool:
    """Whether each operand is contiguous or constant along the fastest dimension, in rows of whole vectors."""
    if volume(dims) < _FEWEST_FOR_VECTORS or len(program.nodes) > _LONGEST_FORMULA:
        return False
    size, steps = dims[-1]
    return (
        size % LANES == 0
        and all(node.opcode not in ("displaced", "loop") for node in program.nodes)
        and all(access.source is Source.MEMORY for access in operands.strided)
        and set(steps[:outputs]) == {1}
        and set(steps) <= {0, 1}
        and not any(step and stride % LANES for dim in dims[:-1] for step, stride in zip(steps, dim[1], strict=True))
    )


def _one_vector(operands: Operands, steps: Sequence[int], outputs: int) -> str:
    """The C of `apply` for LANES points. It loads all inputs first, as an output may be one of them."""
    types, loads, stores = [], [], []
    for place, access in enumerate(operands.strided):
        if steps[place]:
            aligned = f"__attribute__((aligned({access.dtype.itemsize * LANES})))"
            types.append(f"typedef struct {aligned} {{ {c_type(access.dtype)} of[{LANES}]; }} Vector{place};\n")
            stored = f"*(GLOBAL Vector{place}*)(memory{place} + at.of[{place}])"
            loads.append(f"Vector{place} vector{place}{f' = {stored}' * (place >= outputs)};")
            stores += [f"{stored} = vector{place};"] * (place < outputs)
    rendering, results = operands.rendered(
        lambda place, _: f"vector{place}.of[lane]" if steps[place] else f"memory{place}[at.of[{place}]]"
    )
    rendering.lines[:0] = [*loads, f"UNROLL for (int lane = 0; lane < {LANES}; lane++) {{"]
    kept = [f"vector{place}.of[lane] = {result};" for place, result in enumerate(results)]
    return "".join(types) + function("void apply(PARAMETERS, Offsets at)", rendering, *kept, "}", *stores)
