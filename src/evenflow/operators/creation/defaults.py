"""The dtype and the device that a new tensor gets when none is named."""

from __future__ import annotations

from evenflow.core import devices, dtypes
from evenflow.core.devices import CPU, Device, DeviceLike
from evenflow.core.dtypes import FLOATS, DType
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.registry import FUNCTION, op, require_dtype
from evenflow.operators.creation.casts import dtype_of_type
from evenflow.runtime import usable


@op(FUNCTION)
def get_default_dtype() -> DType:
    """The dtype that Python floats become."""
    return dtypes.defaults.dtype


@op(FUNCTION)
def set_default_dtype(d: DType) -> None:
    """Choose the floating dtype that Python floats become."""
    dtype = dtypes.dtype_from("set_default_dtype", d)
    require_dtype("set_default_dtype", dtype, FLOATS, TypeError)
    dtypes.defaults.dtype = dtype
    plans.forget_all()


@op(FUNCTION)
def set_default_tensor_type(t: type | str) -> None:
    """`set_default_dtype`, given a legacy type such as `DoubleTensor`."""
    set_default_dtype(dtype_of_type("set_default_tensor_type", t))


@op(FUNCTION)
def get_default_device() -> Device:
    """Where new tensors go."""
    return devices.current()


@op(FUNCTION)
def set_default_device(device: DeviceLike | None) -> None:
    """Choose where new tensors go, in every thread. `with device(...):` chooses for one block."""
    devices.set_default(CPU if device is None else usable(device))
