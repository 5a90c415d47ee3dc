"""Making a module without initialising it."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

from evenflow.nn.modules.module import Module

_M = TypeVar("_M", bound=Module)


def skip_init(module_cls: type[_M], *args: Any, **kwargs: Any) -> _M:
    """A new module whose tensors' elements are not set. Its constructor must take `device`."""
    if not issubclass(module_cls, Module) or "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: got {module_cls.__name__}; it takes a Module class with a `device` parameter")
    return module_cls(*args, **kwargs | {"device": "meta"}).to_empty(device=kwargs.get("device", "cpu"))
