"""`compile`. A compiled call runs its Python as usual, but its kernels are put off, fused and run together."""

from __future__ import annotations

import copy
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

from evenflow import jit, nn
from evenflow.core.namespaces import serve_lazily
from evenflow.engine.dispatch import plans
from evenflow.fusion.compiled import call_compiled, explanation
from evenflow.fusion.deferral import Deferral
from evenflow.runtime.observer import CURRENT, Observer, observing

T = TypeVar("T")

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class _Compiled:
    """A compiled callable. Unlike a closure, it is copied and pickled along with a module that holds it."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_compiled(self.__wrapped__, args, kwargs, self)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (compile, (self.__wrapped__,))

    def __deepcopy__(self, memo: dict[int, Any]) -> _Compiled:
        return _Compiled(copy.deepcopy(self.__wrapped__, memo))


class OptimizedModule(nn.Module):
    """Holds a module as PyTorch's `compile` does, so that checkpoints have the same `_orig_mod.` keys."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._orig_mod = module
        self.training = module.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return call_compiled(self._orig_mod, args, kwargs, self)

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod" or "_modules" not in vars(self):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name) or not hasattr(self, "_orig_mod"):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | Callable[..., Any] | None = None,
    mode: str | None = None,
    options: dict[str, object] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: object = None,
) -> Any:
    """A module or function that gives the results of `model`, from fused kernels. The options change nothing."""
    if mode is not None and options is not None:
        raise RuntimeError("compile: give `mode` or `options`, not both")
    if backend in (None, "inductor") and mode not in (None, *_MODES):
        raise RuntimeError(f"compile: got {mode=}; it takes one of {', '.join(_MODES)}")
    if model is None:
        return lambda model: compile(model, disable=disable)
    if disable or isinstance(model, type):
        return model
    return OptimizedModule(model) if isinstance(model, nn.Module) else _Compiled(model)


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator that keeps a function eager inside a compiled call. Any other callable is returned as it is."""
    if not isinstance(fn, types.FunctionType):
        return disable if fn is None else fn

    @functools.wraps(fn)
    def eager(*args: Any, **kwargs: Any) -> Any:
        if type(CURRENT.observer) is not Deferral:
            return fn(*args, **kwargs)
        with observing(Observer()):
            return fn(*args, **kwargs)

    return eager


def _assert(condition: object, message: str) -> None:
    """Raise AssertionError unless the condition holds. Models written for tracing call this in place of `assert`."""
    if not condition:
        raise AssertionError(message)


def is_compiling() -> bool:
    """False, as the Python of a compiled call works on real tensors."""
    return False


is_dynamo_compiling = is_exporting = is_compiling


def allow_in_graph(fn: T) -> T:
    """The function itself. The mark tells a compiler how to trace it, and `compile` reads no Python."""
    return fn


assume_constant_result = allow_in_graph


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Describe a call of a traced or compiled model: what is fused, and what stands in the way. It may run the call."""
    traced = model._methods.get("forward") if isinstance(model, jit.TopLevelTracedModule) else model
    if isinstance(traced, jit.ScriptFunction):
        return traced._explanation((args, kwargs))
    return explanation(model, args, kwargs)


def reset() -> None:
    """Forget the plans that `compile` has made."""
    plans.forget_all()


def cudagraph_mark_step_begin() -> None:
    """Do nothing, as there are no CUDA graphs."""


serve_lazily(__name__)
