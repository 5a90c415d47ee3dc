"""The part of a formula that depends on scalars alone. The host computes it, and passes the values to the kernel.

That keeps float64 out of float32 kernels, and lets `x // 7` run with no wait for the device to report a zero divisor.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenflow.formula.expr import Expr
from evenflow.formula.program import Program, program_cache
from evenflow.runtime.gpu.rendering import held_as
from evenflow.runtime.numpy.evaluator import ArrayEvaluator
from evenflow.runtime.shared.host import numpy_dtype


class Scalars:
    """For a program whose inputs at these `positions` are scalars."""

    def __init__(self, program: Program, positions: Sequence[int]) -> None:
        self._dtypes, self._positions = program.inputs, positions
        uniform: set[Expr] = set()  # the nodes that have one value at all points
        for node in program.nodes:
            if node.opcode == "input":
                is_uniform = node.detail in positions
            else:
                is_uniform = node.opcode not in ("displaced", "carried") and uniform.issuperset(node.operands)
            if is_uniform:
                uniform.add(node)
        varying = [node for node in program.nodes if node not in uniform]
        used = uniform & {*program.results, *(each for node in varying for each in node.operands)}
        self.hoisted = [node for node in program.nodes if node in used and node.opcode != "constant"]
        self.kernel_can_fail = any(node.opcode == "guard" for node in varying)

    def values(self, inputs: Sequence[Any]) -> tuple[Sequence[object], int]:
        """The values of the `hoisted` nodes, and the bits of any `Fault`."""
        if not self.hoisted:
            return (), 0
        given = tuple([inputs[position] for position in self._positions])
        return _remembered(self, given, repr(given))

    @np.errstate(all="ignore")
    def evaluate(self, given: Sequence[Any]) -> tuple[Sequence[object], int]:
        at = dict(zip(self._positions, given, strict=True))
        host = ArrayEvaluator([np.asarray(at.get(n, 0), numpy_dtype(dtype)) for n, dtype in enumerate(self._dtypes)])
        return [host.value(node).view(numpy_dtype(held_as(node.dtype)))[()] for node in self.hoisted], host.faults


@program_cache
def scalars_of(program: Program, positions: tuple[int, ...]) -> Scalars:
    """One for all shapes, so that an optimizer's step evaluates its coefficients once and not for each parameter."""
    return Scalars(program, positions)


@functools.lru_cache(maxsize=4096)
def _remembered(scalars: Scalars, given: tuple[Any, ...], spelling: str) -> tuple[Sequence[object], int]:
    """The `spelling` is part of the key, because -0.0 equals 0.0."""
    return scalars.evaluate(given)
