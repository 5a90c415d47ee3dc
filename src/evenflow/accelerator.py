"""The GPU that a program gets when it names none: CUDA's if there is one, and else OpenCL's."""

from __future__ import annotations

import importlib
from types import ModuleType

from evenflow.core import devices
from evenflow.core.devices import GPU_TYPES, Device, DeviceLike
from evenflow.core.namespaces import serve_lazily
from evenflow.engine.streams import Stream as _Stream
from evenflow.runtime import backend_of, default_accelerator, gpus, usable


def _chosen(device: DeviceLike | None) -> Device:
    if device is not None and not isinstance(device, int):
        return usable(device)
    if (device_type := default_accelerator()) is None:
        raise RuntimeError("there is no accelerator; check accelerator.is_available() first")
    return usable(Device(device_type, device))


def device_count() -> int:
    """The number of accelerators."""
    return sum(not gpu.is_emulated for gpu in gpus(device_type)) if (device_type := default_accelerator()) else 0


def is_available() -> bool:
    """Whether there is an accelerator."""
    return default_accelerator() is not None


def current_accelerator(check_available: bool = False) -> Device | None:
    """The accelerator's device type, as a `device`, or None."""
    return Device(device_type) if (device_type := default_accelerator()) else None


def current_device_index() -> int:
    """The index of the accelerator that this thread uses."""
    return _chosen(None).index or 0


def set_device_index(device: DeviceLike, /) -> None:
    """Choose the GPU that a name without an index stands for, in this thread."""
    if (chosen := _chosen(device)).type not in GPU_TYPES:
        raise ValueError(f"set_device_index: got {str(chosen)!r}; it takes a GPU")
    devices.set_current_gpu(chosen)


def synchronize(device: DeviceLike | None = None, /) -> None:
    """Wait until the accelerator, or the device that is named, has finished its queued work."""
    backend_of(_chosen(device)).synchronize()


def current_stream(device: DeviceLike | None = None, /) -> _Stream:
    """This thread's stream on the accelerator, or on the device that is named."""
    return _Stream._current(_chosen(device))


def set_stream(stream: _Stream) -> None:
    """Choose this thread's stream on the stream's device."""
    stream._make_current()


def get_device_module(device: DeviceLike | None = None) -> ModuleType:
    """The module for a type of device, such as `cuda`. By default it is the accelerator's, or else `cpu`."""
    kind = (default_accelerator() or "cpu") if device is None else Device(device).type
    if kind == "meta":
        raise RuntimeError("get_device_module: the meta device has no module")
    return importlib.import_module("evenflow." + {"numpy": "cpu", "opencl": "accelerator"}.get(kind, kind))


serve_lazily(__name__)
