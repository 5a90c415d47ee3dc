"""Tensors that register themselves when they are assigned to a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, TypeVar

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.dispatch.overrides import no_override
from evenflow.engine.dispatch.registry import require_tensor
from evenflow.engine.dispatch.subclasses import with_class
from evenflow.engine.tensor import Tensor, wrap_buffer
from evenflow.operators.creation.factories import empty

T = TypeVar("T", bound=Tensor)


def _leaf(cls: type[T], data: Tensor | None) -> T:
    """An instance of `cls` that shares the memory of `data`, and none of its history."""
    data = empty(0) if data is None else data
    require_tensor(cls.__name__, "data", data)
    return with_class(data._alias(), cls)


class Parameter(Tensor):
    """A tensor that a module trains. It shares its memory with `data`."""

    __torch_function__ = staticmethod(no_override)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _leaf(cls, data).requires_grad_(requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(self.data.clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module keeps and does not train. Only a `persistent` one is part of the `state_dict`."""

    persistent: bool
    __torch_function__ = staticmethod(no_override)

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _leaf(cls, data).requires_grad_(data is not None and data.requires_grad)
        buffer.persistent = persistent
        return buffer


_META_SLOT: Any = getattr(Tensor, "_meta")  # noqa: B009  (to a type checker, it is the slot's value)


def _refuse_use(tensor: Tensor) -> NoReturn:
    raise ValueError(f"an {type(tensor).__name__} has no elements yet; run the lazy module once on an input first")


def _from_placeholder(name: str) -> Any:
    return property(lambda self: getattr(self.data, name), doc=f"`Tensor.{name}`, which needs no shape.")


class UninitializedTensorMixin:
    """A tensor whose shape is not known yet. It can be moved and converted, but no op takes it."""

    __slots__ = ()
    __torch_function__ = staticmethod(no_override)
    cls_to_become: type[Tensor]

    # Every op reads `_meta`, so this refuses them all at no cost to other tensors.
    _meta = property(_refuse_use, _META_SLOT.__set__)

    def _placeholder(self: Any) -> Tensor:
        return wrap_buffer(self._buffer, _META_SLOT.__get__(self), self._offset)

    data: Any = property(_placeholder, vars(Tensor)["data"].fset, doc="An empty tensor of this dtype and device.")
    dtype, device, is_cuda, is_meta, size = map(_from_placeholder, ("dtype", "device", "is_cuda", "is_meta", "size"))
    is_floating_point, is_complex = map(_from_placeholder, ("is_floating_point", "is_complex"))
    to, cpu, cuda, half, float, double = map(_from_placeholder, ("to", "cpu", "cuda", "half", "float", "double"))

    @property
    def shape(self) -> Any:
        """Raise RuntimeError."""
        raise RuntimeError(f"an {type(self).__name__} has no shape yet; run the lazy module once on an input first")

    def materialize(
        self: Any, shape: int | Sequence[int], device: DeviceLike | None = None, dtype: DType | None = None
    ) -> None:
        """Become, in place, an ordinary tensor of this shape whose elements are not set."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        with_class(self, self.cls_to_become)

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, self.device, self.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter that gets its shape from `materialize`."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: DeviceLike | None = None, dtype: DType | None = None) -> Self:
        return with_class(empty(0, device=device, dtype=dtype, requires_grad=requires_grad), cls)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer that gets its shape from `materialize`."""

    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        persistent: bool = True,
    ) -> Self:
        buffer = with_class(empty(0, device=device, dtype=dtype, requires_grad=requires_grad), cls)
        buffer.persistent = persistent
        return buffer


def is_lazy(param: object) -> bool:
    """Whether this is a parameter or buffer whose shape is not known yet."""
    return isinstance(param, UninitializedTensorMixin)
