"""Pruning: before each call, a hook sets a tensor `name` to the parameter `name_orig` times the buffer `name_mask`."""

from __future__ import annotations

import abc
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from evenflow import _functions as ops
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.module import Module
from evenflow.nn.utils._recomputing import hook_for, remove_hook


def _checked_amount(amount: float) -> float:
    """An integer counts what to prune, and a float is its share."""
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"prune: got {amount=}; it takes an int or a float")
    if amount < 0 or (amount > 1 and not isinstance(amount, numbers.Integral)):
        raise ValueError(f"prune: got {amount=}; it takes a count, or a share from 0 to 1")
    return amount


def _count(amount: float, available: int) -> int:
    count = int(amount) if isinstance(amount, numbers.Integral) else round(amount * available)
    if count > available:
        raise ValueError(f"prune: got {amount=}, and only {available} are left to prune")
    return count


def _channels(tensor: Tensor, dim: int) -> int:
    if tensor.ndim < 2:
        raise ValueError(f"prune: got shape {list(tensor.shape)}; structured pruning takes 2 or more dimensions")
    return tensor.shape[dim]


def _without_elements(mask: Tensor, count: int, choose: Callable[[], Tensor]) -> Tensor:
    """A copy of `mask` with zeros at the `count` flat positions that `choose` gives."""
    flat = mask.flatten().clone()
    return (flat.index_fill_(0, choose(), 0) if count else flat).view(mask.shape)


def _only_channels(mask: Tensor, dim: int, kept: Tensor) -> Tensor:
    return ops.zeros_like(mask).index_fill_(dim, kept, 1) * mask


def _scores(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(f"prune: got scores of shape {list(importance_scores.shape)} for {list(tensor.shape)}")
    return tensor if importance_scores is None else importance_scores


class BasePruningMethod(abc.ABC):
    """A subclass defines `compute_mask`, and `PRUNING_TYPE`: 'unstructured', 'structured' or 'global'."""

    PRUNING_TYPE: str
    _tensor_name: str

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with zeros too where the scores `t` say to prune."""

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original: Tensor = getattr(module, f"{self._tensor_name}_orig")
        return original * getattr(module, f"{self._tensor_name}_mask").to(original.dtype)  # type: ignore[no-any-return]

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune a parameter with `cls(*args, **kwargs)`, after any earlier pruning. Returns the hook."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name, tensor = name, getattr(module, name)
        earlier = hook_for(module, BasePruningMethod, name, "_tensor_name")
        if earlier:
            before = earlier[1] if isinstance(earlier[1], PruningContainer) else [earlier[1]]
            method = PruningContainer(*before, method)
        mask = getattr(module, f"{name}_mask").detach().clone() if earlier else ops.ones_like(tensor)
        mask = method.compute_mask(_scores(tensor, importance_scores), default_mask=mask)
        # Nothing has changed so far, so an error above leaves the module as it was.
        if earlier:
            del module._forward_pre_hooks[earlier[0]]
        else:
            module.register_parameter(f"{name}_orig", tensor)
            del module._parameters[name]
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of a tensor."""
        mask = ops.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        """Make the tensor a plain parameter again, with its zeros."""
        name = self._tensor_name
        original = getattr(module, f"{name}_orig")
        original.data = self.apply_mask(module).data
        for suffix in ("", "_orig", "_mask"):
            delattr(module, name + suffix)
        setattr(module, name, original)


class PruningContainer(BasePruningMethod):
    """The prunings of one tensor, in order. Each chooses among what the earlier ones have left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Add a pruning of the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"add_pruning_method: got {type(method).__name__}; it takes a BasePruningMethod")
        if method._tensor_name != self._tensor_name:
            raise ValueError(f"add_pruning_method: got one for {method._tensor_name!r}, not {self._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        method: Any = self._pruning_methods[-1]
        mask = default_mask.to(t.dtype, copy=True)
        left: Any
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            dim = range(t.ndim)[method.dim]
            left = (*[slice(None)] * dim, mask.movedim(dim, 0).flatten(1).any(1))
        elif method.PRUNING_TYPE == "global":
            left = ...
        else:
            raise ValueError(f"prune: got {method.PRUNING_TYPE=}; it takes 'unstructured', 'structured' or 'global'")
        mask[left] = method.compute_mask(t[left], default_mask=mask[left]).to(mask.dtype)
        return mask


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class RandomUnstructured(BasePruningMethod):
    """Prunes `amount` elements at random."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked_amount(amount)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        count = _count(self.amount, t.numel())
        return _without_elements(default_mask, count, lambda: ops.rand_like(t).flatten().topk(count)[1])


class L1Unstructured(BasePruningMethod):
    """Prunes the `amount` elements that are nearest to zero."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked_amount(amount)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        count = _count(self.amount, t.numel())
        return _without_elements(default_mask, count, lambda: t.abs().flatten().topk(count, largest=False)[1])


class RandomStructured(BasePruningMethod):
    """Prunes `amount` whole slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = _checked_amount(amount), dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        channels = _channels(t, self.dim)
        if not (count := _count(self.amount, channels)):
            return default_mask
        return _only_channels(default_mask, self.dim, ops.rand(channels).topk(channels - count)[1].to(t.device))


class LnStructured(BasePruningMethod):
    """Prunes the `amount` whole slices along `dim` that have the smallest `n`-norm."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        self.amount, self.n, self.dim = _checked_amount(amount), n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        channels = _channels(t, self.dim)
        norms = t.movedim(self.dim, 0).norm(self.n, list(range(1, t.ndim)))
        return _only_channels(default_mask, self.dim, norms.topk(channels - _count(self.amount, channels))[1])


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"prune: got a mask of shape {list(self.mask.shape)} for {list(default_mask.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: Module, name: str) -> Module:
    """Give a parameter a mask of ones. Returns the module."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: Module, name: str, amount: float) -> Module:
    """Prune a parameter with `RandomUnstructured`. Returns the module."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: Module, name: str, amount: float, importance_scores: Tensor | None = None) -> Module:
    """Prune a parameter with `L1Unstructured`, by its own values or by the given scores. Returns the module."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: Module, name: str, amount: float, dim: int) -> Module:
    """Prune a parameter with `RandomStructured`. Returns the module."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: Module, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> Module:
    """Prune a parameter with `LnStructured`, by its own values or by the given scores. Returns the module."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: Module, name: str, mask: Tensor) -> Module:
    """Prune a parameter where `mask` is zero. Returns the module."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several `(module, name)` parameters as one vector, with `pruning_method(**kwargs)`."""
    tensors = {(module, name): getattr(module, name) for module, name in parameters}
    method = pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: got {pruning_method.__name__}; it takes an unstructured method")
    method._tensor_name = "all"
    scores = [(importance_scores or {}).get(key, tensor) for key, tensor in tensors.items()]
    masks = [getattr(module, f"{name}_mask", ops.ones_like(tensor)) for (module, name), tensor in tensors.items()]
    joined = PruningContainer(method).compute_mask(*(ops.cat([x.flatten() for x in each]) for each in (scores, masks)))
    for ((module, name), tensor), mask in zip(tensors.items(), joined.split([x.numel() for x in masks]), strict=True):
        custom_from_mask(module, name, mask.view_as(tensor))


def remove(module: Module, name: str) -> Module:
    """Make a pruning permanent: the tensor is a plain parameter again, with its zeros. Returns the module."""
    remove_hook(module, BasePruningMethod, name, "_tensor_name")
    return module


def is_pruned(module: Module) -> bool:
    """Whether any tensor of the module, or of one below it, is pruned."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
