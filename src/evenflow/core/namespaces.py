"""Public namespaces that import their parts on first use, and say so when a name is missing."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from types import FunctionType
from typing import get_type_hints

# Nothing in these is public, and the redirect does not show them as `torch.*`.
INTERNAL_PACKAGES = frozenset({"bench", "cli", "core", "engine", "formula", "fusion", "operators", "runtime"})


@functools.cache
def is_internal(module: str) -> bool:
    """Whether a module of evenflow is one that may move or change in any release."""
    package, *parts = module.split(".")
    if package != "evenflow" or not parts:
        return False
    return parts[0] in INTERNAL_PACKAGES or any(part.startswith("_") for part in parts)


def is_public_module(name: str) -> bool:
    """Whether evenflow has a public module of this name, as a source file or an alias. Its parent must be imported."""
    folders = vars(sys.modules[name.rpartition(".")[0]]).get("__path__")
    return bool(folders and not is_internal(name) and (name in sys.modules or PathFinder.find_spec(name, folders)))


def adopt_exports(namespace: str) -> None:
    """Name the classes and functions that a public module takes from internal ones after the public module.

    Pickle stores an object's `__module__` and `__qualname__`, so files then survive a move of the definition.
    """
    for name, value in list(vars(sys.modules[namespace]).items()):
        if isinstance(value, (type, FunctionType)) and name[0] != "_" and is_internal(value.__module__):
            adopt(value, namespace, name)


def adopt(value: type | FunctionType, namespace: str, name: str) -> None:
    """Give a class or function its public name."""
    # `get_type_hints` would look for the names in a class's annotations in its new module, so they are resolved now.
    if isinstance(value, type) and (annotations := vars(value).get("__annotations__")):
        with contextlib.suppress(NameError):  # a test reports it
            hints = get_type_hints(value, include_extras=True)
            annotations.update({member: hints[member] for member in annotations})
    value.__module__, value.__qualname__ = namespace, name


def has_pytorch() -> bool:
    """Whether `import torch` would give PyTorch itself, which is a package. Each redirect is a single module."""
    from importlib.util import find_spec

    spec = find_spec("torch")
    return bool(spec and spec.name == "torch" and spec.has_location and spec.submodule_search_locations)


def lacks(name: str) -> str:
    """The message for a name that PyTorch may have and evenflow has not."""
    name = name.replace("evenflow", "torch", 1)
    return f"evenflow lacks `{name}`; `evenflow scan PATH_OR_PACKAGE` lists all the missing names that some code uses"


def _raise_missing(namespace: str, name: str) -> object:
    raise AttributeError(lacks(f"{namespace}.{name}"))


# What a public module does about a name that it has not. The redirect replaces this, to look in its overlay.
find_missing: Callable[[str, str], object] = _raise_missing


def serve_lazily(namespace: str, *shown: str, **names_by_submodule: Sequence[str]) -> None:
    """Give a module its submodules as attributes, and the listed names that they define.

    The submodules that are `shown` appear in `dir`, and `import *` takes them.
    """
    members = {name: submodule for submodule, names in names_by_submodule.items() for name in names}
    module = sys.modules[namespace]

    def find(name: str) -> object:
        path = f"{namespace}.{name}"
        if name in members:
            setattr(module, name, getattr(importlib.import_module(f"{namespace}.{members[name]}"), name))
            return getattr(module, name)
        if name.isidentifier() and is_public_module(path):
            return importlib.import_module(path)
        return find_missing(namespace, name)

    vars(module).update(__getattr__=find, __dir__=lambda: sorted({*vars(module), *members, *shown}))
