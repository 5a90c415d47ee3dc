"""Tensors that register themselves when they are assigned to a module."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from evenflow.engine.dispatch.overrides import no_override
from evenflow.engine.dispatch.registry import require_tensor
from evenflow.engine.dispatch.subclasses import with_class
from evenflow.engine.tensor import Tensor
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
