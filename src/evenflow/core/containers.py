"""Helpers for the tuples, lists and dicts that users pass."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any


def with_items(container: Mapping[Any, Any] | Sequence[Any], items: list[Any]) -> Any:
    """A container of the same type, and the same keys if it has any, that holds `items`."""
    if isinstance(container, Mapping):
        rebuilt = copy.copy(container) if isinstance(container, MutableMapping) else {}
        rebuilt.update(dict(zip(container, items, strict=True)))
        return rebuilt
    cls: Any = type(container)
    return getattr(cls, "_make", cls)(items)


def as_tuple(value: Any, single: type | None = None) -> tuple[Any, ...]:
    """`value` as a tuple of one value or several.

    An instance of `single` is one value, and anything else is iterated. Without `single`, only a tuple is several.
    """
    is_several = not isinstance(value, single) if single else isinstance(value, tuple)
    return tuple(value) if is_several else (value,)
