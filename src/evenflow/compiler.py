"""`compile`. Kernels are already generated for each op as it runs, so a compiled model is the model, run eagerly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from evenflow import nn
from evenflow.core.namespaces import serve_lazily

T = TypeVar("T")

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class OptimizedModule(nn.Module):
    """Holds a module as PyTorch's `compile` does, so that checkpoints have the same `_orig_mod.` keys."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._orig_mod = module
        self.training = module.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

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
    """A module or function that runs `model` eagerly. The options only tune a compiler, so they change nothing."""
    if mode is not None and options is not None:
        raise RuntimeError("compile: give `mode` or `options`, not both")
    if backend in (None, "inductor") and mode not in (None, *_MODES):
        raise RuntimeError(f"compile: got {mode=}; it takes one of {', '.join(_MODES)}")
    if model is None:
        return lambda model: compile(model, disable=disable)
    return OptimizedModule(model) if isinstance(model, nn.Module) and not disable else model


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator that keeps a function eager, as every function is."""
    return disable if fn is None else fn


def _assert(condition: object, message: str) -> None:
    """Raise AssertionError unless the condition holds. Models written for tracing call this in place of `assert`."""
    if not condition:
        raise AssertionError(message)


def is_compiling() -> bool:
    """Always False."""
    return False


is_dynamo_compiling = is_exporting = is_compiling


def allow_in_graph(fn: T) -> T:
    """The function itself. The mark tells a compiler how to trace it, and nothing is traced here."""
    return fn


assume_constant_result = allow_in_graph


def reset() -> None:
    """Forget what `compile` has cached, which is nothing."""


def cudagraph_mark_step_begin() -> None:
    """Do nothing, as there are no CUDA graphs."""


serve_lazily(__name__)
