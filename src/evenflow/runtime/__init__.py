"""The backends, each imported when its device is first used."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from typing import TYPE_CHECKING

from evenflow.core.concurrency import once
from evenflow.core.devices import GPU_TYPES, Device, DeviceLike, current_gpu
from evenflow.runtime.interface import Backend
from evenflow.runtime.shared.recording import Recorder, TracingDevice

if TYPE_CHECKING:
    from evenflow.runtime.gpu.driver import Driver, Gpu

NAMES = ("cpu", "numpy", *GPU_TYPES)

_DRIVERS: list[Driver] = []  # those in use


@functools.cache
def gpus(device_type: str) -> list[Gpu]:
    """The devices of "opencl" or "cuda". Where there is none, a RuntimeError says what is missing."""
    try:
        found: list[Gpu] = importlib.import_module(f"{__name__}.gpu.{device_type}").gpus()
    except RuntimeError as error:
        raise RuntimeError(f"device {device_type!r} is not available: {error}") from None
    return found


@functools.cache
def gpu_count(device_type: str) -> int:
    try:
        return len(gpus(device_type))
    except RuntimeError:
        return 0


@functools.cache
def default_accelerator() -> str | None:
    """The type of GPU that a program gets when it names none."""
    # An OpenCL driver for the host's processor is slower than `cpu`, so it has to be asked for by name.
    return next((name for name in GPU_TYPES if gpu_count(name) and not gpus(name)[0].is_emulated), None)


@once
def backend_of(device: Device) -> Backend:
    """The backend of a device that is `usable`."""
    if isinstance(device, TracingDevice):
        return Recorder(backend_of(device.real))
    if device.type not in (*NAMES, "meta"):
        raise RuntimeError(f"device {str(device)!r} is not available; the backends are {', '.join(NAMES)}")
    count = len(gpus(device.type)) if device.type in GPU_TYPES else 1
    if (device.index or 0) >= count:
        raise RuntimeError(f"device {str(device)!r} is not available; the last is '{device.type}:{count - 1}'")
    if device.type in GPU_TYPES:
        from evenflow.runtime.gpu.backend import GpuBackend

        _DRIVERS.append(driver := importlib.import_module(f"{__name__}.gpu.{device.type}").DeviceDriver(device.index))
        return GpuBackend(driver)
    backend: Backend = importlib.import_module(f"{__name__}.{device.type}").BACKEND
    return backend


_USABLE: dict[DeviceLike, Device] = {}


def usable(device: DeviceLike) -> Device:
    """The device as a tensor reports it: with an index if it is a GPU, and else without. An absent one is refused."""
    if found := _USABLE.get(device):
        return found
    named = Device(device)
    if named.type in GPU_TYPES and named.index is None:
        return usable(current_gpu(named.type))
    backend_of(named)
    return _USABLE.setdefault(device, named if named.type in GPU_TYPES else Device(named.type))


def pinning_driver() -> Driver | None:
    """The driver to pin memory for: that of the first GPU in use, or else CUDA's. A forked worker may have none."""
    if not _DRIVERS and gpu_count("cuda"):
        with contextlib.suppress(RuntimeError):
            usable("cuda")
    return next((driver for driver in _DRIVERS if driver.first_process == os.getpid()), None)
