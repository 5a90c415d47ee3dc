"""Bringing a module's arguments to its device."""

from __future__ import annotations

from typing import Any

from evenflow.core.containers import with_items
from evenflow.core.devices import Device
from evenflow.engine.tensor import Tensor


def moved(value: Any, device: Device) -> Any:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return with_items(value, [moved(item, device) for item in items])
    return value.to(device) if isinstance(value, Tensor) else value
