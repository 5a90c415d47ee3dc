"""The map family: a thread for each point, with neighbours in the output side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflow.core.shapes import Shape
from evenflow.formula.program import Program
from evenflow.runtime.gpu.driver import Driver
from evenflow.runtime.gpu.operands import Operands, blocks_for, index_words, uploaded_words
from evenflow.runtime.interface import Access, Launch
from evenflow.runtime.shared.dims import coalesced

_KERNEL = """
KERNEL void run(Words words, PARAMETERS) {
    Offsets origin = ORIGIN;
    EACH_POINT(number, words[0]) {
        Offsets at = moved(origin, words + 1, number);
        store(ARGUMENTS, at, load(ARGUMENTS, at), 1);
    }
}
"""


def plan_map(
    driver: Driver, program: Program, shape: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
) -> Launch:
    operands, points = Operands(driver, program, outputs, inputs), math.prod(shape)
    kernel = operands.kernel(operands.storing(), _KERNEL)
    words = uploaded_words(driver, points, *index_words(coalesced(operands.dims(shape, range(len(shape))), lead=0)))
    blocks = blocks_for(points)

    def launch(*arguments: Any) -> int:
        bound = operands.bound(arguments)
        kernel(blocks, [words, *bound.values])
        return bound.faults()

    return launch
