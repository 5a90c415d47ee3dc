"""The context of a `Function`, which is also the `grad_fn` of its results."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evenflow.engine.autograd.node import Node, NodeHook
from evenflow.engine.dispatch.registry import require_tensor
from evenflow.engine.handles import RemovableHandle
from evenflow.engine.tensor import Tensor

if TYPE_CHECKING:
    from evenflow.autograd.function import Function, _FunctionNode
else:
    Function = _FunctionNode = Any  # that module imports this one, and `get_type_hints` needs the names


class FunctionCtx:
    """What `forward` leaves for `backward`. Anything but a tensor can simply be set as an attribute."""

    needs_input_grad: tuple[bool, ...] = ()
    _to_save: Sequence[Tensor | None] = ()
    _dirty: Sequence[Tensor] = ()
    _constant: Sequence[Tensor] = ()
    _materializes = True
    # The node holds the context, so a strong reference to it would form a cycle. `_internal` explains the other two.
    _node: weakref.ref[_FunctionNode] | None = None
    _node_class: type[_FunctionNode]
    _node_attributes: dict[str, Any]

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as `saved_tensors`. Unlike attributes, they are checked for later writes, and freed."""
        for tensor in tensors:
            if tensor is not None:
                require_tensor("save_for_backward", "tensors", tensor)
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Name the tensors that `jvp` reads. Forward mode differentiates `backward` instead, so they are not kept."""
        for tensor in tensors:
            if not isinstance(tensor, Tensor | None):
                raise AssertionError(f"save_for_forward: got {type(tensor).__name__}; it takes tensors or None")

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return () if self._node is None else self._internal().unpacked()

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        """The old name of `saved_tensors`."""
        warnings.warn("`saved_variables` is now called `saved_tensors`", DeprecationWarning, stacklevel=2)
        return self.saved_tensors

    def mark_dirty(self, *args: Tensor) -> None:
        """Declare the inputs that `forward` changed in place. It must return them."""
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Declare outputs that do not require grad. `backward` still takes an argument for each."""
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        """Whether the gradient of an unused output reaches `backward` as zeros, or as None."""
        self._materializes = value

    def _attach(self, node: _FunctionNode) -> None:
        node.context = self
        self._node, self._node_class, self._node_attributes = weakref.ref(node), type(node), vars(node)

    def _internal(self) -> _FunctionNode:
        """The engine's node. If the context has outlived it, it is made again from its attributes."""
        if self._node is None:
            raise RuntimeError(f"{type(self).__name__}: the call was not recorded, so it has no node")
        if (node := self._node()) is None:
            node = object.__new__(self._node_class)
            node.__dict__ = self._node_attributes
            self._attach(node)
        return node


@Node.register
class BackwardCFunction(FunctionCtx):
    """A context that also offers the methods of its node.

    The engine's node is another object, so that no attribute which a program sets here can disturb it.
    """

    _forward_cls: type[Function]
    requires_grad = True

    def apply(self, *grad_outputs: Any) -> Any:
        """The result of the function's `backward`."""
        return self._forward_cls.backward(self, *grad_outputs)

    def name(self) -> str:
        """The name that the node is printed with."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each tensor argument, the node that takes its gradient, and which output of that node it is."""
        return self._internal().next_functions

    @functools.cached_property
    def metadata(self) -> dict[Any, Any]:
        """A dict for the program's own use."""
        return {}

    def register_prehook(self, hook: NodeHook) -> RemovableHandle:
        """Call `hook(grad_outputs)` before `backward`. A tuple that it returns replaces those gradients."""
        return self._internal().register_prehook(hook)

    def register_hook(self, hook: NodeHook) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after `backward`. A tuple that it returns replaces the first."""
        return self._internal().register_hook(hook)

    def _sequence_nr(self) -> int:
        return self._internal().sequence
