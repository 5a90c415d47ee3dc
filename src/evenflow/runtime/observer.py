"""Tells a thread's observer of all that the thread does to tensors' memory. A capture is one, and a deferral.

The places that report test `OBSERVERS` first, so that reporting costs nothing while no thread has one.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy.typing as npt


class Observer:
    """Each method is an event. As it stands here, it lets the event pass."""

    packs_weights = False  # whether the launches go to a graph that packs the weights of convolutions

    def launch(self, launch: Callable[..., int], arguments: Sequence[Any]) -> int:
        """Run a launch, whose arguments have been checked."""
        return launch(*arguments)

    def allocated(self, buffer: object) -> None:
        """The buffer is new, and uninitialised."""

    def filled(self, buffer: object) -> None:
        """The buffer is new, and has bytes from the host."""

    def read(self, tensor: Any) -> npt.NDArray[Any] | None:
        """Python is about to reach the tensor's elements. An array that this returns takes their place."""
        return None

    def untraceable(self, what: str) -> None:
        """Python is about to do something that decides a result and is no launch."""

    # The events below come from any thread. They matter to an observer that puts launches off.

    def beside(self, launch: Callable[..., int], arguments: Sequence[Any]) -> None:
        """A launch is about to go to another observer, or to none."""

    def release(self, buffer: object) -> None:
        """The host is about to read the buffer or write to it."""

    def settle(self) -> None:
        """Something that reports nothing is about to use any buffer."""


class _Current(threading.local):
    observer = Observer()


OBSERVERS: list[Observer] = []  # those of all threads; the `cpu` backend's native entry reads its length
CURRENT = _Current()


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    outer, CURRENT.observer = CURRENT.observer, observer
    OBSERVERS.append(observer)
    try:
        yield
    finally:
        OBSERVERS.remove(observer)
        CURRENT.observer = outer


def is_observed() -> bool:
    return CURRENT.observer is not _Current.observer


def observed_launch(launch: Callable[..., int], arguments: Sequence[Any]) -> int:
    own = CURRENT.observer
    for observer in OBSERVERS.copy():
        if observer is not own:
            observer.beside(launch, arguments)
    return own.launch(launch, arguments)


def observed_read(tensor: Any) -> npt.NDArray[Any] | None:
    for observer in OBSERVERS.copy():
        observer.release(tensor._buffer)
    return CURRENT.observer.read(tensor)


def observed_address(buffer: object) -> None:
    for observer in OBSERVERS.copy():
        observer.release(buffer)
    CURRENT.observer.untraceable("takes the address of a tensor")


def settle_all() -> None:
    for observer in OBSERVERS.copy():
        observer.settle()


class Dependence:
    """The buffers that something reads in place of some tensors. It goes stale when one of the tensors is changed.

    A write to the elements is no such change. Giving a tensor other memory is, and so is making it require grad.
    """

    def __init__(self) -> None:
        self.buffers: dict[int, object] = {}
        self.is_stale = False
        DEPENDENCES.add(weakref.ref(self, DEPENDENCES.discard))


DEPENDENCES: set[weakref.ref[Dependence]] = set()


def tensor_changed(buffer: object) -> None:
    """Report a change to a tensor that had this buffer."""
    for reference in DEPENDENCES.copy():
        if (dependence := reference()) and id(buffer) in dependence.buffers:
            dependence.is_stale = True
