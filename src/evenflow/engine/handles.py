"""The handle that removes a registered hook."""

from __future__ import annotations

import itertools
from typing import Any, Self

_IDS = itertools.count()


class RemovableHandle:
    """Takes the entry `id` out of a dict of hooks, on `remove` or at the end of a `with` block.

    If a `hook` is given, it becomes that entry. `extra_dict` is a dict, or a list of them, that loses the entry too.
    """

    __module__ = "evenflow.utils.hooks"  # its public home, which pickles name
    _extra: tuple[dict[int, object], ...] = ()

    def __init__(self, hooks_dict: dict[int, Any], hook: object = None, *, extra_dict: Any = None) -> None:
        self.id, self._hooks = next(_IDS), hooks_dict
        while self.id in hooks_dict:  # an unpickled table holds ids from another process
            self.id = next(_IDS)
        if hook is not None:
            hooks_dict[self.id] = hook
        if extra_dict is not None:
            self._extra = tuple(extra_dict) if isinstance(extra_dict, list) else (extra_dict,)

    def remove(self) -> None:
        """Take the hook out."""
        for hooks in (self._hooks, *self._extra):
            hooks.pop(self.id, None)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._hooks, self.id, self._extra

    def __setstate__(self, state: tuple[Any, ...] | dict[str, Any]) -> None:
        # The tuple is PyTorch's format. Earlier releases stored the attributes.
        vars(self).update(state if isinstance(state, dict) else zip(("_hooks", "id", "_extra"), state, strict=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
