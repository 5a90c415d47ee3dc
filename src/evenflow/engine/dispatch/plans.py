"""Caches of plans. A plan is everything about a call that follows from its operands' metas."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

P = TypeVar("P")

_LIMIT = 1024  # plans for each op
_CACHES: list[dict[Any, Any]] = []
_SHORTCUTS: list[dict[Any, Any]] = []
_DETOURS: list[None] = []  # one for each `without_shortcuts` that is open, in any thread


def new_cache() -> dict[Any, P]:
    """A plain dict, because the hot path looks into it."""
    _CACHES.append({})
    return _CACHES[-1]


def remember(cache: dict[Any, P], key: Hashable, plan: P) -> P:
    if len(cache) >= _LIMIT:
        cache.clear()
    cache[key] = plan
    return plan


def forget_all() -> None:
    """For a change of a setting that plans depend on."""
    for cache in _CACHES:
        cache.clear()


def new_shortcut() -> dict[Any, P]:
    """A cache whose plans run with no questions asked."""
    _SHORTCUTS.append(new_cache())
    return _SHORTCUTS[-1]


def offer_shortcut(shortcut: dict[Any, P], key: Hashable, plan: P) -> None:
    if len(shortcut) >= _LIMIT:
        shortcut.clear()
    if not _DETOURS:  # no call comes between this test and the store, so no other thread does
        shortcut[key] = plan


@contextlib.contextmanager
def without_shortcuts() -> Iterator[None]:
    """Send the calls of every thread the long way. So checked mode costs the short way nothing."""
    _DETOURS.append(None)
    try:
        for shortcut in _SHORTCUTS:
            shortcut.clear()
        yield
    finally:
        _DETOURS.pop()
