"""Locks and caches for state that threads share."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable
from typing import TypeVar

from evenflow.core import system

T = TypeVar("T")


class StripedLock:
    """A fixed set of reentrant locks that many objects share, so that none needs a lock of its own to be pickled.

    A forked child gets new locks, because the threads that held the old ones do not exist there.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._renew()
        system.at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._locks = [threading.RLock() for _ in range(self._count)]

    def of(self, owner: object) -> threading.RLock:
        """The lock that protects `owner`."""
        return self._locks[object.__hash__(owner) % self._count]


def once(make: Callable[..., T]) -> functools._lru_cache_wrapper[T]:
    """Like `functools.cache`, but threads that race to make a value all get the one that was finished first."""
    made: dict[Hashable, T] = {}

    @functools.wraps(make)
    def first(*key: Hashable) -> T:
        return made.setdefault(key, make(*key))

    return functools.cache(first)
