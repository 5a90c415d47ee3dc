"""Spectral normalisation by a forward hook. `parametrizations.spectral_norm` is the newer form."""

from __future__ import annotations

from typing import Any, TypeVar

from evenflow import linalg
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import Parameter
from evenflow.nn.utils import _norms
from evenflow.nn.utils._recomputing import hook_for, remove_hook

_M = TypeVar("_M", bound=Module)


class SpectralNorm:
    """The hook that computes the tensor `name` from `name_orig` and its singular vectors `name_u` and `name_v`."""

    _version = 1  # before it, a checkpoint held the normalised tensor, and no `name_v`

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        if n_power_iterations < 1:
            raise ValueError(f"spectral_norm: got {n_power_iterations=}; it must be at least 1")
        self.name, self.dim, self.n_power_iterations, self.eps = name, dim, n_power_iterations, eps

    def reshape_weight_to_matrix(self, weight: Tensor) -> Tensor:
        """The weight with a row for each index of `dim`."""
        return _norms.as_matrix(weight, self.dim)

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        """The original over its largest singular value, whose estimate is first improved if asked."""
        weight, left, right = (getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v"))
        matrix = self.reshape_weight_to_matrix(weight)
        if do_power_iteration:
            _norms.multiply_in_turn(matrix.t(), right, left, self.n_power_iterations, self.eps)
        normalised: Tensor = weight / _norms.largest_singular_value(matrix, left, right)
        return normalised

    @staticmethod
    def apply(module: Module, name: str, n_power_iterations: int, dim: int, eps: float) -> SpectralNorm:
        """Rename the parameter, add its vectors, and register and return the hook."""
        if hook_for(module, SpectralNorm, name):
            raise RuntimeError(f"spectral_norm: {name!r} is already normalised")
        hook, weight = SpectralNorm(name, n_power_iterations, dim, eps), module._parameters[name]
        if weight is None:
            raise ValueError(f"spectral_norm: the parameter {name!r} is None")
        left, right = _norms.random_unit_vectors(hook.reshape_weight_to_matrix(weight.detach()), eps)
        delattr(module, name)
        module.register_parameter(f"{name}_orig", weight)
        setattr(module, name, weight.data)  # so that initialising `name` reaches the original
        module.register_buffer(f"{name}_u", left)
        module.register_buffer(f"{name}_v", right)
        module.register_forward_pre_hook(hook)
        module._register_state_dict_hook(SpectralNormStateDictHook(hook))
        module._register_load_state_dict_pre_hook(SpectralNormLoadStateDictPreHook(hook))
        return hook

    @no_grad()
    def remove(self, module: Module) -> None:
        """Make the tensor a plain parameter again, with its normalised value."""
        weight = self.compute_weight(module, do_power_iteration=False)
        for suffix in ("", "_orig", "_u", "_v"):
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, Parameter(weight))

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, do_power_iteration=module.training))


class SpectralNormStateDictHook:
    """Records the version of the layout in a `state_dict`."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state_dict: Any, prefix: str, local_metadata: dict[str, Any]) -> None:
        local_metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = self.fn._version


class SpectralNormLoadStateDictPreHook:
    """Converts a `state_dict` from before version 1."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    @no_grad()
    def __call__(self, state_dict: dict[str, Any], prefix: str, *_: object) -> None:
        key = prefix + self.fn.name
        if not all(key + suffix in state_dict for suffix in ("", "_orig", "_u")):
            return
        original, left = state_dict[f"{key}_orig"], state_dict[f"{key}_u"]
        matrix, value = self.fn.reshape_weight_to_matrix(original), (original / state_dict.pop(key)).mean()
        # The right vector is the shortest that the matrix maps along the left, scaled to give the stored value.
        right = linalg.pinv(matrix) @ left
        state_dict[f"{key}_v"] = right * (value / _norms.largest_singular_value(matrix, left, right))


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divide a parameter by its largest singular value, as a matrix with `dim` for rows. Returns the module."""
    SpectralNorm.apply(module, name, n_power_iterations, _norms.output_dim(module) if dim is None else dim, eps)
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Undo `spectral_norm`, and keep the normalised value. Returns the module."""
    removed = remove_hook(module, SpectralNorm, name)
    for hooks in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        for key, hook in list(hooks.items()):
            if getattr(getattr(hook, "hook", hook), "fn", None) is removed:
                del hooks[key]
    return module
