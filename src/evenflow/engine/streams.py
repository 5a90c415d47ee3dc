"""Streams and events. All the streams of a device are its one queue, which runs ops in the order of their calls.

So whatever a stream is told to wait for has run before its next op anyway. Work on two streams does not overlap.
"""

from __future__ import annotations

import itertools
import threading
from typing import Any, Self

from evenflow.core.devices import CPU, Device, DeviceLike
from evenflow.runtime import backend_of, default_accelerator, usable
from evenflow.runtime.observer import settle_all

_NUMBERS = itertools.count(1)


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: dict[Device, Stream] = {}
        self.outer: list[Stream] = []  # those that the open `with` blocks replaced


_CURRENT = _Current()


def _device_of(device: DeviceLike | None) -> Device:
    return usable(default_accelerator() or CPU) if device is None else usable(device)


class Stream:
    """A sequence of ops on a device, by default the accelerator. `with stream:` makes it the current one."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        self.device, self.priority, self.stream_id = _device_of(device), priority, next(_NUMBERS)

    @classmethod
    def _numbered(cls, device: Device, stream_id: int) -> Self:
        stream = object.__new__(cls)
        stream.device, stream.priority, stream.stream_id = device, 0, stream_id
        return stream

    @classmethod
    def _current(cls, device: Device) -> Self:
        stream = _CURRENT.streams.get(device)
        return stream if isinstance(stream, cls) else cls._numbered(device, stream.stream_id if stream else 0)

    def _make_current(self) -> None:
        _CURRENT.streams[self.device] = self

    @property
    def device_index(self) -> int:
        """The index of its device, or -1."""
        return -1 if self.device.index is None else self.device.index

    def query(self) -> bool:
        """Whether all its work has run."""
        if (driver := getattr(backend_of(self.device), "driver", None)) is None:
            return True
        settle_all()
        driver.require_own_process()
        return bool(driver.is_idle())

    def synchronize(self) -> None:
        """Wait until all its work has run."""
        settle_all()
        backend_of(self.device).synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        """Record the event, or a new one, and return it."""
        event = event or Event(self.device)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Have later ops run after the event."""
        if event.device != self.device:
            event.synchronize()

    def wait_stream(self, stream: Stream) -> None:
        """Have later ops run after those that the other stream has now."""
        if stream.device != self.device:
            stream.synchronize()

    def __enter__(self) -> Self:
        _CURRENT.outer.append(self._current(self.device))
        self._make_current()
        return self

    def __exit__(self, *exception: object) -> None:
        _CURRENT.outer.pop()._make_current()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __repr__(self) -> str:
        return f"<Stream device={self.device} stream_id={self.stream_id}>"


class Event:
    """A point in a GPU's work, which can be waited for and timed."""

    def __init__(
        self,
        device: DeviceLike | None = None,
        *,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> None:
        if interprocess:
            raise NotImplementedError("Event: got interprocess=True; an event cannot be sent to another process")
        self.device, self._is_timed = _device_of(device), enable_timing
        self._marker: Any = None

    def record(self, stream: Stream | None = None) -> None:
        """Put the event behind the work that the stream has now."""
        device = stream.device if stream else self._own_device()
        if (driver := getattr(backend_of(device), "driver", None)) is None:
            raise RuntimeError(f"Event.record: got the device {device}; events need a GPU")
        settle_all()
        driver.require_own_process()
        self.device, self._marker = device, driver.mark()

    def _own_device(self) -> Device:
        return self.device

    def wait(self, stream: Stream | None = None) -> None:
        """Have the stream's later ops run after the event."""
        (stream or Stream._current(self._own_device())).wait_event(self)

    def query(self) -> bool:
        """Whether the work before the event has run."""
        return self._marker is None or bool(self._marker.is_reached())

    def synchronize(self) -> None:
        """Wait until the work before the event has run."""
        if self._marker is not None:
            self._marker.wait()

    def elapsed_time(self, end_event: Event) -> float:
        """The device's milliseconds from this event to the other. Both must have been reached."""
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("elapsed_time: both events must be made with enable_timing=True")
        if self._marker is None or end_event._marker is None or self.device != end_event.device:
            raise ValueError("elapsed_time: both events must have been recorded, on one device")
        if not (self.query() and end_event.query()):
            raise RuntimeError("elapsed_time: the device has not reached both events; call synchronize() first")
        return float(self._marker.milliseconds_until(end_event._marker))


Stream.__module__ = Event.__module__ = "evenflow"
