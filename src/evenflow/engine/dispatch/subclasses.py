"""Instances of `Tensor`'s subclasses, and the default `__torch_function__`, which keeps their class through ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from evenflow.engine.dispatch.interception import register, stay_on
from evenflow.engine.dispatch.overrides import Args, arguments_in, has_override, no_override
from evenflow.engine.tensor import Tensor

T = TypeVar("T", bound=Tensor)


def with_class(tensor: Tensor, cls: type[T]) -> T:
    """`tensor`, changed in place into an instance of `cls`. Every instance of a subclass is made here."""
    if has_override(cls):
        stay_on()
    tensor.__class__ = cls
    return cast(T, tensor)


def keep_subclass(cls: type[Tensor], func: Callable[..., Any], types: Any, args: Args = (), kwargs: Any = None) -> Any:
    """Call `func`, and return its tensors as instances of this class. A subclass may override it to change any op."""
    if not all(issubclass(cls, each) for each in types):
        return NotImplemented
    result = no_override(func, types, args, kwargs)
    given = arguments_in(args, kwargs or {})

    def converted(value: Any) -> Any:
        if isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
            return getattr(type(value), "_make", type(value))(map(converted, value))
        if not isinstance(value, Tensor) or isinstance(value, cls):
            return value
        is_new = type(value) is Tensor and all(value is not each for each in given)
        return with_class(value, cls) if is_new else value.as_subclass(cls)

    return result if cls is Tensor else converted(result)


Tensor.__torch_function__ = classmethod(keep_subclass)  # type: ignore[attr-defined]
register(Tensor.requires_grad_, "requires_grad_")
register(vars(Tensor)["data"].fget, "data")
