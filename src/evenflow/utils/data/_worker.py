"""What runs in a `DataLoader`'s worker process."""

from __future__ import annotations

import enum
import multiprocessing
import pickle
import queue
import random
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np

import evenflow
from evenflow.utils.data._fetching import Fetcher
from evenflow.utils.data.dataset import IterableDataset


class Request(enum.Enum):
    START_EPOCH = enum.auto()
    FETCH = enum.auto()
    STOP = enum.auto()


class Reply(enum.Enum):
    BATCH = enum.auto()
    EXHAUSTED = enum.auto()
    ERROR = enum.auto()


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, its seed, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Facts about the worker process that calls it, or None in the main process."""
    return _this_worker


def serve(connection: Connection, info: WorkerInfo, fetcher: Fetcher, prepare: Callable[[int], None] | None) -> None:
    """Answer each FETCH with one reply, in order, until told to stop or the main process is gone."""
    global _this_worker
    _this_worker = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which then stops its workers
    evenflow.set_num_threads(1)
    _seed_everything(info)
    # A thread sends the replies, so that the next batch is made while the last waits to be read.
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(replies, connection), daemon=True).start()
    fetch = None
    with suppress(EOFError, ConnectionError):
        for request, index in _requests(connection):
            if request is Request.START_EPOCH:
                fetch = None
                continue
            try:
                if prepare:
                    prepare(info.id)
                    prepare = None
                fetch = fetch or fetcher.start_epoch()
                replies.put(_pickled(Reply.BATCH, fetch(index)))
            except Exception as error:
                is_end = isinstance(error, StopIteration) and isinstance(info.dataset, IterableDataset)
                replies.put(_pickled(Reply.EXHAUSTED if is_end else Reply.ERROR, _picklable_error(error, info.id)))


def _requests(connection: Connection) -> Iterator[tuple[Request, Any]]:
    """Yield the requests in order. STOP, or the end of the main process, drops those that are still queued."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    waiting: deque[tuple[Request, Any]] = deque()
    while True:
        ready = wait([connection, parent.sentinel], 0 if waiting else None)
        if parent.sentinel in ready:
            return
        if not ready:
            yield waiting.popleft()
        elif (message := connection.recv())[0] is Request.STOP:
            return
        else:
            waiting.append(message)


def _seed_everything(info: WorkerInfo) -> None:
    """Seed the generators as PyTorch's workers do, so that random augmentation matches too."""
    random.seed(info.seed)
    evenflow.manual_seed(info.seed)
    high, low = divmod(info.seed - info.id, 2**32)
    np.random.seed(np.random.SeedSequence([info.id, low, high, 0]).generate_state(4))


def _send_all(replies: queue.SimpleQueue[bytes], connection: Connection) -> None:
    with suppress(OSError):
        while True:
            connection.send_bytes(replies.get())


def _pickled(reply: Reply, content: object) -> bytes:
    return pickle.dumps((reply, content), pickle.HIGHEST_PROTOCOL)


def _picklable_error(error: Exception, worker: int) -> Exception:
    """The error as the main process can raise it, with its traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"\nRaised in DataLoader worker {worker}:\n{''.join(traceback.format_exception(error))}")
    return copy
