"""A traced module, which shares the original's parameters and keeps the rest of it as it was when traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from evenflow import nn
from evenflow.jit._function import ScriptFunction
from evenflow.nn.modules._calling import HOOK_TABLES

M = TypeVar("M", bound=nn.Module)

_MEMBER_TABLES = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")


class ScriptModule(nn.Module):
    """The base class of traced modules."""


class TopLevelTracedModule(ScriptModule):
    """What `trace` makes of a module. It has the same parameters and `state_dict`, and the traced methods."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        vars(self).update({name: vars(module)[name] for name in (*_MEMBER_TABLES, "training")}, _traced=module)
        self._methods: dict[str, ScriptFunction] = {}
        self.original_name = type(module).__name__

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the trace."""
        if "forward" not in self._methods:
            raise AttributeError(f"`forward` of this {self.original_name} was not traced")
        return self._methods["forward"](*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        """Set `training`. The trace keeps the mode that it was made in."""
        self.training = mode
        return self

    def __getattr__(self, name: str) -> Any:
        return vars(self).get("_methods", {}).get(name) or super().__getattr__(name)


def method_of(module: nn.Module, name: str) -> Callable[..., Any]:
    """What to call for a method. `forward` runs with the module's hooks."""
    return module if name == "forward" else getattr(module, name)


def structural_copy(module: M, convert: Callable[[nn.Parameter], nn.Parameter], memo: dict[int, Any]) -> M:
    """A new tree of modules, with the same attributes and buffers, and with `convert` of each parameter."""
    if id(module) not in memo:
        copy = memo[id(module)] = object.__new__(type(module))
        vars(copy).update(vars(module))
        vars(copy).update({name: vars(module)[name].copy() for name in (*_MEMBER_TABLES, *HOOK_TABLES)})
        for name, parameter in module._parameters.items():
            if parameter is not None:
                copy._parameters[name] = memo[id(parameter)] if id(parameter) in memo else convert(parameter)
                memo[id(parameter)] = copy._parameters[name]
        for name, child in module._modules.items():
            if child is not None:
                copy._modules[name] = structural_copy(child, convert, memo)
        if isinstance(copy, TopLevelTracedModule):
            inner = vars(copy)["_traced"] = structural_copy(vars(module)["_traced"], convert, memo)
            vars(copy).update({name: vars(inner)[name] for name in _MEMBER_TABLES})
            copy._methods = {name: each._for(method_of(inner, name), inner) for name, each in copy._methods.items()}
    found: M = memo[id(module)]
    return found
