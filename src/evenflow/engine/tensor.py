"""The tensor: a strided view of a buffer, and its place in the autograd graph. Its ops are declared in `operators`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from evenflow.core.devices import META, Device
from evenflow.core.dtypes import DIFFERENTIABLE, DType
from evenflow.core.meta import Meta, shape_cache
from evenflow.core.shapes import Size
from evenflow.engine.attributes import AddedAttributes
from evenflow.engine.autograd import backward, graph, node as nodes
from evenflow.engine.autograd.graph import Leaf
from evenflow.engine.autograd.node import Edge, Hook, Node
from evenflow.engine.handles import RemovableHandle
from evenflow.engine.methods import TensorMethods
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Array, rebound_error
from evenflow.runtime.observer import CURRENT, DEPENDENCES, OBSERVERS, tensor_changed


class Tensor(TensorMethods):
    """An n-dimensional array of one dtype on one device."""

    # `_tracked` is the one thing that a call checks for autograd. It is set on views too, as a view comes to require
    # grad when its base does.
    __slots__ = ("__weakref__", "_tracked")
    _tracked: bool

    # These are class defaults because most tensors never set them, and that keeps making a tensor cheap.
    _edge: Edge | None = None
    _wants_grad = False
    _grad: Tensor | None = None
    _grad_dtype: tuple[DType | None] | None = None  # the value that `grad_dtype` was set to, if it was
    _leaf: weakref.ref[Leaf] | None = None
    _hooks: dict[int, dict[int, Hook]] | None = None
    _accumulation_hooks: dict[int, Callable[[Tensor], object]] | None = None
    _writes: list[int] | None = None  # the version counter, shared with aliases; a view uses its base's
    _base: Tensor | None = None
    _base_edge: Edge | None = None  # the base's history when this view took its own
    _base_version = 0  # the base's version when this view was made
    _restriction: str | None = None  # why autograd cannot follow a write to this view
    _is_sparse = False

    __array_priority__ = 1000  # so that a NumPy operand on the left leaves the operator to us
    __hash__ = object.__hash__

    @property
    def __dict__(self) -> dict[str, Any]:
        """The attributes that a program has set on the tensor."""
        return AddedAttributes(self, vars(Tensor))

    @__dict__.setter
    def __dict__(self, attributes: dict[str, Any]) -> None:
        added, attributes = vars(self), dict(attributes)
        added.clear()
        added.update(attributes)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._meta.dtype

    @property
    def device(self) -> Device:
        """Where the elements live."""
        return self._meta.device

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return self._meta.size

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._meta.shape)

    @property
    def requires_grad(self) -> bool:
        """Whether gradients are computed for this tensor."""
        return self._tracked and (
            self._wants_grad or self._edge is not None or (self._base is not None and self._base.requires_grad)
        )

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Ask for gradients of this leaf, or stop asking."""
        if requires_grad and self.dtype not in DIFFERENTIABLE:
            raise RuntimeError(f"requires_grad: got {self.dtype.name}; only floating and complex dtypes can")
        if self.is_leaf:
            if DEPENDENCES and requires_grad and not self._wants_grad:
                tensor_changed(self._buffer)
            self._wants_grad = bool(requires_grad)
            self._tracked = self._wants_grad or self._base is not None
        elif not requires_grad:
            raise RuntimeError("requires_grad: only a leaf's flag can be changed; use detach() to leave the graph")
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The recorded op that made this tensor."""
        edge = graph.history(self)
        return edge[0].public() if edge else None

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        return graph.history(self) is None

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(f"grad: got {type(grad).__name__}; it takes a tensor or None")
        if grad is not None:
            dtype = self.dtype if self._grad_dtype is None else self._grad_dtype[0] or grad.dtype
            if (grad.shape, grad.dtype, grad.device) != (self.shape, dtype, self.device):
                raise RuntimeError(f"grad: got {grad._meta}; it takes {dtype.name}{list(self.shape)} on {self.device}")
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def grad_dtype(self) -> DType | None:
        """The dtype of this leaf's `grad`, which is its own by default. With None, gradients keep theirs."""
        if not self.is_leaf:
            raise RuntimeError("grad_dtype: only a leaf has one")
        return self.dtype if self._grad_dtype is None else self._grad_dtype[0]

    @grad_dtype.setter
    def grad_dtype(self, dtype: DType | None) -> None:
        if not self.is_leaf or not isinstance(dtype, DType | None):
            raise RuntimeError(f"grad_dtype: got {dtype!r}; it takes a dtype or None, and the tensor must be a leaf")
        if self._grad is not None and dtype not in (None, self._grad.dtype):
            raise RuntimeError(f"grad_dtype: got {dtype}, but `grad` is {self._grad.dtype}; set that to None first")
        self._grad_dtype, self._leaf = (dtype,), None

    @property
    def data(self) -> Tensor:
        """A tensor on the same memory that autograd does not track, even when it is written to."""
        return view_of_buffer(self._buffer, self._meta, self._offset)

    @data.setter
    def data(self, source: Tensor) -> None:
        if not isinstance(source, Tensor):
            raise TypeError(f"data: got {type(source).__name__}; it takes a tensor")
        if self.requires_grad and source.dtype not in DIFFERENTIABLE:
            raise RuntimeError(f"data: got {source.dtype.name}; a tensor that requires grad needs a floating dtype")
        rebind(self, source)

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor] | None = None,
    ) -> None:
        """Add the gradient of this tensor to the `grad` of every leaf that it was computed from."""
        backward.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def register_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(grad)` when this tensor's gradient is ready. What it returns, if anything, replaces that."""
        node, output = self._required_edge("register_hook")
        node.is_observed, hooks = True, vars(node).setdefault("hooks", {})
        if isinstance(node, Leaf):
            self._hooks = hooks  # a leaf's node lasts only as long as one graph
        return RemovableHandle(hooks.setdefault(output, {}), hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """Call `hook(tensor)` whenever a backward pass has added to this leaf's `grad`."""
        if not isinstance(self._required_edge("register_post_accumulate_grad_hook")[0], Leaf):
            raise RuntimeError("register_post_accumulate_grad_hook: the tensor is not a leaf; use register_hook")
        new: dict[int, Any] = {}
        self._accumulation_hooks = hooks = new if self._accumulation_hooks is None else self._accumulation_hooks
        return RemovableHandle(hooks, hook)

    @property
    def retains_grad(self) -> bool:
        """Whether `retain_grad` was called on this tensor, which is not a leaf."""
        edge = graph.history(self)
        return edge is not None and edge[1] in (edge[0].retainers or ())

    def retain_grad(self) -> None:
        """Fill in `grad` although this tensor is not a leaf."""
        node, output = self._required_edge("retain_grad")
        if not isinstance(node, Leaf):
            node.retainers = {**(node.retainers or {}), output: weakref.ref(self)}

    def _required_edge(self, op: str) -> Edge:
        edge = graph.edge_of(self)
        if edge is None:
            raise RuntimeError(f"{op}: the tensor does not require grad")
        return edge

    @property
    def _version(self) -> int:
        return self._write_counter()[0]

    def _write_counter(self) -> list[int]:
        owner = self if self._base is None else self._base
        if owner._writes is None:
            new = [0]
            owner._writes = owner._writes or new  # another thread may have made one meanwhile
        return owner._writes

    def _alias(self) -> Tensor:
        """A tensor with the same memory and version counter, and no history."""
        alias = wrap_buffer(self._buffer, self._meta, self._offset)
        alias._writes = (self._base is None and self._writes) or self._write_counter()
        return alias


# These are imported before the class exists, and `get_type_hints` looks for it in them.
vars(backward)["Tensor"] = vars(graph)["Tensor"] = vars(nodes)["Tensor"] = Tensor

_new_instance = object.__new__


def wrap_buffer(buffer: object, meta: Meta, offset: int) -> Tensor:
    """A tensor with no history. Every tensor is made here, and the caller ensures that it lies inside the buffer."""
    tensor = _new_instance(Tensor)
    tensor._buffer = buffer
    tensor._meta = meta
    tensor._offset = offset
    tensor._tracked = False
    return tensor


def rebind(tensor: Tensor, source: Tensor) -> None:
    """Give `tensor` the buffer, meta and offset of `source`, in one step as other threads see it."""
    # Python switches threads only at a call or a loop, and freeing a buffer may make a call, so that is put off.
    old = tensor._buffer
    tensor._buffer, tensor._meta, tensor._offset = source._buffer, source._meta, source._offset
    if DEPENDENCES:
        tensor_changed(old)


@shape_cache
def _allocator(meta: Meta) -> Callable[[], object]:
    return backend_of(meta.device).allocator(meta.nbytes)


def allocate(meta: Meta) -> Tensor:
    """A new tensor with uninitialised elements."""
    buffer = _allocator(meta)()
    if OBSERVERS:
        CURRENT.observer.allocated(buffer)
    return wrap_buffer(buffer, meta, 0)


def view_of_buffer(buffer: object, meta: Meta, offset: int) -> Tensor:
    """A tensor on an existing buffer. Kernels trust a tensor to lie inside its buffer, so this checks that it does."""
    available: int = buffer.nbytes  # type: ignore[attr-defined]
    if meta.numel and (offset + meta.first < 0 or (offset + meta.last + 1) * meta.dtype.itemsize > available):
        raise RuntimeError(
            f"shape {list(meta.shape)} with strides {list(meta.strides)} at offset {offset} is out of bounds "
            f"for a storage of {available // meta.dtype.itemsize} {meta.dtype.name} elements"
        )
    return wrap_buffer(buffer, meta, offset)


def tensor_from_host(elements: Array, meta: Meta) -> Tensor:
    """A tensor whose memory holds a flat host array. On the meta device it has no memory."""
    if meta.device is META:
        return allocate(meta)
    return view_of_buffer(backend_of(meta.device).from_host(elements.view("u1")), meta, 0)


def raw_view(source: Tensor, meta: Meta, offset: int) -> Tensor:
    """A view of any part of `source`'s buffer. Autograd does not track it, so use it only inside a primitive.

    It keeps the device and dtype, or goes between complex numbers and their parts. Any other `meta` must date from
    before another thread converted `source`. To read the bytes as another dtype, use `view_of_buffer`.
    """
    buffer, own = source._buffer, source._meta
    is_converted = own.dtype is not meta.dtype and own.dtype.is_complex == meta.dtype.is_complex
    if is_converted or own.device is not meta.device:
        raise rebound_error(meta)
    return view_of_buffer(buffer, meta, offset)


def restrided(source: Tensor, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> Tensor:
    """A `raw_view` that starts `shift` elements after `source`. Only a view for kernels may have negative strides."""
    buffer, meta, offset = source._buffer, source._meta, source._offset
    return view_of_buffer(buffer, meta.restrided(shape, strides), offset + shift)


def view_of(source: Tensor, meta: Meta, offset: int) -> Tensor:
    """A view that users may hold: writes to it count as writes to its base."""
    return as_view_of(source, raw_view(source, meta, offset))


def as_view_of(source: Tensor, view: Tensor) -> Tensor:
    """`view`, which is new and lies in the memory of `source`, tied to the base of that."""
    view._tracked = True
    view._base = base = source if source._base is None else source._base
    if base._writes:
        view._base_version = base._writes[0]
    if base._tracked:
        view._base_edge, view._restriction = base._edge, source._restriction
    return view
