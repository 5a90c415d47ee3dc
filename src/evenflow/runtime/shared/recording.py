"""A backend that plans as another does, and writes its launches down where that one would run them."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from evenflow.core.devices import Device
from evenflow.runtime.interface import Backend, Launch


class StandIn(Device):
    """The device of tensors that have no memory, and stand for those of the `real` one."""

    __slots__ = ("real",)
    real: Device


@functools.cache
def stand_in_for(real: Device) -> StandIn:
    device = object.__new__(StandIn)
    device.type, device.index, device.real = real.type, real.index, real
    return device


class Promise:
    """The buffer of such a tensor. `allocate` would make the real one, unless that is an argument's."""

    def __init__(self, nbytes: int, allocate: Callable[[], object] | None = None) -> None:
        self.nbytes, self.allocate = nbytes, allocate


class _Tape(threading.local):
    calls: list[tuple[Launch, tuple[Any, ...]]]


TAPE = _Tape()


def _recorded(family: str) -> Callable[..., Launch]:
    def plan(recorder: Recorder, *arguments: Any) -> Launch:
        launch = getattr(recorder.real, family)(*arguments)

        def record(*operands: Any) -> int:
            TAPE.calls.append((launch, operands))
            return 0

        return record

    return plan


class Recorder(Backend):
    def __init__(self, real: Backend) -> None:
        self.real, self.is_host = real, real.is_host

    def allocator(self, nbytes: int) -> Callable[[], Promise]:
        return functools.partial(Promise, nbytes, self.real.allocator(nbytes))

    def distance(self, first: Promise, second: Promise) -> int | None:
        return 0 if first is second else None

    def is_borrowed(self, buffer: Promise) -> bool:
        return False

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a replayed function may not reach the elements of its tensors")

    from_host = to_host = address = synchronize = _refuse
    map, reduce, scan, scatter, sort, contract = (
        _recorded(family) for family in ("map", "reduce", "scan", "scatter", "sort", "contract")
    )
