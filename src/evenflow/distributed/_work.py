"""Operations in flight.

MPI moves a non-blocking operation on only while it is being tested. So an operation here is a generator that yields
whenever it has to wait. Whoever waits for one resumes them all, and a thread does so while nobody waits.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

Steps = Iterator[None]

_SPIN_SECONDS = 2e-4
_POLL_SECONDS = 1e-3

_lock = threading.RLock()
_pending: list[Work] = []
_poller: threading.Thread | None = None


def completion(*requests: Any) -> Steps:
    """Yield until these MPI requests are complete."""
    for request in requests:
        while not request.Test():
            yield


class Work:
    """An operation that has been started. Its tensors hold the result once `wait` has returned."""

    def __init__(
        self, name: str, steps: Steps, timeout: timedelta, lane: object, afterwards: Iterable[Callable[[], object]] = ()
    ) -> None:
        # Operations that share a lane run one at a time, as every rank must start collectives in one order.
        self._name, self._steps, self._timeout, self._lane = name, steps, timeout, lane
        # These run in the caller's thread, as they may launch kernels on its device.
        self._afterwards = list(afterwards)
        self._is_done = False
        self._error: Exception | None = None
        with _lock:
            _pending.append(self)
            _advance()

    def is_completed(self) -> bool:
        """Whether the operation has ended. If it failed, `wait` raises."""
        _advance()
        if not self._is_done:
            return False
        while self._afterwards and self._error is None:
            self._afterwards.pop(0)()
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Block until the operation has ended, for at most `timeout` or else the group's. It returns True."""
        limit, start = (timeout or self._timeout).total_seconds(), time.monotonic()
        while not self.is_completed():
            waited = time.monotonic() - start
            if waited > limit:
                raise RuntimeError(f"{self._name}: timed out after {limit:g} s of waiting for the other ranks")
            if waited > _SPIN_SECONDS:  # MPI's own wait would go on spinning, on a core that a late rank may need
                time.sleep(min(waited / 100, _POLL_SECONDS))
        if self._error is not None:
            raise self._error
        return True

    def _resume(self) -> None:
        try:
            next(self._steps)
        except StopIteration:
            self._is_done = True
        except Exception as error:
            self._error, self._is_done = error, True


def _advance() -> None:
    with _lock:
        busy_lanes = set()
        for work in list(_pending):
            if work._lane not in busy_lanes:
                work._resume()
            if work._is_done:
                _pending.remove(work)
            else:
                busy_lanes.add(work._lane)


def in_background(work: Work) -> Work:
    """Keep the operation moving while the caller computes."""
    global _poller
    with _lock:
        if _pending and _poller is None:
            _poller = threading.Thread(target=_poll, name="evenflow-mpi", daemon=True)
            _poller.start()
    return work


def _poll() -> None:
    global _poller
    while True:
        time.sleep(_POLL_SECONDS)
        with _lock:
            _advance()
            if not _pending:
                _poller = None
                return


def abandon_all() -> Sequence[Work]:
    """Stop polling the pending operations, and return them, to keep alive the buffers that MPI still points to."""
    with _lock:
        left, _pending[:] = list(_pending), []
    return left
