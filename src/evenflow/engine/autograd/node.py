"""A node of the autograd graph, as the engine runs it and as users see it through `grad_fn`."""

from __future__ import annotations

import abc
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from evenflow.core.meta import Meta
from evenflow.engine.handles import RemovableHandle

if TYPE_CHECKING:
    from evenflow.engine.tensor import Tensor

Edge = tuple["Node", int]  # a node, and which of its op's outputs
Grads = list["Tensor | None"]
Hook = Callable[["Tensor"], "Tensor | None"]
NodeHook = Callable[..., Any]

_SEQUENCE = itertools.count()


class Node(metaclass=abc.ABCMeta):  # noqa: B024 (the context of a `Function` registers as a virtual subclass)
    """One recorded op. `edges` lead to its inputs, and `metas` describe its outputs."""

    hooks: dict[int, dict[int, Hook]] | None = None  # those of tensors: by output, then by handle
    pre_hooks: dict[int, NodeHook] | None = None
    post_hooks: dict[int, NodeHook] | None = None
    retainers: dict[int, weakref.ref[Tensor]] | None = None  # outputs that keep their gradient
    is_observed = False  # whether user code receives its gradients
    is_custom = False  # whether a user wrote its `backward`
    is_reentrant = False  # whether it runs a nested backward pass, which reaches leaves that its edges do not
    takes_any_dtype = False  # whether its gradients are left in the dtype that they come in
    requires_grad = True
    _scope: Callable[[], AbstractContextManager[None]] | None = None  # a pass that gets here runs the rest in it

    def __init__(self, label: str, edges: Sequence[Edge | None], metas: Sequence[Meta] = ()) -> None:
        self.label, self.edges, self.metas = label, edges, metas
        self.sequence = next(_SEQUENCE)

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        """A gradient for each edge that `needs` one. It may have a broadcast shape and a promoted dtype."""
        raise NotImplementedError

    def release(self) -> None:
        """Free the saved tensors."""
        return

    def public(self) -> Node:
        """What `grad_fn` gives for this node. Tools tell nodes apart by their class's name, so it gets one here."""
        if type(self).__name__ != self.label:
            self.__class__ = _subclass_named(type(self), self.label)
        return self

    def _internal(self) -> Node:
        """The reverse of `public`."""
        return self

    def name(self) -> str:
        """The name that the node is printed with."""
        return self.label

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that takes its gradient, and which output of that node it is."""
        return tuple((edge[0].public(), edge[1]) if edge else (None, 0) for edge in self.edges)

    @functools.cached_property
    def metadata(self) -> dict[Any, Any]:
        """A dict for the program's own use."""
        return {}

    def register_prehook(self, hook: NodeHook) -> RemovableHandle:
        """Call `hook(grad_outputs)` before the node runs. A tuple that it returns replaces those gradients."""
        self.is_observed = True
        return RemovableHandle(vars(self).setdefault("pre_hooks", {}), hook)

    def register_hook(self, hook: NodeHook) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after the node runs. A tuple that it returns replaces the first."""
        self.is_observed = True
        return RemovableHandle(vars(self).setdefault("post_hooks", {}), hook)

    def _sequence_nr(self) -> int:
        return self.sequence

    def __call__(self, *grads: Tensor | None) -> Any:
        if len(grads) != len(self.metas):
            raise TypeError(f"{self.label}: got {len(grads)} gradients for {len(self.metas)} outputs")
        found = self.backward(list(grads), [edge is not None for edge in self.edges])
        return found[0] if len(found) == 1 else tuple(found)

    def __repr__(self) -> str:
        return f"<{self.label} object at {id(self):#x}>"


@functools.cache
def _subclass_named(base: type[Node], name: str) -> type[Node]:
    return type(name, (base,), {"__slots__": ()})


class GradientEdge(NamedTuple):
    """The place in the graph where a tensor's gradient arrives. `grad` and `backward` take one in place of a tensor."""

    node: Node
    output_nr: int
    ownership_token: Node | None = None
