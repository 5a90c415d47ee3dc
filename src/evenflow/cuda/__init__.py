"""CUDA devices and their memory. Without CUDA, queries such as `is_available` answer, and commands raise."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

from evenflow.core import devices
from evenflow.core.devices import Device, DeviceLike, OutOfMemoryError as OutOfMemoryError
from evenflow.core.namespaces import serve_lazily
from evenflow.cuda.random import (
    get_rng_state as get_rng_state,
    get_rng_state_all as get_rng_state_all,
    manual_seed as manual_seed,
    manual_seed_all as manual_seed_all,
    set_rng_state as set_rng_state,
    set_rng_state_all as set_rng_state_all,
)
from evenflow.cuda.streams import Event as Event, Stream as Stream, StreamContext as StreamContext
from evenflow.runtime import backend_of, gpu_count, usable

if TYPE_CHECKING:
    from evenflow.runtime.gpu.backend import GpuBackend
    from evenflow.runtime.gpu.cuda import DeviceDriver


class _DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def _chosen(device: DeviceLike | None) -> Device:
    named = Device("cuda" if device is None else device)
    if named.type != "cuda":
        raise ValueError(f"got device {str(named)!r}; it takes a CUDA device")
    try:
        usable("cuda:0")
    except RuntimeError as error:
        raise AssertionError(str(error)) from None  # the class that PyTorch's CPU build raises
    return usable(named)


def _driver(device: DeviceLike | None) -> DeviceDriver:
    return cast("DeviceDriver", cast("GpuBackend", backend_of(_chosen(device))).driver)


def device_count() -> int:
    """The number of CUDA devices."""
    return gpu_count("cuda")


def is_available() -> bool:
    """Whether CuPy is installed and finds a GPU. `evenflow info` says why not."""
    return device_count() > 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether a CUDA device supports bfloat16. Every one does by emulation, and from sm_80 on in its products."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def current_device() -> int:
    """The index that "cuda" stands for, in this thread."""
    return _chosen(None).index or 0


def set_device(device: DeviceLike) -> None:
    """Choose the device that "cuda" stands for, in this thread."""
    devices.set_current_gpu(_chosen(device))


@contextlib.contextmanager
def device(device: DeviceLike | None) -> Iterator[None]:
    """A context manager for `set_device`. None and negative indices change nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
        return
    previous = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait until the device has finished its queued work."""
    backend_of(_chosen(device)).synchronize()


def current_stream(device: DeviceLike | None = None) -> Stream:
    """This thread's stream on the device."""
    return Stream._current(_chosen(device))


def default_stream(device: DeviceLike | None = None) -> Stream:
    """The stream that each thread starts with."""
    return Stream._numbered(_chosen(device), 0)


def set_stream(stream: Stream | None) -> None:
    """Choose this thread's stream on the stream's device. None changes nothing."""
    if stream is not None:
        stream._make_current()


def stream(stream: Stream | None) -> StreamContext:
    """A context manager that makes a stream and its device the current ones."""
    return StreamContext(stream)


def get_device_properties(device: DeviceLike | None = None) -> _DeviceProperties:
    """The device's `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    driver = _driver(device)
    major, minor, processors = (driver.properties[key] for key in ("major", "minor", "multiProcessorCount"))
    return _DeviceProperties(driver.gpu.name, major, minor, driver.gpu.total_memory, processors)


def get_device_name(device: DeviceLike | None = None) -> str:
    """The device's name."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """The major and minor number of the device's compute capability."""
    return get_device_properties(device)[1:3]


def is_initialized() -> bool:
    """Whether this process has loaded CUDA's runtime and found a device."""
    return "evenflow.runtime.gpu.cuda" in sys.modules and is_available()


def is_current_stream_capturing() -> bool:
    """False: there are no CUDA graphs."""
    return False


def empty_cache() -> None:
    """Give the current device's idle memory back to the driver."""
    if is_available():
        _driver(None).release_idle()


def memory_allocated(device: DeviceLike | None = None) -> int:
    """The bytes in use on the device."""
    return _driver(device).usage()[0] if is_available() else 0


def memory_reserved(device: DeviceLike | None = None) -> int:
    """The bytes that the pool holds on the device, in use or idle."""
    return _driver(device).usage()[1] if is_available() else 0


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """The peak of `memory_allocated`."""
    return _driver(device).peak_used if is_available() else 0


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """The peak of `memory_reserved`."""
    return _driver(device).peak_held if is_available() else 0


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """Reset both peaks to the current usage."""
    driver = _driver(device)
    driver.peak_used, driver.peak_held = driver.usage()


serve_lazily(__name__)
