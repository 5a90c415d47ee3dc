"""The questions of `cuda`, asked of the CPU, for programs that are written for any device."""

from evenflow.core.devices import DeviceLike as _DeviceLike
from evenflow.core.namespaces import serve_lazily as _serve_lazily


def is_available() -> bool:
    """Always True."""
    return True


is_initialized = is_available


def device_count() -> int:
    """1, whatever the number of cores."""
    return 1


def current_device() -> str:
    """The name "cpu"."""
    return "cpu"


def set_device(device: _DeviceLike) -> None:
    """Do nothing, as there is one device."""


def synchronize(device: _DeviceLike | None = None) -> None:
    """Do nothing, as an op on the CPU has run when it returns."""


_serve_lazily(__name__)
