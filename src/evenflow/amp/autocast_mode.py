"""Turning autocast on and off. `engine/dispatch/autocast.py` has the rules."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

from evenflow.core import dtypes
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType
from evenflow.core.pytree import tree_map
from evenflow.core.settings import require_type
from evenflow.engine.dispatch.autocast import AUTOCAST, cast
from evenflow.runtime import usable

Function = Callable[..., Any]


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

    `dtype` defaults to that of the device's block around it, or else to float16 for "cuda" and bfloat16 for the others.
    One setting serves every device that is present. For one that is not, the block does nothing.
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        require_type("autocast", device_type, str, ValueError)
        self.device, self._applies = _type_of(device_type), is_present(device_type)
        if enabled and not (self._applies and dtype in (None, *dtypes.HALVES)):
            reason = f"{dtype} is not bfloat16 or float16" if self._applies else f"{device_type} is not available"
            warnings.warn(f"autocast is off, because {reason}", stacklevel=2)
            enabled = False
        self._dtype, self._enabled, self._cache_enabled = dtype, enabled, cache_enabled

    def __enter__(self) -> Self:
        AUTOCAST.outer.append((AUTOCAST.dtype, dict(AUTOCAST.chosen), AUTOCAST.cache_enabled))
        AUTOCAST.nesting += 1
        if self._dtype:
            AUTOCAST.chosen[self.device] = self._dtype
        if self._cache_enabled is not None:
            AUTOCAST.cache_enabled = self._cache_enabled
        set_autocast_enabled(self.device, bool(self._enabled))
        return self

    def __exit__(self, *exception: object) -> None:
        AUTOCAST.dtype, AUTOCAST.chosen, AUTOCAST.cache_enabled = AUTOCAST.outer.pop()
        AUTOCAST.nesting -= 1


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast can be asked for on that type of device, which need not be present."""
    return Device(device_type).type != "meta"


def _type_of(device_type: str) -> str:
    if not is_autocast_available(device_type):
        raise RuntimeError(f"autocast: there is none for {device_type!r}, whose tensors hold no values")
    return Device(device_type).type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether autocast is on for that device type, in this thread."""
    kind = _type_of(device_type)
    return AUTOCAST.dtype is not None and is_present(kind)


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turn autocast on or off in this thread, with no block. A flag alone is for "cuda"."""
    kind, flag = ("cuda", device_type) if enabled is None else (_type_of(str(device_type)), enabled)
    require_type("set_autocast_enabled", flag, bool)
    if is_present(kind):
        AUTOCAST.dtype = get_autocast_dtype(kind) if flag else None


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype that autocast uses for that device type in this thread, or would use if it were on."""
    kind = _type_of(device_type)
    return AUTOCAST.chosen.get(kind, dtypes.float16 if kind in ("cuda", "mps", "xpu") else dtypes.bfloat16)


def set_autocast_dtype(device_type: str, dtype: DType) -> None:
    """Choose what `get_autocast_dtype` returns."""
    require_type("set_autocast_dtype", dtype, DType)
    AUTOCAST.chosen[_type_of(device_type)] = dtype
    set_autocast_enabled(device_type, is_autocast_enabled(device_type))


# The older spellings, which name the device.
is_autocast_cpu_enabled = functools.partial(is_autocast_enabled, "cpu")
set_autocast_cpu_enabled = functools.partial(set_autocast_enabled, "cpu")
get_autocast_cpu_dtype, get_autocast_gpu_dtype = (functools.partial(get_autocast_dtype, on) for on in ("cpu", "cuda"))
set_autocast_cpu_dtype, set_autocast_gpu_dtype = (functools.partial(set_autocast_dtype, on) for on in ("cpu", "cuda"))


def is_autocast_cache_enabled() -> bool:
    """The flag that was last set. It changes nothing, since a weight is cast anew for each op."""
    return AUTOCAST.cache_enabled


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Choose what `is_autocast_cache_enabled` returns."""
    require_type("set_autocast_cache_enabled", enabled, bool)
    AUTOCAST.cache_enabled = enabled


def clear_autocast_cache() -> None:
    """Do nothing: no cast is kept."""


def autocast_increment_nesting() -> int:
    """Count one more open block in this thread, and return the count."""
    AUTOCAST.nesting += 1
    return AUTOCAST.nesting


def autocast_decrement_nesting() -> int:
    """Count one open block fewer in this thread, and return the count."""
    AUTOCAST.nesting -= 1
    return AUTOCAST.nesting


def custom_fwd(fwd: Function | None = None, *, device_type: str, cast_inputs: DType | None = None) -> Function:
    """Decorate the `forward` of an `autograd.Function`, so that `custom_bwd` can run in the same autocast state.

    With `cast_inputs`, a call under autocast gets its floating tensors in that dtype, and runs with autocast off.
    """
    require_type("custom_fwd", device_type, str, ValueError)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast_leaf(leaf: object) -> object:
        return cast(leaf, cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = is_autocast_enabled(device_type)
        ctx._dtype, ctx._fwd_used_autocast = get_autocast_dtype(device_type), is_on and cast_inputs is None
        if not is_on or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        with autocast(device_type, enabled=False):
            return fwd(ctx, *tree_map(cast_leaf, args), **tree_map(cast_leaf, kwargs))

    return forward


def custom_bwd(bwd: Function | None = None, *, device_type: str) -> Function:
    """Decorate the `backward` of an `autograd.Function` whose `forward` has `custom_fwd`."""
    require_type("custom_bwd", device_type, str, ValueError)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with autocast(device_type, ctx._dtype, ctx._fwd_used_autocast):
            return bwd(ctx, *args, **kwargs)

    return backward
