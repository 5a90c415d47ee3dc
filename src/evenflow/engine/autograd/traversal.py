"""One backward pass over the graph. It is a loop, so the depth of a graph has no limit."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evenflow.core.checking import CHECKING
from evenflow.engine.autograd.aliasing import unshared
from evenflow.engine.autograd.graph import Leaf, accumulate
from evenflow.engine.autograd.node import Edge, Grads, Node
from evenflow.engine.dispatch.checked_mode import checked

if TYPE_CHECKING:
    from evenflow.engine.tensor import Tensor


@dataclass
class _Anomalies:
    """The settings of anomaly detection, for all threads."""

    enabled: bool = False
    check_nan: bool = True


ANOMALIES = _Anomalies()


class Pass:
    """It runs a node once all of its gradients have arrived, the latest recorded node first.

    With `wanted` edges, it runs only the nodes that lead to those. If it `captures`, it keeps their gradients and
    changes no leaf. All of its state is here and none is in the nodes, so threads can run passes over one graph.
    """

    def __init__(self, start: Node, wanted: Sequence[Edge], retain_graph: bool, captures: bool) -> None:
        self._start, self._wanted, self._retain_graph, self._captures = start, set(wanted), retain_graph, captures
        self._dependencies = _count_edges_into(start)
        self._needed = self._nodes_to_run() if wanted else None
        self._is_observed = captures or True in [node.is_observed for node in self._dependencies]
        self._is_checked = CHECKING.enabled
        self._buffers: dict[Node, Grads] = {}
        self._ready: list[tuple[int, int, Node]] = []
        self.captured: dict[Edge, Tensor | None] = {}

    def run(self, seeds: Grads) -> None:
        self._deliver(self._start, seeds)
        while self._ready and not (context := self._ready[0][2]._scope):
            self._step(heapq.heappop(self._ready)[2])
        if self._ready and context:
            with context():
                while self._ready:
                    self._step(heapq.heappop(self._ready)[2])

    def reaches(self, node: Node) -> bool:
        """Whether the pass calls the hooks on this node's outputs."""
        if node not in self._dependencies:
            return False
        return (
            self._needed is None
            or node in self._needed
            or any((node, n) in self._wanted for n in range(len(node.metas)))
        )

    def _nodes_to_run(self) -> set[Node]:
        needed: set[Node] = {node for node, _ in self._wanted if isinstance(node, Leaf) and not self._captures}
        for node in sorted(self._dependencies, key=lambda node: node.sequence):
            if any(edge in self._wanted or edge[0] in needed for edge in node.edges if edge):
                needed.add(node)
        return needed

    def _needs(self, node: Node) -> list[bool]:
        if self._needed is None:
            return [edge is not None for edge in node.edges]
        return [edge is not None and (edge in self._wanted or edge[0] in self._needed) for edge in node.edges]

    def _step(self, node: Node) -> None:
        grads = self._buffers.pop(node, None) or [None] * len(node.metas)
        if (node.hooks or node.retainers or self._captures) and self.reaches(node):
            self._run_tensor_hooks(node, grads)
        results: Sequence[Tensor | None] = [None] * len(node.edges)
        if self._needed is None or node in self._needed:
            if self._wanted and node.is_reentrant:
                raise RuntimeError(f"{node.label}: grad() and backward(inputs=...) need use_reentrant=False")
            is_observed = self._is_observed or node.is_observed  # a hook may have registered another
            results = self._run_observed(node, grads) if is_observed else self._run(node, grads)
        if results:
            self._deliver(node, results)

    def _run(self, node: Node, grads: Grads) -> Sequence[Tensor | None]:
        results: Sequence[Tensor | None]
        if node.is_custom or not node.edges:
            results = node.backward(grads, self._needs(node))
        elif grads[0] is None and all(grad is None for grad in grads):
            results = [None] * len(node.edges)
        elif self._is_checked:
            # A rule is float arithmetic, which is never checked, and its scalars and comparisons are not the user's.
            with checked(False):
                results = node.backward(grads, self._needs(node))
        else:
            results = node.backward(grads, self._needs(node))
        if ANOMALIES.enabled and ANOMALIES.check_nan:
            _refuse_nan(node, results)
        if not self._retain_graph:
            node.release()
        return results

    def _run_observed(self, node: Node, grads: Grads) -> Grads:
        for hook in list((node.pre_hooks or {}).values()):
            grads = _replaced(grads, hook(tuple(grads)))
        given = list(grads) if node.edges or node.post_hooks else []  # a leaf can keep a gradient that nothing holds
        results = [
            None if edge is None or result is None else _conformed(result, *edge)
            for edge, result in zip(node.edges, self._run(node, grads), strict=True)
        ]
        results = unshared(node, given, results)
        for hook in list((node.post_hooks or {}).values()):
            results = _replaced(results, hook(tuple(results), tuple(given)))
        return results

    def _run_tensor_hooks(self, node: Node, grads: Grads) -> None:
        for output, grad in enumerate(grads):
            for hook in list((node.hooks or {}).get(output, {}).values()):
                if (changed := hook(grad)) is not None:  # type: ignore[arg-type]
                    grad = grads[output] = _replacement(grad, changed)
            if self._captures and (node, output) in self._wanted:
                self.captured[node, output] = grad
            retainer = (node.retainers or {}).get(output)
            if grad is not None and retainer and (tensor := retainer()) is not None:
                accumulate(tensor, [grad])

    def _deliver(self, source: Node, grads: Sequence[Tensor | None]) -> None:
        for edge, grad in zip(source.edges, grads, strict=True):
            if edge is None:
                continue
            node, output = edge
            if grad is not None and (self._needed is None or edge in self._wanted or node in self._needed):
                buffers = self._buffers.setdefault(node, [None] * len(node.metas))
                if grad._meta is not node.metas[output]:
                    grad = _conformed(grad, node, output)
                earlier = buffers[output]
                buffers[output] = grad if earlier is None else earlier + grad
            self._dependencies[node] -= 1
            if not self._dependencies[node]:
                heapq.heappush(self._ready, (-node.sequence, id(node), node))


def _replacement(grad: Tensor | None, changed: Any) -> Tensor:
    """What a hook returned in place of `grad`, once it is known to be like it."""
    if not hasattr(changed, "_meta"):
        raise TypeError(f"a hook must return a tensor or None, not {type(changed).__name__}")
    if grad is None or (changed.shape, changed.dtype, changed.device) != (grad.shape, grad.dtype, grad.device):
        raise RuntimeError(f"a hook turned a gradient of {None if grad is None else grad._meta} into {changed._meta}")
    replacement: Tensor = changed
    return replacement


def _replaced(grads: Grads, answer: Any) -> Grads:
    """The gradients after a node's hook has given this answer."""
    if answer is None:
        return grads
    if not isinstance(answer, tuple):
        raise TypeError(f"a node's hook must return a tuple or None, not {type(answer).__name__}")
    if len(answer) != len(grads):
        raise RuntimeError(f"a node's hook returned {len(answer)} gradients in place of {len(grads)}")
    return [None if new is None else _replacement(old, new) for old, new in zip(grads, answer, strict=True)]


def _refuse_nan(node: Node, results: Sequence[Tensor | None]) -> None:
    for number, result in enumerate(results):
        if result is not None and result.isnan().any():
            raise RuntimeError(f"{node.label}: gradient {number} of those that it returned holds a NaN")


def _count_edges_into(start: Node) -> dict[Node, int]:
    counts: dict[Node, int] = {}
    stack = [start]
    while stack:
        for node, _ in filter(None, stack.pop().edges):
            if node in counts:
                counts[node] += 1
            else:
                counts[node] = 1
                stack.append(node)
    return counts


def _conformed(grad: Tensor, node: Node, output: int) -> Tensor:
    """The gradient in the shape, dtype and device of the node's output, which undoes broadcasting and promotion."""
    meta = node.metas[output]
    if grad._meta.shape != meta.shape:
        grad = grad.sum_to_size(meta.shape)
    dtype = grad._meta.dtype if node.takes_any_dtype else meta.dtype
    if grad._meta.dtype is not dtype or grad._meta.device is not meta.device:
        grad = (grad if dtype.is_complex else grad.real).to(meta.device, dtype)
    return grad
