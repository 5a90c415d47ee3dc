"""Weight normalisation by a forward hook. `parametrizations.weight_norm` is the newer form."""

from __future__ import annotations

from typing import Any, TypeVar

from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import Parameter
from evenflow.nn.utils._norms import slice_norms, with_norms
from evenflow.nn.utils._recomputing import hook_for, remove_hook

_M = TypeVar("_M", bound=Module)


class WeightNorm:
    """The hook that computes the tensor `name` from `name_g` and `name_v` before each call."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        """The direction `name_v`, scaled to the norms `name_g`."""
        return with_norms(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> WeightNorm:
        """Split the parameter in two, and register and return a hook that joins them."""
        if hook_for(module, WeightNorm, name):
            raise RuntimeError(f"weight_norm: {name!r} is already normalised")
        hook, weight = WeightNorm(name, dim), getattr(module, name)
        norms = slice_norms(weight, hook.dim)
        del module._parameters[name]
        module.register_parameter(f"{name}_g", Parameter(norms))
        module.register_parameter(f"{name}_v", Parameter(weight.data))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def remove(self, module: Module) -> None:
        """Make the tensor a plain parameter again, with its present value."""
        weight = self.compute_weight(module)
        for suffix in ("", "_g", "_v"):
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(weight))

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Train a parameter as a direction `name_v` and a norm `name_g` for each slice along `dim`. Returns the module."""
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Undo `weight_norm`, and keep the present value. Returns the module."""
    remove_hook(module, WeightNorm, name)
    return module
