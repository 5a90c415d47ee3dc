"""Formulas on NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.formula.expr import Expr
from evenflow.formula.program import Evaluator
from evenflow.runtime.interface import Array
from evenflow.runtime.shared.host import numpy_dtype


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # Python raises where C returns infinity
        return math.inf


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "near_quotient": np.floor_divide,
    "multiply_add": lambda a, b, c: a * b + c,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "round_even": np.rint,
    "convert": lambda x: x,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "lgamma": np.vectorize(_lgamma, otypes=[float]),
}


class ArrayEvaluator(Evaluator[Array]):
    """Evaluates one program. `displace(input's index, offsets)` reads the elements of a gather."""

    def __init__(self, inputs: Sequence[Array], displace: Callable[[int, Array], Array] | None = None) -> None:
        super().__init__()
        self.inputs, self.displace = inputs, displace
        self.faults = 0

    def apply(self, node: Expr, *operands: Array) -> Array:
        dtype = numpy_dtype(node.dtype)
        match node.opcode:
            case "input":
                return self.inputs[int(node.detail)]
            case "displaced" if self.displace:
                return self.displace(node.detail, operands[0])
            case "constant":
                return np.asarray(node.detail, dtype)
            case "bitcast":
                return operands[0].view(dtype)
            case "guard":
                self.faults |= node.detail if operands[1].any() else 0
                return operands[0]
        name = node.detail if node.opcode == "libm" else node.opcode
        function = _FUNCTIONS.get(name) or getattr(np, name)
        return np.asarray(function(*operands)).astype(dtype, copy=False)

    def loop(
        self,
        state: list[Array],
        proceed: Callable[[Sequence[Array]], Array],
        step: Callable[[Sequence[Array]], list[Array]],
    ) -> list[Array]:
        while (active := proceed(state)).any():
            state = [np.where(active, new, old) for new, old in zip(step(state), state, strict=True)]
        return state
