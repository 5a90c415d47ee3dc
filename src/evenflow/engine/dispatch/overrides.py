"""The `__torch_function__` protocol: which arguments of a call override it, and the order in which they are asked."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evenflow.engine.tensor import Tensor

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class _State(threading.local):
    enabled = True


OVERRIDES = _State()


def arguments_in(args: Iterable[Any], kwargs: Kwargs) -> list[Any]:
    """A call's arguments, with each list or tuple replaced by its items."""
    flat: list[Any] = []
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, (list, tuple)):
            flat += argument
        else:
            flat.append(argument)
    return flat


def no_override(func: Callable[..., Any], types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
    """As the `__torch_function__` of a subclass such as `Parameter`, this makes ops treat it as a plain tensor."""
    with overrides_disabled():
        return func(*args, **(kwargs or {}))


def has_override(cls: type) -> bool:
    if cls in _PLAIN_TYPES or getattr(cls, "__torch_function__", no_override) is no_override:
        return False
    # The override of a tensor of PyTorch itself serves PyTorch's ops, and would call one of ours again without end.
    return issubclass(cls, Tensor) or not any(base.__module__ == "torch._C" for base in cls.__mro__)


_PLAIN_TYPES = frozenset({Tensor, int, float, bool, str, slice, type(None)})


def overriding_arguments(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each overriding class: from left to right, but a subclass before its bases."""
    found: list[Any] = []
    for argument in arguments:
        cls = type(argument)
        if cls not in _PLAIN_TYPES and has_override(cls) and all(type(each) is not cls for each in found):
            found.insert(
                next((n for n, each in enumerate(found) if isinstance(argument, type(each))), len(found)), argument
            )
    return found if found and OVERRIDES.enabled else []


def call_override(
    function: Callable[..., Any], overriding: list[Any], args: Args, kwargs: Kwargs, is_operator: bool = False
) -> Any:
    types = tuple(map(type, overriding))
    for argument in overriding:
        if (result := argument.__torch_function__(function, types, args, kwargs)) is not NotImplemented:
            return result
    if is_operator:
        return NotImplemented
    names = ", ".join(cls.__name__ for cls in types)
    raise TypeError(f"{function.__name__}: `__torch_function__` returned NotImplemented for each of {names}")


@contextlib.contextmanager
def overrides_disabled() -> Iterator[None]:
    """A block in which this thread's ops ignore their arguments' `__torch_function__`."""
    before, OVERRIDES.enabled = OVERRIDES.enabled, False
    try:
        yield
    finally:
        OVERRIDES.enabled = before
