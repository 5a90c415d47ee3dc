"""Whether ops are recorded for autograd. Each thread has its own setting."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class _Mode(threading.local):
    enabled = True
    is_inference = False
    saving: tuple[Callable[..., Any], Callable[..., Any]] | None = None  # how saved tensors are packed and unpacked

    def __init__(self) -> None:
        self.outer: list[bool] = []
        self.outer_inference: list[bool] = []


MODE = _Mode()


def is_grad_enabled() -> bool:
    """Whether this thread records ops for autograd."""
    return MODE.enabled


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return MODE.is_inference


def call_in_mode(enabled: bool, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a function with recording on or off. Unlike a `with` block, this restores the mode even after Ctrl-C."""
    before = MODE.enabled
    try:
        MODE.enabled = enabled
        return function(*args, **kwargs)
    finally:
        MODE.enabled = before


class GradMode:
    """A context manager and decorator that turns recording on or off."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        MODE.outer.append(MODE.enabled)
        MODE.enabled = self._enabled

    def __exit__(self, *exception: object) -> None:
        MODE.enabled = MODE.outer.pop()

    def _caller(self) -> Callable[..., Any]:
        """A function that calls its first argument in this mode."""
        return functools.partial(call_in_mode, self._enabled)

    def __call__(self, function: F) -> F:
        run = self._caller()

        def call(*args: Any, **kwargs: Any) -> Any:
            return run(function, *args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode holds while the generator runs, and not while it is suspended.
            generator = function(*args, **kwargs)
            resume, message = generator.send, None
            while True:
                try:
                    item = run(resume, message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        return cast(F, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class _FixedMode(GradMode):
    """The base of `no_grad` and `enable_grad`, which can decorate with or without parentheses."""

    _enabled: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else GradMode(cls._enabled)(function)

    def __init__(self) -> None:
        pass


class no_grad(_FixedMode):
    """Record nothing in this thread: results do not require grad."""

    _enabled = False


class enable_grad(_FixedMode):
    """Record again, inside `no_grad`."""

    _enabled = True


class inference_mode(GradMode):
    """`no_grad`, unless `mode` is False. Tensors made inside are ordinary ones."""

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)

    def __enter__(self) -> None:
        super().__enter__()
        MODE.outer_inference.append(MODE.is_inference)
        MODE.is_inference = not self._enabled

    def __exit__(self, *exception: object) -> None:
        MODE.is_inference = MODE.outer_inference.pop()
        super().__exit__()

    def _caller(self) -> Callable[..., Any]:
        def run(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
            before = MODE.is_inference
            try:
                MODE.is_inference = not self._enabled
                return call_in_mode(self._enabled, function, *args, **kwargs)
            finally:
                MODE.is_inference = before

        return run


class set_grad_enabled(GradMode):
    """Turn recording on or off at once. As a context manager or decorator, it restores the setting afterwards."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        self._before, MODE.enabled = MODE.enabled, bool(mode)

    def __enter__(self) -> None:
        MODE.enabled = self._before
        super().__enter__()

    def __call__(self, function: F) -> F:
        MODE.enabled = self._before
        return super().__call__(function)
