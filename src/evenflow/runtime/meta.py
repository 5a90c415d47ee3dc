"""The `meta` device, whose tensors have a dtype, a shape and strides, but no elements. Its launches do nothing.

Libraries build a model on it, at no cost in memory or time, and then put a checkpoint's tensors in its place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from evenflow.runtime.interface import Array, Backend, Launch, Strided


class _Size:
    """A buffer that only knows how large it would be."""

    __slots__ = ("__weakref__", "nbytes")

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


def _launch(*operands: object) -> int:
    return 0


class MetaBackend(Backend):
    is_host = False

    def allocator(self, nbytes: int) -> Callable[[], _Size]:
        return functools.partial(_Size, nbytes)

    def from_host(self, memory: Array) -> _Size:
        return _Size(memory.nbytes)

    def to_host(self, tensor: Strided) -> NoReturn:
        # Libraries look for "meta tensor" in the message.
        raise NotImplementedError(
            "a meta tensor has no elements to read or copy; give a module memory with to_empty(device=...), "
            "or load its weights with load_state_dict(..., assign=True)"
        )

    def address(self, buffer: _Size) -> int:
        return 0

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def distance(self, first: _Size, second: _Size) -> int | None:
        return 0 if first is second else None

    def is_borrowed(self, buffer: _Size) -> bool:
        return False

    def _plan(self, *arguments: Any, **keywords: Any) -> Launch:
        return _launch

    map = reduce = scan = scatter = sort = contract = _plan


BACKEND = MetaBackend()
