"""The handle that removes a registered hook."""

from __future__ import annotations

import itertools
from typing import Any, Self

_IDS = itertools.count()


class RemovableHandle:
    """Adds a hook to a dict, and takes it out again on `remove` or at the end of a `with` block."""

    def __init__(self, hooks: dict[int, Any], hook: object) -> None:
        self.id, self._hooks = next(_IDS), hooks
        hooks[self.id] = hook

    def remove(self) -> None:
        """Take the hook out."""
        self._hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
