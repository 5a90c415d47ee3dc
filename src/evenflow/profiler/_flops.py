"""Counts the floating-point operations of matrix products, convolutions and attention, from their shapes.

A multiply-add counts as two. Counting the primitives under the ops covers the backward pass, which is made of them.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.derivatives import RuleNode
from evenflow.engine.autograd.graph import Node
from evenflow.engine.dispatch.interception import STATE, Mode, Op, Role, call_with_modes, register
from evenflow.engine.dispatch.overrides import Args, Kwargs
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg import matmul
from evenflow.operators.nn import attention, convolution_kernels, fused_attention

BACKWARD = "backward node"
register(RuleNode.backward, BACKWARD, Role.STEP)


def _product(left: Tensor, right: Tensor, pattern: Any, bias: Tensor | None) -> tuple[str, int]:
    sizes = [*zip(pattern.left, left.shape, strict=True), *zip(pattern.right, right.shape, strict=True)]
    name = "addmm" if bias is not None else "bmm" if min(left.ndim, right.ndim, len(pattern.out)) > 2 else "mm"
    return name, 2 * math.prod({label: size for label, size in sizes if size != 1}.values())


def _convolution(*arguments: Any) -> tuple[str, int]:
    geometry = arguments[-1]
    return "convolution", 2 * math.prod(geometry.output) * math.prod(geometry.weight[1:])


def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: object) -> tuple[str, int]:
    return "scaled_dot_product_attention", 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (
        key.shape[-1] + value.shape[-1]
    )


_FORMULAS: dict[Callable[..., Any], Callable[..., tuple[str, int]]] = {
    matmul._mm: _product,
    attention._attention: _attention,
    fused_attention.fused: lambda meta, *operands: _attention(*operands),
    convolution_kernels.correlate: _convolution,
    convolution_kernels.spread_back: _convolution,
    convolution_kernels.weight_gradient: _convolution,
}
for _primitive in _FORMULAS:
    register(_primitive, _primitive.__name__, Role.PRIMITIVE)


class FlopWatcher(Mode):
    """Calls `report(name, count, node)` for each counted primitive. `node` is the one whose backward runs, if any."""

    def __init__(self, report: Callable[[str, int, Node | None], None]) -> None:
        self._report = report
        self._node: Node | None = None
        self._attention_flops: weakref.WeakKeyDictionary[Node, int] = weakref.WeakKeyDictionary()

    def accepts(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return op.function in _FORMULAS or (op.name == BACKWARD and args[0] is not self._node)

    def handle(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        if op.name == BACKWARD:
            return self._run_backward(op, *args)
        if (result := op.function(*args, **kwargs)) is None:  # a tuned kernel has declined
            return None
        name, count = _FORMULAS[op.function](*args)
        self._report(f"{name}_backward" if self._node and name == "convolution" else name, count, self._node)
        if op.function is attention._attention and (node := as_tuple(result)[0].grad_fn):
            self._attention_flops[node] = count
        return result

    def _run_backward(self, op: Op, node: Node, *rest: Any) -> Any:
        if node in self._attention_flops:
            # Its backward is one fused primitive, with two products for each of the forward's.
            self._report("scaled_dot_product_attention_backward", 2 * self._attention_flops[node], node)
            return op.function(node, *rest)
        outer, self._node = self._node, node
        try:
            return call_with_modes((self, *STATE.modes), op.function, node, *rest)
        finally:
            self._node = outer
