"""CUDA's streams and events. The streams of a device share one queue, so their work does not overlap."""

from __future__ import annotations

import contextlib

from evenflow.core import devices
from evenflow.core.devices import Device, DeviceLike
from evenflow.engine import streams
from evenflow.runtime import usable


def _cuda_device(device: DeviceLike | None) -> Device:
    named = Device("cuda" if device is None else device)
    if named.type != "cuda":
        raise ValueError(f"got device {str(named)!r}; it takes a CUDA device")
    return usable(named)


class Stream(streams.Stream):
    """A sequence of ops on a CUDA device."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        super().__init__(_cuda_device(device), priority)


class Event(streams.Event):
    """A point in the work of the CUDA device that is current when it is recorded."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        super().__init__("cuda", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)

    def _own_device(self) -> Device:
        return usable("cuda")


class StreamContext:
    """Makes a stream and its device the current ones for a block. None changes nothing."""

    def __init__(self, stream: streams.Stream | None) -> None:
        self.stream, self._exits = stream, contextlib.ExitStack()

    def __enter__(self) -> None:
        if self.stream is not None:
            self._exits.callback(devices.set_current_gpu, usable("cuda"))
            devices.set_current_gpu(self.stream.device)
            self._exits.enter_context(self.stream)

    def __exit__(self, *exception: object) -> None:
        self._exits.close()
