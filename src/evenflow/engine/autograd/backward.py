"""The backward pass. It is a loop, so the depth of a graph has no limit."""

from __future__ import annotations

import heapq
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast

from evenflow.core.containers import as_tuple
from evenflow.core.meta import Meta
from evenflow.engine.autograd.grad_mode import call_in_mode
from evenflow.engine.autograd.graph import Edge, Grads, Node, accumulate, edge_of, run_accumulation_hooks
from evenflow.engine.dispatch.checked_mode import checked
from evenflow.runtime.interface import Strided

if TYPE_CHECKING:
    from evenflow.engine.tensor import Tensor

Tensors: TypeAlias = Union["Tensor", Iterable["Tensor"]]
Seeds: TypeAlias = Union["Tensor", Sequence["Tensor | None"], None]


@dataclass
class _Anomalies:
    """The settings of anomaly detection, for all threads."""

    enabled: bool = False
    check_nan: bool = True


ANOMALIES = _Anomalies()


class _Running(threading.local):
    epilogue: list[Callable[[], None]] | None = None


_RUNNING = _Running()


def epilogue() -> list[Callable[[], None]]:
    """The callbacks that this thread's outermost `backward` runs after it succeeds. Hooks may append to the list."""
    assert _RUNNING.epilogue is not None
    return _RUNNING.epilogue


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    chosen = None if inputs is None else list({id(each): each for each in as_tuple(inputs, Strided)}.values())
    outer = _RUNNING.epilogue
    own: list[Callable[[], None]] = []
    try:
        _RUNNING.epilogue = own if outer is None else outer
        found = _run("backward", tensors, grad_tensors, chosen, retain_graph, create_graph)
        for tensor, gradient in zip(chosen or (), found, strict=True):
            if gradient is not None:
                call_in_mode(create_graph, accumulate, tensor, [gradient])
                call_in_mode(create_graph, run_accumulation_hooks, tensor)
    finally:
        _RUNNING.epilogue = outer
    for callback in own:
        with checked(False):
            call_in_mode(False, callback)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `grad` attribute changes."""
    chosen = as_tuple(inputs, Strided)
    found = _run("grad", outputs, grad_outputs, chosen, retain_graph, create_graph)
    for index, tensor in enumerate(chosen):
        if found[index] is None and materialize_grads:
            found[index] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif found[index] is None and not allow_unused:
            raise RuntimeError(f"grad: input {index} was not used to compute the outputs; allow_unused=True gives None")
    return cast("tuple[Tensor, ...]", tuple(found))


def gradients_through(
    function: Callable[..., Tensors], inputs: Sequence[Any], seed: Seeds, needs: Sequence[bool]
) -> Grads:
    """The recorded gradients of `function(*inputs)`. Fused ops use it on their composed form, for higher orders."""
    # Copies keep apart inputs that are one tensor, or that depend on each other.
    copies = [each.clone() if needed else each for each, needed in zip(inputs, needs, strict=True)]
    found = iter(grad(function(*copies), itertools.compress(copies, needs), seed, create_graph=True))
    return [next(found) if needed else None for needed in needs]


def _run(
    op: str,
    outputs: Tensors,
    seeds: Seeds,
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> Grads:
    roots = as_tuple(outputs, Strided)
    given: Sequence[Tensor | None] = [None] * len(roots) if seeds is None else as_tuple(seeds, Strided)
    if len(given) != len(roots):
        raise RuntimeError(f"{op}: got {len(roots)} outputs and {len(given)} gradients; each output takes one")
    if inputs is not None and not inputs:
        raise RuntimeError(f"{op}: `inputs` is empty")
    start = Node(op, [_required_edge(op, "output", index, root) for index, root in enumerate(roots)])
    wanted = [_required_edge(op, "input", index, each) for index, each in enumerate(inputs or ())]
    walk = _Pass(start, wanted, create_graph if retain_graph is None else retain_graph)

    def finish() -> None:
        walk.deliver(start, [_seed(op, root, seed) for root, seed in zip(roots, given, strict=True)])
        while walk.ready:
            walk.step()

    with checked(False):
        call_in_mode(create_graph, finish)
    return [walk.captured.get(edge) for edge in wanted]


def _required_edge(op: str, role: str, index: int, tensor: Tensor) -> Edge:
    edge = edge_of(tensor)
    if edge is None:
        raise RuntimeError(f"{op}: {role} {index} does not require grad and has no grad_fn")
    return edge


def _seed(op: str, output: Tensor, seed: Tensor | None) -> Tensor:
    if seed is None and output.numel() != 1:
        raise RuntimeError(f"{op}: an output of shape {list(output.shape)} needs a gradient; only a scalar implies one")
    if seed is not None and seed.shape != output.shape:
        raise RuntimeError(f"{op}: got a gradient of shape {list(seed.shape)} for an output of {list(output.shape)}")
    return output.new_ones(output.shape) if seed is None else seed


class _Pass:
    """One backward pass. It runs a node once all of its gradients have arrived, the latest recorded node first."""

    def __init__(self, start: Node, wanted: Sequence[Edge], retain_graph: bool) -> None:
        self.wanted, self.retain_graph = set(wanted), retain_graph
        self.dependencies = _count_edges_into(start)
        self.needed = self._nodes_leading_to_wanted() if wanted else None
        self.buffers: dict[Node, Grads] = {}
        self.ready: list[tuple[int, int, Node]] = []
        self.captured: dict[Edge, Tensor | None] = {}

    def _nodes_leading_to_wanted(self) -> set[Node]:
        needed: set[Node] = set()
        for node in sorted(self.dependencies, key=lambda node: node.sequence):
            if any(edge in self.wanted or edge[0] in needed for edge in node.edges if edge):
                needed.add(node)
        return needed

    def _needs(self, node: Node) -> list[bool]:
        if self.needed is None:
            return [edge is not None for edge in node.edges]
        return [edge is not None and (edge in self.wanted or edge[0] in self.needed) for edge in node.edges]

    def step(self) -> None:
        node = heapq.heappop(self.ready)[2]
        grads = self.buffers.pop(node, None)
        if grads and (node.hooks or node.retainers or self.wanted):
            self._run_hooks(node, grads)
        results: Sequence[Tensor | None] = [None] * len(node.edges)
        if grads and (self.needed is None or node in self.needed):
            if self.wanted and node.is_reentrant:
                raise RuntimeError(f"{node.label}: grad() and backward(inputs=...) need use_reentrant=False")
            results = node.backward(grads, self._needs(node))
            if ANOMALIES.enabled and ANOMALIES.check_nan:
                _refuse_nan(node, results)
            if not self.retain_graph:
                node.release()
        if results:
            self.deliver(node, results)

    def _run_hooks(self, node: Node, grads: Grads) -> None:
        for output, grad in enumerate(grads):
            if grad is None:
                continue
            for hook in list((node.hooks or {}).get(output, {}).values()):
                if (changed := hook(grad)) is not None:
                    if not hasattr(changed, "_meta"):
                        raise TypeError(f"a hook must return a tensor or None, not {type(changed).__name__}")
                    if (changed.shape, changed.dtype, changed.device) != (grad.shape, grad.dtype, grad.device):
                        raise RuntimeError(f"a hook turned a gradient of {grad._meta} into {changed._meta}")
                    grad = grads[output] = changed
            if (node, output) in self.wanted:
                self.captured[node, output] = grad
            elif node.retainers and output in node.retainers and (tensor := node.retainers[output]()) is not None:
                accumulate(tensor, [grad])

    def deliver(self, source: Node, grads: Sequence[Tensor | None]) -> None:
        for edge, grad in zip(source.edges, grads, strict=True):
            if edge is None:
                continue
            node, output = edge
            if grad is not None and (self.needed is None or edge in self.wanted or node in self.needed):
                buffers = self.buffers.setdefault(node, [None] * len(node.metas))
                if grad._meta is not node.metas[output]:
                    grad = _reduced_to(grad, node.metas[output])
                earlier = buffers[output]
                buffers[output] = grad if earlier is None else earlier + grad
            self.dependencies[node] -= 1
            if not self.dependencies[node]:
                heapq.heappush(self.ready, (-node.sequence, id(node), node))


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


def _reduced_to(grad: Tensor, meta: Meta) -> Tensor:
    """The gradient in the shape, dtype and device of `meta`, which undoes broadcasting and promotion."""
    if grad._meta.shape != meta.shape:
        grad = grad.sum_to_size(meta.shape)
    if grad._meta.dtype is not meta.dtype or grad._meta.device is not meta.device:
        grad = (grad if meta.dtype.is_complex else grad.real).to(meta.device, meta.dtype)
    return grad
