"""A backend for tracing. It plans kernels on a real backend, but records each launch instead of running it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

from evenflow.core.concurrency import once
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType
from evenflow.runtime.interface import FAMILIES, TUNED_KERNELS, Backend, Launch, Step


class TracingDevice(Device):
    """The device of placeholder tensors, which have no memory and stand for tensors on the `real` device."""

    __slots__ = ("real",)
    real: Device


@once
def tracing_device(real: Device) -> TracingDevice:
    device = object.__new__(TracingDevice)
    device.type, device.index, device.real = real.type, real.index, real
    return device


class PlaceholderBuffer:
    """The buffer of a placeholder tensor."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class _Trace(threading.local):
    calls: list[tuple[Launch, tuple[Any, ...]]]


TRACE = _Trace()


@dataclass
class Recorded:
    """A launch that adds a real one to the trace."""

    real: Launch

    def __call__(self, *operands: Any) -> int:
        TRACE.calls.append((self.real, operands))
        return 0


def _recorded(family: str) -> Callable[..., Any]:
    def plan(recorder: Recorder, *arguments: Any) -> Launch | None:
        launch = getattr(recorder.real, family)(*arguments)
        return None if launch is None else Recorded(launch)

    return plan


class Recorder(Backend):
    def __init__(self, real: Backend) -> None:
        self.real, self.is_host = real, real.is_host

    def expecting(self, launch: Launch, specs: Sequence[object]) -> Launch:
        return launch  # a replay checks its arguments once, for the whole chain

    def chain(self, steps: Sequence[Step], arguments: int, repeats: int = 1) -> Launch:
        real_steps = [Step(cast(Recorded, launch).real, places) for launch, places in steps]
        return Recorded(self.real.chain(real_steps, arguments, repeats))

    def allocator(self, nbytes: int) -> Callable[[], PlaceholderBuffer]:
        return functools.partial(PlaceholderBuffer, nbytes)

    def multiplies_natively(self, half: DType) -> bool:
        return self.real.multiplies_natively(half)

    def distance(self, first: PlaceholderBuffer, second: PlaceholderBuffer) -> int | None:
        return 0 if first is second else None

    def is_borrowed(self, buffer: PlaceholderBuffer) -> bool:
        return False

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a replayed function may not reach the elements of its tensors")

    from_host = to_host = address = synchronize = _refuse
    map, reduce, scan, scatter, sort, contract = (_recorded(family) for family in FAMILIES)
    fused_contract, normalize, attention, depthwise, int8_linear, packed_contract = (
        _recorded(kernel) for kernel in TUNED_KERNELS
    )
