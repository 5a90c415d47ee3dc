"""Names for where a tensor lives."""

from __future__ import annotations

import re
import threading

GPU_TYPES = ("cuda", "opencl")
# Programs name a GPU before they know that one exists, so any of these can be named, and only using it fails.
_TYPES = ("cpu", "numpy", *GPU_TYPES, "mps", "xpu", "meta")


class OutOfMemoryError(RuntimeError):
    """A GPU has too little free memory for a new tensor."""


class Device:
    """A backend, and optionally which of its processors: `device("cpu")`, `device("cuda:1")`.

    A number alone names a CUDA device.
    """

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __new__(cls, type: str | int | Device, index: int | None = None) -> Device:
        if isinstance(type, int) and index is None:
            return Device("cuda", type)
        if not isinstance(type, (str, Device)):
            raise TypeError(f"device: got {type!r}; it takes a name such as 'cpu'")
        text = str(type) if index is None else f"{type}:{index}"
        if text not in _INTERNED:
            parsed = re.fullmatch(r"([a-z]+)(?::(0|[1-9][0-9]{0,2}))?", text)
            if not parsed or parsed[1] not in _TYPES:
                raise RuntimeError(f"device: got {text!r}; it takes one of {', '.join(_TYPES)}, and an optional :index")
            device = super().__new__(cls)
            device.type, device.index = parsed[1], int(parsed[2]) if parsed[2] else None
            _INTERNED.setdefault(text, device)
        return _INTERNED[text]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return Device, (str(self),)

    def __enter__(self) -> Device:
        """Make this the device of new tensors, in this thread."""
        _STATE.entered += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _STATE.entered = _STATE.entered[:-1]


_INTERNED: dict[str, Device] = {}
DeviceLike = Device | str | int
CPU, META = Device("cpu"), Device("meta")


class _DeviceState(threading.local):
    default = CPU  # set on the class, so that it holds in every thread
    entered: tuple[Device, ...] = ()
    gpu: Device | None = None


_STATE = _DeviceState()


def current() -> Device:
    """The device that a new tensor gets when the caller names none."""
    entered = _STATE.entered
    return entered[-1] if entered else _DeviceState.default


def current_gpu(device_type: str) -> Device:
    """The device that a name such as "cuda" stands for, in this thread."""
    return _STATE.gpu if _STATE.gpu and _STATE.gpu.type == device_type else Device(device_type, 0)


def set_current_gpu(device: Device) -> None:
    _STATE.gpu = device


def set_default(device: Device) -> None:
    _DeviceState.default = device
