"""The autograd graph: nodes, the tensors that they save, and how tensors and their views point into it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from evenflow.core.concurrency import StripedLock
from evenflow.core.meta import Meta, meta_like, meta_of_parts
from evenflow.core.strides import equivalent
from evenflow.engine.autograd.grad_mode import MODE, GradMode
from evenflow.engine.autograd.node import Edge as Edge, Grads as Grads, Node as Node
from evenflow.runtime import backend_of

if TYPE_CHECKING:
    from evenflow.engine.tensor import Tensor

_GRADIENT_LOCKS = StripedLock(64)
# One lock for all the nodes that are made on demand, since making a view's node may make its base's.
_NODE_LOCK = StripedLock(1)


class Leaf(Node):
    """The node that accumulates gradients into a leaf tensor's `grad`."""

    def __init__(self, variable: Tensor) -> None:
        self.variable, self.variable_meta = variable, (meta := variable._meta)
        if variable._grad_dtype:
            (dtype,) = variable._grad_dtype
            meta, self.takes_any_dtype = meta_like(meta, dtype), dtype is None
        Node.__init__(self, "AccumulateGrad", (), (meta,))
        self.sequence = sys.maxsize  # it runs as soon as it is ready, which frees the gradient's inputs
        if variable._hooks is not None:
            self.hooks, self.is_observed = variable._hooks, True

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        if self.variable._wants_grad:
            if grads[0] is not None:
                accumulate(self.variable, grads)
            _run_accumulation_hooks(self.variable)
        return ()


def _run_accumulation_hooks(tensor: Tensor) -> None:
    """Run the hooks from `register_post_accumulate_grad_hook`."""
    if tensor._accumulation_hooks:
        for hook in list(tensor._accumulation_hooks.values()):
            if hook(tensor) is not None:
                raise RuntimeError("a post-accumulate hook must return None; change the tensor's `grad` instead")


def accumulate(tensor: Tensor, grads: Grads) -> None:
    """Add the one gradient in `grads` to `tensor.grad`.

    The gradient comes in a list so that the caller's reference can be dropped. If none is left, it needs no copy.
    """
    with _GRADIENT_LOCKS.of(tensor):
        if (total := tensor._grad) is None:
            tensor._grad = _first_gradient(tensor, grads)
        elif MODE.enabled or tensor._edge is not None or total._is_sparse:
            tensor._grad = total + cast("Tensor", grads[0])
        else:
            total.add_(cast("Tensor", grads[0]))


def _first_gradient(tensor: Tensor, grads: Grads) -> Tensor:
    """The gradient in the tensor's layout, in memory that nothing else reaches."""
    grad, meta = grads.pop(), meta_like(tensor._meta)
    assert grad is not None
    if grad._is_sparse:
        return grad.clone()
    if not MODE.enabled:
        grad = grad._alias()
        is_alike = grad._meta is meta or equivalent(meta.shape, meta.strides, grad._meta.strides)
        if is_alike and _is_sole_owner(grad):
            return grad
    return grad.new_empty_strided(meta.shape, meta.strides).copy_(grad)


def _is_sole_owner(tensor: Tensor) -> bool:
    # Two references: the tensor's, and the argument's.
    return sys.getrefcount(tensor._buffer) == 2 and not backend_of(tensor.device).is_borrowed(tensor._buffer)


class Saved:
    """A tensor saved for the backward pass. Unpacking it raises if it has been written to since."""

    __slots__ = ("_edge", "_output", "_restore", "_tensor", "_version", "_writes")

    def __init__(self, tensor: Tensor, output: int | None = None) -> None:
        # An alias has no history. An output that kept its own would form a cycle with its node.
        self._tensor, self._output, self._writes = tensor._alias(), output, tensor._write_counter()
        self._version = self._writes[0]
        self._edge = edge_of(tensor) if output is None and tensor._tracked else None
        self._restore = None
        if hooks := MODE.saving:
            with GradMode(False):
                self._tensor, self._restore = hooks[0](tensor), hooks[1]
            if self._writes[0] != self._version:
                raise RuntimeError("saved_tensors_hooks: the pack hook changed its tensor in place; it must not")

    def unpack(self, node: Node) -> Tensor:
        tensor: Tensor = self._tensor if self._restore is None else self._restore(self._tensor)
        if self._restore is None and self._writes[0] != self._version:
            raise RuntimeError(
                f"{node.label}: a {tensor._meta} that the gradient needs has been modified by an inplace operation "
                f"(version {tensor._version}, saved at {self._version}); use the out-of-place form, or clone it first"
            )
        if self._restore is not None and not hasattr(tensor, "_meta"):
            raise TypeError(f"saved_tensors_hooks: the unpack hook must return a tensor, not {type(tensor).__name__}")
        if not MODE.enabled:
            return tensor
        tensor = tensor._alias()
        if edge := self._edge if self._output is None else (node, self._output):
            set_history(tensor, edge)
        return tensor


def edge_of(tensor: Any) -> Edge | None:
    """The edge that receives a tensor's gradient, or None if it is no tensor or does not require grad."""
    if not getattr(tensor, "_tracked", False):
        return None
    edge = tensor._edge if tensor._base is None else history(tensor)
    # A view made under no_grad requires grad as its base does, but its gradient does not flow on to the base.
    if edge is None and (tensor._wants_grad or tensor.requires_grad):
        with _NODE_LOCK.of(tensor):
            leaf = tensor._leaf and tensor._leaf()
            if leaf is None or leaf.variable_meta is not tensor._meta:
                leaf = Leaf(tensor)
                tensor._leaf = weakref.ref(leaf)
        return leaf, 0
    return edge


def edges_of(values: Sequence[Any]) -> list[Edge | None]:
    """`edge_of` each. The parts of a long `stack` are often views of untracked tensors, so those cost no call."""
    return [
        edge_of(each)
        if getattr(each, "_tracked", False)
        and (each._base is None or each._base._tracked or each._wants_grad or each._edge)
        else None
        for each in values
    ]


def history(tensor: Tensor) -> Edge | None:
    """The edge of the op that made a tensor. A view gets a new one if its base has been written to since."""
    base = tensor._base
    if base is None or not _is_outdated(tensor, base):
        return tensor._edge
    with _NODE_LOCK.of(tensor):
        if not _is_outdated(tensor, base):  # another thread got here first
            return tensor._edge
        _require_unrestricted(tensor, "its base was changed in place")
        with GradMode(True):
            edge = _region(base, tensor._meta, tensor._offset * tensor._meta.dtype.itemsize)._edge
        assert edge is not None
        replace_history(tensor, edge)
        tensor._base_edge = base._edge
    return tensor._edge


def _region(whole: Tensor, meta: Meta, start: int) -> Tensor:
    """The view with this meta, `start` bytes into the storage. Either of the two may be the other's complex form."""
    if whole.dtype.is_complex == meta.dtype.is_complex:
        return whole.as_strided(meta.shape, meta.strides, start // meta.dtype.itemsize)
    if whole.dtype.is_complex:
        return _region(whole._view_as_real(), meta, start)
    return _region(whole, meta_of_parts(meta), start)._view_as_complex()


def _is_outdated(view: Tensor, base: Tensor) -> bool:
    return base._edge is not view._base_edge if base._edge is not None else _predates_leaf(view, base)


def _predates_leaf(view: Tensor, base: Tensor) -> bool:
    """Whether the view was made before its base came to require grad, and there has been a write since."""
    is_outside = view._edge is None and not (view._wants_grad or view._restriction)
    return base._wants_grad and is_outside and base._version != view._base_version


def set_history(tensor: Tensor, edge: Edge) -> None:
    tensor._edge, tensor._tracked = edge, True


def require_writable(op: str, tensor: Tensor) -> None:
    """Refuse a recorded write that autograd could not follow."""
    _require_unrestricted(tensor, f"{op} would change it in place")
    if (tensor if tensor._base is None else tensor._base)._edge is None and tensor.requires_grad:
        raise RuntimeError(
            f"{op}: a leaf tensor that requires grad, or a view of one, cannot be changed by an in-place operation; "
            "use the out-of-place form, or do it under no_grad()"
        )


def _require_unrestricted(view: Tensor, event: str) -> None:
    if view._restriction:
        raise RuntimeError(
            f"this view {view._restriction}, and {event}; autograd cannot follow that, so clone it first"
        )


def rewrite_history(tensor: Tensor, edge: Edge) -> None:
    """Record that `tensor` has been overwritten with the output at `edge`."""
    base = tensor._base
    if base is not None:
        tensor, edge = base, (_ViewWrite(base, tensor, edge), 0)
    replace_history(tensor, edge)


def replace_history(tensor: Tensor, edge: Edge) -> None:
    """Give a tensor a new history. If it retained its gradient, it still does."""
    old = tensor._edge
    if old and old[0].retainers and (retainer := old[0].retainers.pop(old[1], None)):
        edge[0].retainers = {**(edge[0].retainers or {}), edge[1]: retainer}
    set_history(tensor, edge)


class _ViewWrite(Node):
    """The history of a base after a write through a view. It splits the gradient at the view's border."""

    def __init__(self, base: Tensor, view: Tensor, value: Edge) -> None:
        super().__init__("CopySlices", (edge_of(base), value), (base._meta,))
        self._region = (view._meta, view._offset * view.dtype.itemsize - base._offset * base.dtype.itemsize)

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        (grad,), (base,) = grads, self.metas
        assert grad is not None
        outside = grad.new_empty_strided(base.shape, base.strides).copy_(grad)
        inside = _region(outside, *self._region).clone()
        if needs[0]:
            _region(outside, *self._region).zero_()
        return outside, inside
