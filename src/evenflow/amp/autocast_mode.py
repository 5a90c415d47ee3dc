"""Turning autocast on and off. `engine/dispatch/autocast.py` has the rules."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Self

from evenflow.core import dtypes
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType
from evenflow.engine.dispatch.autocast import AUTOCAST
from evenflow.runtime import usable


@functools.cache
def is_present(device: str) -> bool:
    """Whether this machine has the device. Programs often ask for autocast on "cuda" without checking that."""
    named = Device(device)
    try:
        usable(named.type)
    except RuntimeError:
        return False
    return True


class autocast(contextlib.ContextDecorator):
    """In this thread, run matrix products and convolutions in `dtype`, and losses in float32.

    `dtype` defaults to that of the block around it, or else to float16 for "cuda" and bfloat16 for the others.
    One setting serves every device that is present. For one that is not, the block does nothing.
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        self._applies = is_present(device_type)
        if enabled and not (self._applies and dtype in (None, *dtypes.HALVES)):
            reason = f"{dtype} is not bfloat16 or float16" if self._applies else f"{device_type} is not available"
            warnings.warn(f"autocast is off, because {reason}", stacklevel=2)
            enabled = False
        self._dtype, self._enabled = dtype, enabled
        self._default = dtypes.float16 if Device(device_type).type == "cuda" else dtypes.bfloat16

    def __enter__(self) -> Self:
        AUTOCAST.outer.append(AUTOCAST.dtype)
        if self._applies:
            inherited = next(filter(None, reversed(AUTOCAST.outer)), self._default)
            AUTOCAST.dtype = (self._dtype or inherited) if self._enabled else None
        return self

    def __exit__(self, *exception: object) -> None:
        AUTOCAST.dtype = AUTOCAST.outer.pop()


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether autocast is on for that device type, in this thread."""
    return AUTOCAST.dtype is not None and is_present(device_type)
