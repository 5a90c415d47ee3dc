"""Faults that wait for the next read, so that an op which checks its indices need not wait for the queue."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from evenflow.core.callers import Line

MOST_PENDING = 1024  # then the device is waited for, so that a loop which never reads holds no more flags


class Pending(NamedTuple):
    """A launch that may have failed."""

    flag: Any  # the device's memory of one int32, which is 0 if all went well
    make_error: Callable[[], Exception]
    line: Line

    def error(self) -> Exception:
        error = self.make_error()
        error.add_note("The op was queued at {}:{}. Under `checked()` it raises there.".format(*self.line))
        return error


class _Own(threading.local):
    def __init__(self) -> None:
        self.pending: deque[Pending] = deque()


class FaultLog:
    """A fault goes to the first thread that reads, which may hold the bad result, and also to the one that made it."""

    def __init__(self) -> None:
        self._shared: deque[Pending] = deque()
        self._own = _Own()

    def add(self, pending: Pending) -> None:
        self._shared.append(pending)
        self._own.pending.append(pending)

    def is_full(self) -> bool:
        return max(len(self._shared), len(self._own.pending)) >= MOST_PENDING

    def take(self) -> list[Pending]:
        """Remove and return those that this thread has to look at."""
        taken: dict[int, Pending] = {}
        for queue in (self._own.pending, self._shared):
            with suppress(IndexError):  # another thread may empty it meanwhile
                while queue:
                    pending = queue.popleft()
                    taken[id(pending)] = pending
        return list(taken.values())
