"""Stand-ins for what evenflow lacks but other libraries name while they are imported. Using one raises."""

from __future__ import annotations

from typing import NoReturn

from evenflow.core.namespaces import lacks


class Lacking:
    """A function, a dtype or a namespace of ops."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(lacks(self._name))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(lacks(f"{self._name}.{name}"))

    def __repr__(self) -> str:
        return f"<{self._name}, which evenflow lacks>"


def lacking_class(name: str) -> type:
    """A class that can be a base or an annotation, and has no instances."""
    return type(name.rpartition(".")[2], (), {"__new__": Lacking(name)})


def is_placeholder(value: object) -> bool:
    """Whether using this raises. `evenflow scan` counts such a name as missing."""
    return isinstance(vars(value).get("__new__") if isinstance(value, type) else value, Lacking)
