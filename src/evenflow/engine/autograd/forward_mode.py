"""Forward-mode derivatives, computed from the graph of reverse mode, so that ops need no second set of rules.

A backward pass maps a cotangent `u` to `J.T @ u`, which is linear in `u`. A second backward pass through the first one,
with the tangent `v` as its cotangent, therefore gives `J @ v`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.backward import grad
from evenflow.engine.autograd.grad_mode import MODE, call_in_mode
from evenflow.engine.autograd.graph import Grads, Node
from evenflow.engine.dispatch.interception import Mode, Op, Role
from evenflow.engine.dispatch.overrides import Args, Kwargs, arguments_in
from evenflow.engine.tensor import Tensor


def _node_of(tensor: Tensor) -> Node | None:
    """The engine's node behind `grad_fn`, which for a custom function is its context."""
    return None if (public := tensor.grad_fn) is None else public._internal()


class Variables:
    """The tensors that one derivative is taken by. Each is a fresh alias, so it has a graph node of its own."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._nodes: set[Node | None] = set()
        self._records = MODE.enabled  # whether an enclosing derivative, or plain autograd, is watching
        self._is_attached = False

    def add(self, tensor: Tensor) -> Tensor:
        is_attached = self._records and tensor.requires_grad
        source = tensor if is_attached else tensor.detach().requires_grad_()
        variable = call_in_mode(True, source.view_as, source)
        self._is_attached |= is_attached
        self.tensors.append(variable)
        self._nodes.add(_node_of(variable))
        return variable

    def affect(self, tensors: Iterable[Tensor]) -> bool:
        """Whether one of `tensors` was computed from a variable."""
        return not self._nodes.isdisjoint(self._history(tensors))

    def must_record(self, results: Sequence[Tensor]) -> bool:
        """Whether the results depend on something else that requires grad, so their derivatives must be recorded."""
        if not self._records:
            return False
        if self._is_attached or any(each.requires_grad and each.grad_fn is None for each in results):
            return True
        return any(not node.edges for node in self._history(results))

    def _history(self, tensors: Iterable[Tensor]) -> Iterator[Node]:
        """The nodes that `tensors` come from, back to the variables and to other leaves."""
        pending = [node for each in tensors if (node := _node_of(each)) is not None]
        seen = set(pending)
        while pending:
            yield (node := pending.pop())
            if node not in self._nodes:
                found = {edge[0] for edge in node.edges if edge} - seen
                seen |= found
                pending += found


def gradients_or_none(
    outputs: Sequence[Tensor | None], inputs: Sequence[Tensor], cotangents: Sequence[Tensor], create_graph: bool
) -> Sequence[Tensor | None]:
    """`grad`, for outputs of which some may be constant. It keeps the graph, and an unused input gets None."""
    live = [pair for pair in zip(outputs, cotangents, strict=True) if pair[0] is not None and pair[0].requires_grad]
    if not live or not inputs:
        return [None] * len(inputs)
    roots, seeds = zip(*live, strict=True)
    return grad(roots, inputs, seeds, retain_graph=True, create_graph=create_graph, allow_unused=True)


def tangents_of(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], tangents: Sequence[Tensor], create_graph: bool
) -> list[Tensor | None]:
    """The derivative of each output along the inputs' `tangents`, or None for one that does not depend on them."""
    live = [each for each in outputs if each.requires_grad]
    cotangents = [each.new_zeros(each.shape, requires_grad=True) for each in live]
    pulled_back = gradients_or_none(live, inputs, cotangents, create_graph=True)
    found = iter(gradients_or_none(pulled_back, cotangents, tangents, create_graph))
    return [next(found) if each.requires_grad else None for each in outputs]


class ForwardModeGuard(Mode):
    """Raises where the graph would miss a step that forward mode must follow, which would give a wrong tangent."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables

    def accepts(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        if op.role is not Role.CALLBACK and (MODE.enabled or op.is_internal):
            return False
        return self._variables.affect(each for each in arguments_in(args, kwargs) if isinstance(each, Tensor))

    def handle(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        result = call_in_mode(True, op.function, *args, **kwargs)
        nodes = {_node_of(each) for each in as_tuple(result) if isinstance(each, Tensor)} - {None}
        if nodes and not MODE.enabled:
            raise NotImplementedError(
                f"{op.name}: forward-mode derivatives cannot pass through a no_grad block; use detach() to stop them"
            )
        for node in nodes:
            _require_recorded_backward(node)
        return result


def _require_recorded_backward(node: Any) -> None:
    """Make a custom function's node raise if its `backward` leaves the graph, as one that calls NumPy does."""
    backward = node.backward

    def checked_backward(grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        is_recorded = MODE.enabled and any(each is not None and each.requires_grad for each in grads)
        results: Sequence[Tensor | None] = backward(grads, needs)
        wanted = [each for each, is_needed in zip(results, needs, strict=True) if is_needed and each is not None]
        if is_recorded and not all(each.requires_grad for each in wanted):
            raise NotImplementedError(f"{node.name()}: forward mode needs a `backward` made of differentiable ops")
        return results

    node.backward = checked_backward
