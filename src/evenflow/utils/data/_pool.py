"""The main process's side of a `DataLoader`'s workers.

Each worker has a pipe of its own and shares no lock, so one that dies, even halfway through a reply, blocks nothing.
"""

from __future__ import annotations

import os
import signal
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from evenflow.utils.data._fetching import Fetcher
from evenflow.utils.data._worker import Reply, Request, WorkerInfo, serve

_GRACE_SECONDS = 5
_POLL_SECONDS = 0.1
_NO_MORE = object()


class _Worker:
    def __init__(self, context: Any, info: WorkerInfo, fetcher: Fetcher, prepare: Callable[[int], None] | None) -> None:
        self.id, self.is_exhausted = info.id, False
        self.connection, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(other_end, info, fetcher, prepare), daemon=True)
        with other_end:
            self.process.start()

    def send(self, request: Request, index: object = None) -> None:
        with suppress(ConnectionError):  # a death is reported when its reply is awaited
            self.connection.send((request, index))

    def death(self) -> RuntimeError:
        self.process.join(_GRACE_SECONDS)
        status = self.process.exitcode or 0
        cause = f"exited with {status}"
        if status < 0:
            cause = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return RuntimeError(f"DataLoader worker {self.id} {cause}; num_workers=0 runs its work in this process")


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the pool
        return
    # Let each worker finish its batch: a dataset that writes a cache must not be cut off halfway through a file.
    for worker in workers:
        worker.send(Request.STOP)
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()
        worker.connection.close()


class WorkerPool:
    """An iterator over an epoch's batches. Requests go to the workers in turn, and replies are read in that order."""

    def __init__(self, prefetch: int, timeout: float, is_persistent: bool) -> None:
        self._prefetch, self._timeout, self._is_persistent = prefetch, timeout, is_persistent
        self._workers: list[_Worker] = []
        self._awaited: deque[_Worker] = deque()
        self._indices: Iterator[Any] = iter(())
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())

    def add_worker(
        self, context: Any, info: WorkerInfo, fetcher: Fetcher, prepare: Callable[[int], None] | None
    ) -> None:
        self._workers.append(_Worker(context, info, fetcher, prepare))

    def start_epoch(self, indices: Iterator[Any]) -> None:
        while self._awaited:
            self._receive(self._awaited.popleft())
        self._indices = indices
        for worker in self._workers:
            worker.is_exhausted = False
            worker.send(Request.START_EPOCH)
        for worker in self._workers * self._prefetch:
            self._request(worker)

    def __iter__(self) -> WorkerPool:
        return self

    def __next__(self) -> Any:
        while self._awaited:
            worker = self._awaited.popleft()
            reply, content = self._receive(worker)
            worker.is_exhausted |= reply is Reply.EXHAUSTED
            self._request(worker)
            if reply is Reply.BATCH:
                return content
            if reply is Reply.ERROR:
                raise content
        if not self._is_persistent:
            self.close()
        raise StopIteration

    def _request(self, worker: _Worker) -> None:
        if not worker.is_exhausted and (index := next(self._indices, _NO_MORE)) is not _NO_MORE:
            worker.send(Request.FETCH, index)
            self._awaited.append(worker)

    def _receive(self, worker: _Worker) -> Any:
        try:
            self._await_reply(worker)
            try:
                reply = worker.connection.recv()
            except (EOFError, OSError):
                raise worker.death() from None
        except BaseException:
            # A reply is lost or half read, so later ones could not be matched to their requests.
            self._awaited.clear()
            worker.process.kill()  # it may be stuck
            self.close()
            raise
        return reply

    def _await_reply(self, worker: _Worker) -> None:
        # The pipe alone would not show a death: a process that the worker forked may hold it open.
        deadline = time.monotonic() + self._timeout
        while not worker.connection.poll(_POLL_SECONDS):
            for each in self._workers:
                if not each.process.is_alive():
                    raise each.death()
            if self._timeout and time.monotonic() > deadline:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} s, waiting for worker {worker.id}")
