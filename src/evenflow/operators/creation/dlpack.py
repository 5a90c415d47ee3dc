"""Memory shared through DLPack. NumPy reads and writes the capsules.

NumPy lacks bfloat16, float8 and complex32, so those pass through it as unsigned integers of the same width, and the
type code inside the capsule is changed on the way.
"""

from __future__ import annotations

import ctypes
import types
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import DeviceLike
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.interop import exported, host_array, shared
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Array

_HOST = (1, 0)  # the device type and index of host memory
_GPUS = {"cuda": 2, "opencl": 4}
_UNSIGNED = 1
_TYPE_CODES = {
    dtypes.bfloat16: 4,
    dtypes.complex32: 5,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e4m3fnuz: 11,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13,
    dtypes.float8_e8m0fnu: 14,
}
_BY_CODE_AND_BITS = {(code, dtype.bits): dtype for dtype, code in _TYPE_CODES.items()}
# The name of each kind of capsule, and how many bytes of header come before its DLTensor.
_HEADER_SIZES = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorStart(ctypes.Structure):
    """The fields of a DLTensor, up to its element type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def _fields(capsule: Any) -> _TensorStart:
    if not is_capsule(capsule) or (name := _capsule_name(capsule)) not in _HEADER_SIZES:
        raise RuntimeError(f"from_dlpack: got {capsule!r}; it takes a DLPack array, or a capsule that is not yet used")
    return _TensorStart.from_address(_capsule_pointer(capsule, name) + _HEADER_SIZES[name])


def _capsule_of(producer: Any) -> Any:
    try:
        return producer.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return producer.__dlpack__()


def _array_in(capsule: Any) -> Array:
    is_versioned = _capsule_name(capsule) != b"dltensor"
    array = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: _HOST))
    if is_versioned:
        return array
    # An unversioned capsule cannot say whether its memory is writable. PyTorch assumes so, and NumPy does not.
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))


@op(FUNCTION)
def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares host memory with another library's array, which is given as itself or as a capsule.

    Read-only memory is copied, with a warning. `copy=True` demands a copy, and `copy=False` forbids one.
    """
    capsule = _capsule_of(ext_tensor) if hasattr(ext_tensor, "__dlpack__") else ext_tensor
    fields = _fields(capsule)
    if dtype := _BY_CODE_AND_BITS.get((fields.code, fields.bits)):
        fields.code = _UNSIGNED
    array = _array_in(capsule)
    if copy is False and not array.flags.writeable:
        raise BufferError("from_dlpack: the memory is read-only, so a tensor needs a copy; leave out copy=False")
    source = shared("from_dlpack", array.copy("K") if copy else array)
    result = (source.view(dtype) if dtype else source).to(device)
    if copy is False and result.device is not source.device:
        raise ValueError(f"from_dlpack: moving host memory to {result.device} takes a copy; leave out copy=False")
    return result


@op(METHOD)
def __dlpack__(input: Tensor, **options: Any) -> Any:
    if input.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad; export tensor.detach()")
    if not backend_of(input.device).is_host:
        raise BufferError(f"__dlpack__: a tensor on {input.device} cannot be exported; export tensor.cpu()")
    if input.dtype not in _TYPE_CODES:
        return host_array(exported(input)).__dlpack__(**options)
    capsule = host_array(exported(input)).view(f"u{input.dtype.itemsize}").__dlpack__(**options)
    _fields(capsule).code = _TYPE_CODES[input.dtype]
    return capsule


@op(METHOD)
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    device_type = _GPUS.get(input.device.type)
    return (device_type, input.device.index or 0) if device_type else _HOST
