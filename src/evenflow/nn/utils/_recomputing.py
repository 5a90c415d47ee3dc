"""Finding the forward pre-hook that recomputes a tensor of a module: a weight norm, a spectral norm or a pruning."""

from __future__ import annotations

from typing import Any

from evenflow.nn.modules.module import Module


def hook_for(module: Module, kind: type, name: str, attribute: str = "name") -> tuple[int, Any] | None:
    """The id and the hook of this class whose `attribute` is the tensor's name, if there is one."""
    hooks = module._forward_pre_hooks.items()
    return next(
        ((key, hook) for key, hook in hooks if isinstance(hook, kind) and getattr(hook, attribute) == name), None
    )


def remove_hook(module: Module, kind: type, name: str, attribute: str = "name") -> Any:
    """Make the tensor a plain parameter again. Returns the hook that computed it."""
    if not (found := hook_for(module, kind, name, attribute)):
        raise ValueError(f"{name!r} of {type(module).__name__} has no {kind.__name__} to remove")
    found[1].remove(module)
    return module._forward_pre_hooks.pop(found[0])
