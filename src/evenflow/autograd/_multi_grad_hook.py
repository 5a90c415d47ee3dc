"""One hook on the gradients of several tensors."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

from evenflow.engine.autograd.backward import current_pass
from evenflow.engine.autograd.graph import edge_of, history
from evenflow.engine.autograd.node import Node
from evenflow.engine.autograd.traversal import Pass
from evenflow.engine.handles import RemovableHandle
from evenflow.engine.tensor import Tensor


class _Handles(RemovableHandle):
    def __init__(self, handles: Sequence[RemovableHandle]) -> None:
        super().__init__({}, None)
        self._handles = handles

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: Literal["all", "any"] = "all"
) -> RemovableHandle:
    """Call `fn` once in each backward pass that reaches any of the tensors.

    With "all", it gets the list of their gradients when the last is ready, with None for those that the pass does not
    reach. With "any", it gets the first gradient that is ready.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: got {mode=}; it takes 'all' or 'any'")
    if mode == "any":
        tensors = [tensor for tensor in tensors if tensor.requires_grad]
    elif not all(tensor.requires_grad for tensor in tensors):
        raise AssertionError("register_multi_grad_hook: with mode='all', every tensor must require grad")
    finders = list(map(_node_finder, tensors))
    arrived: weakref.WeakKeyDictionary[Pass, dict[int, Tensor]] = weakref.WeakKeyDictionary()

    def receive(position: int, grad: Tensor) -> None:
        grads = arrived.setdefault(walk := current_pass(), {})
        grads[position] = grad
        if mode == "any":
            if len(grads) == 1:
                fn(grad)
        elif len(grads) == sum((node := find()) is not None and walk.reaches(node) for find in finders):
            fn([grads.get(number) for number in range(len(finders))])

    return _Handles([tensor.register_hook(functools.partial(receive, n)) for n, tensor in enumerate(tensors)])


def _node_finder(tensor: Tensor) -> Callable[[], Node | None]:
    """A function that finds the node which takes the tensor's gradient. It keeps neither of them alive."""
    if made_by := history(tensor):
        return weakref.ref(made_by[0])
    leaf = weakref.ref(tensor)  # its node lasts only as long as one graph
    return lambda: edge[0] if (edge := edge_of(leaf())) else None
