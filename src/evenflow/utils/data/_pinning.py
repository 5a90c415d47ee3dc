"""`DataLoader(pin_memory=True)`."""

from __future__ import annotations

from typing import Any

from evenflow.core.pytree import tree_map


def pinned(batch: Any) -> Any:
    """The batch, with `pin_memory` called on each part that has it."""
    return tree_map(_pinned_leaf, batch, is_leaf=lambda part: hasattr(part, "pin_memory"))


def _pinned_leaf(leaf: Any) -> Any:
    return leaf.pin_memory() if hasattr(leaf, "pin_memory") else leaf
