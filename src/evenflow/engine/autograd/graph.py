"""The autograd graph: nodes, the tensors that they save, and how tensors and their views point into it."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from evenflow.core.meta import Meta, meta_like, meta_of_parts
from evenflow.core.strides import equivalent
from evenflow.engine.autograd.grad_mode import MODE, GradMode
from evenflow.runtime import backend_of

if TYPE_CHECKING:
    from evenflow.engine.tensor import Tensor

Edge = tuple["Node", int]  # a node, and which of its op's outputs
Grads = list["Tensor | None"]
Hook = Callable[["Tensor"], "Tensor | None"]

_SEQUENCE = itertools.count()


class Node:
    """One recorded op. `edges` lead to its inputs, and `metas` describe its outputs."""

    hooks: dict[int, dict[int, Hook]] | None = None  # by output, then by handle
    retainers: dict[int, weakref.ref[Tensor]] | None = None  # outputs that keep their gradient
    is_reentrant = False  # whether it runs a nested backward pass, which reaches leaves that its edges do not

    def __init__(self, label: str, edges: Sequence[Edge | None], metas: Sequence[Meta] = ()) -> None:
        self.label, self.edges, self.metas = label, edges, metas
        self.sequence = next(_SEQUENCE)

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        """A gradient for each edge that `needs` one. It may have a broadcast shape and a promoted dtype."""
        raise NotImplementedError

    def release(self) -> None:
        """Free the saved tensors."""

    def name(self) -> str:
        """The name that the node is printed with."""
        return self.label

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that takes its gradient, and which output of that node it is."""
        return tuple(edge or (None, 0) for edge in self.edges)

    def __repr__(self) -> str:
        return f"<{self.label} object at {id(self):#x}>"


class Leaf(Node):
    """The node that accumulates gradients into a leaf tensor's `grad`."""

    def __init__(self, variable: Tensor) -> None:
        Node.__init__(self, "AccumulateGrad", (), (variable._meta,))
        self.variable = variable
        self.hooks = variable._hooks
        self.sequence = sys.maxsize  # it runs as soon as it is ready, which frees the gradient's inputs

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        if self.variable._wants_grad:
            accumulate(self.variable, grads)
            run_accumulation_hooks(self.variable)
        return ()


def run_accumulation_hooks(tensor: Tensor) -> None:
    """Run the hooks from `register_post_accumulate_grad_hook`."""
    if tensor._accumulation_hooks:
        for hook in list(tensor._accumulation_hooks.values()):
            if hook(tensor) is not None:
                raise RuntimeError("a post-accumulate hook must return None; change the tensor's `grad` instead")


def accumulate(tensor: Tensor, grads: Grads) -> None:
    """Add the one gradient in `grads` to `tensor.grad`.

    The gradient comes in a list so that the caller's reference can be dropped. If none is left, it needs no copy.
    """
    grad = grads.pop()
    assert grad is not None
    if tensor._grad is not None:
        tensor._grad = tensor._grad + grad if MODE.enabled else tensor._grad.add_(grad)
        return
    meta = meta_like(tensor._meta)
    if not MODE.enabled:
        grad = grad._alias()
        is_alike = grad._meta is meta or equivalent(meta.shape, meta.strides, grad._meta.strides)
        if is_alike and _is_sole_owner(grad):
            tensor._grad = grad
            return
    tensor._grad = grad.new_empty_strided(meta.shape, meta.strides).copy_(grad)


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
                self._tensor, self._restore = hooks[0](self._tensor), hooks[1]

    def unpack(self, node: Node) -> Tensor:
        tensor: Tensor = self._tensor if self._restore is None else self._restore(self._tensor)
        if self._restore is None and self._writes[0] != self._version:
            raise RuntimeError(
                f"{node.label}: a {tensor._meta} that the gradient needs has been modified by an inplace operation "
                f"(version {tensor._version}, saved at {self._version}); use the out-of-place form, or clone it first"
            )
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
        leaf = tensor._leaf and tensor._leaf()
        if leaf is None or leaf.metas[0] is not tensor._meta:
            leaf = Leaf(tensor)
            tensor._leaf = weakref.ref(leaf)
        return leaf, 0
    return edge


def history(tensor: Tensor) -> Edge | None:
    """The edge of the op that made a tensor. A view gets a new one if its base has been written to since."""
    base = tensor._base
    if base is not None and (
        base._edge is not tensor._base_edge if base._edge is not None else _predates_leaf(tensor, base)
    ):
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
