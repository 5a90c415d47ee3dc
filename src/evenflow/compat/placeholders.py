"""Stand-ins for what evenflow lacks but other libraries name while they are imported. Using one raises."""

from __future__ import annotations

import sys
from typing import NoReturn

from evenflow.core.namespaces import lacks

OVERLAY = "evenflow.compat.overlay"


class _Placeholder:
    """Stands for a function or a constant."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(lacks(self._name))

    def __repr__(self) -> str:
        return f"<{self._name}, which evenflow lacks>"


def add_placeholders(module: str, names: str) -> None:
    """Give a module of the overlay a placeholder for each of the names, which are separated by spaces.

    A name in CamelCase gets a class that has no instances, so it can be a base, an annotation or in an `isinstance`.
    """
    public = "torch" + module.removeprefix(OVERLAY)
    for name in names.split():
        placeholder = _Placeholder(f"{public}.{name}")
        is_class = name.lstrip("_")[0].isupper() and not name.isupper()
        value = type(name, (), {"__new__": placeholder, "__module__": public}) if is_class else placeholder
        setattr(sys.modules[module], name, value)


def is_placeholder(value: object) -> bool:
    return isinstance(vars(value).get("__new__") if isinstance(value, type) else value, _Placeholder)
