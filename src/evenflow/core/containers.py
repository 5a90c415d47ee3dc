"""Rebuilding a user's container around new items."""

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
    kind: Any = type(container)
    return getattr(kind, "_make", kind)(items)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """What a function returned, as a tuple even if it is one value."""
    return value if isinstance(value, tuple) else (value,)
