"""Overriding ops through `__torch_function__`, and making your own functions overridable."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.engine.dispatch import interception as _interception, overrides as _protocol
from evenflow.engine.tensor import Tensor


class TorchFunctionMode:
    """A context manager whose `__torch_function__` receives every op that this thread calls in its block."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """The result of the call. The mode is off meanwhile, so it may call `func`."""
        raise NotImplementedError(f"{type(self).__name__} must define `__torch_function__`")

    def __enter__(self) -> Self:
        _UserMode(self).__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        _user_modes()[-1].__exit__()


class _UserMode(_interception.Mode):
    """Adapts a `TorchFunctionMode`, so that the user's subclass inherits none of our names."""

    def __init__(self, mode: TorchFunctionMode) -> None:
        self._mode = mode

    def handle(self, op: _interception.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.call(op.function_for_overrides, _protocol.arguments_in(args, kwargs), args, kwargs)

    def call(self, func: Callable[..., Any], relevant: Iterable[Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        types = tuple(map(type, _protocol.overriding_arguments(relevant)))
        return self._mode.__torch_function__(func, types, args, kwargs)


def _user_modes() -> list[_UserMode]:
    return [mode for mode in _interception.STATE.modes if isinstance(mode, _UserMode)]


def has_torch_function(args: Iterable[Any], /) -> bool:
    """Whether a mode is active, or one of the values overrides ops."""
    return bool(_user_modes() or _protocol.overriding_arguments(args))


def has_torch_function_unary(arg: Any, /) -> bool:
    """`has_torch_function` for one value."""
    return has_torch_function([arg])


def has_torch_function_variadic(*args: Any) -> bool:
    """`has_torch_function` for several values."""
    return has_torch_function(args)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """The result of `public_api(*args, **kwargs)`, from the active mode or the overrides among `relevant_args`."""
    if modes := _user_modes():
        others = tuple(mode for mode in _interception.STATE.modes if mode is not modes[-1])
        return _interception.call_with_modes(others, modes[-1].call, public_api, relevant_args, args, kwargs)
    return _protocol.call_override(public_api, _protocol.overriding_arguments(relevant_args), args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that makes a function overridable. `dispatcher` returns those of its arguments that may override."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def overridable(*args: Any, **kwargs: Any) -> Any:
            relevant = list(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(overridable, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return overridable

    return decorate


def is_tensor_like(inp: object) -> bool:
    """Whether the value is a tensor, or has a `__torch_function__`."""
    return isinstance(inp, Tensor) or hasattr(inp, "__torch_function__")


_serve_lazily(__name__)
