"""Caches of plans. A plan is everything about a call that follows from its operands' metas."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

P = TypeVar("P")

_LIMIT = 1024  # plans for each op
_CACHES: list[dict[Any, Any]] = []
_FAST_PATHS: list[dict[Any, Any]] = []
_FAST_PATH_BLOCKERS: list[None] = []  # one for each `fast_paths_disabled` that is open, in any thread


def new_cache() -> dict[Any, P]:
    """An empty cache of plans. It is a plain dict, because the hot path reads it directly."""
    _CACHES.append({})
    return _CACHES[-1]


def remember(cache: dict[Any, P], key: Hashable, plan: P, limit: int = 0) -> P:
    _make_room(cache, limit or _LIMIT)
    cache[key] = plan
    return plan


def _make_room(cache: dict[Any, Any], limit: int) -> None:
    """Evict the oldest quarter of a full cache. Tracking use would slow every hit, and plans are cheap to remake."""
    if len(cache) >= limit:
        for key in list(cache)[: len(cache) - limit * 3 // 4]:
            cache.pop(key, None)


def forget_all() -> None:
    """Drop all plans. Call it after changing a setting that they depend on."""
    for cache in _CACHES:
        cache.clear()


def new_fast_path() -> dict[Any, P]:
    """A cache for the hot path. A call that finds its plan there skips checked mode's checks."""
    _FAST_PATHS.append(new_cache())
    return _FAST_PATHS[-1]


def offer_to_fast_path(fast_path: dict[Any, P], key: Hashable, plan: P) -> None:
    _make_room(fast_path, _LIMIT)
    if not _FAST_PATH_BLOCKERS:  # Python cannot switch threads between this test and the store
        fast_path[key] = plan


@contextlib.contextmanager
def fast_paths_disabled() -> Iterator[None]:
    """Keep every fast-path cache empty for the length of a block, so the hot path need not test for checked mode."""
    _FAST_PATH_BLOCKERS.append(None)
    try:
        for fast_path in _FAST_PATHS:
            fast_path.clear()
        yield
    finally:
        _FAST_PATH_BLOCKERS.pop()
