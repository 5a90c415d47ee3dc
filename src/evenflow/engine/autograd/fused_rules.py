"""Derivative rules that are written once, and run as one kernel."""

from __future__ import annotations

from evenflow.engine.autograd.derivatives import Rule
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.kernels import Map, Operand
from evenflow.engine.tensor import Tensor


class Fused:
    """A rule made of operators and `@pointwise` ops, whose tensors have one dtype. Use it as a decorator.

    Under `create_graph` it runs op by op, so that it is recorded. Otherwise it is traced into a single formula.
    """

    def __init__(self, rule: Rule) -> None:
        self._rule, self._kernel = rule, Map(rule)
        self.__code__ = rule.__code__  # its parameters say what to save

    def __call__(self, *operands: Operand) -> Tensor:
        return (self._rule if MODE.enabled else self._kernel)(*operands)
