"""Memory shared with NumPy and other libraries."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from evenflow.core import dtypes
from evenflow.core.devices import CPU
from evenflow.core.dtypes import DType
from evenflow.core.meta import meta_of
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor, view_of_buffer
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Array
from evenflow.runtime.observer import DEPENDENCES, tensor_changed
from evenflow.runtime.shared.host import numpy_dtype
from evenflow.runtime.tracking import note_export

_NOT_IN_NUMPY = (dtypes.bfloat16, dtypes.complex32, *dtypes.FLOAT8)


def host_array(input: Tensor) -> Array:
    """The elements as a NumPy array, shared where the device allows."""
    return backend_of(input._meta.device).to_host(input)


def exported(input: Tensor) -> Tensor:
    """The tensor, noted as one whose memory others can reach. `compile` never puts off an op on it."""
    note_export(input._buffer)
    if DEPENDENCES:
        tensor_changed(input._buffer)  # a trace must stop packing it
    return input


def widened_array(input: Tensor) -> Array:
    """The elements in a dtype that NumPy can compute with."""
    array = host_array(input)
    if input.dtype is dtypes.complex32:
        return np.stack([array["real"], array["imag"]], -1).astype(np.float32).view(np.complex64)[..., 0]
    return array.astype(numpy_dtype(dtypes.widened(input.dtype)), copy=False)


@functools.cache  # NumPy computes a dtype's name on each access, which takes microseconds
def dtype_of(array_dtype: np.dtype[Any]) -> DType:
    if array_dtype.name not in dtypes.BY_NAME:
        raise TypeError(f"cannot convert NumPy's {array_dtype}; the dtypes here are {dtypes.listed(dtypes.ALL)}")
    return dtypes.BY_NAME[array_dtype.name]


def borrowed(name: str, array: Array) -> Tensor:
    """A tensor on the array's memory, which it keeps alive. Kernels would write to it even if it is read-only."""
    dtype = dtype_of(array.dtype)
    if not array.dtype.isnative or any(step < 0 or step % dtype.itemsize for step in array.strides):
        raise ValueError(f"{name}: the array has a foreign byte order, or negative or odd strides; pass a copy")
    meta = meta_of(dtype, array.shape, tuple([step // dtype.itemsize for step in array.strides]), CPU)
    span = np.asarray(array)
    if span.flags.c_contiguous:
        span = span.reshape(-1)
    else:
        span = as_strided(span.view(f"V{dtype.itemsize}"), (meta.last + 1,), (dtype.itemsize,))
    return view_of_buffer(backend_of(CPU).from_host(span.view(np.uint8)), meta, 0)


def shared(name: str, array: Array) -> Tensor:
    """A tensor on the array's memory that is safe to give to a user.

    A read-only array is copied, because a write to read-only pages would kill the process.
    """
    if array.flags.writeable:
        return exported(borrowed(name, array))
    warnings.warn(f"{name}: the memory is not writable, so the tensor is a copy of it", stacklevel=4)
    return borrowed(name, array).clone()


@op(FUNCTION)
def from_numpy(ndarray: Array) -> Tensor:
    """A tensor that shares the array's memory. A read-only array is copied, with a warning."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: got {type(ndarray).__name__}; it takes a NumPy array")
    return shared("from_numpy", ndarray)


@op(FUNCTION)
def frombuffer(buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A vector that shares a Python buffer's bytes from `offset` on. A read-only buffer is copied, with a warning."""
    try:
        memory = memoryview(buffer)
    except TypeError:
        raise ValueError(f"frombuffer: got {type(buffer).__name__}; it takes an object with a buffer") from None
    array = np.frombuffer(memory, numpy_dtype(dtypes.dtype_from("frombuffer", dtype)), count, offset)
    if not array.size:
        raise ValueError(f"frombuffer: got {memory.nbytes} bytes, offset {offset} and count {count}, so no elements")
    return shared("frombuffer", array).requires_grad_(requires_grad)


@op(METHOD)
def numpy(input: Tensor, *, force: bool = False) -> Array:
    """A NumPy array that shares the tensor's memory. `force` first detaches it, and copies it off a GPU."""
    if input.requires_grad and MODE.enabled and not force:
        raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy()")
    if not (force or backend_of(input.device).is_host):
        raise TypeError(f"numpy: the tensor is on {input.device}; use tensor.cpu().numpy()")
    if input.dtype in _NOT_IN_NUMPY:
        wider = dtypes.widened(input.dtype)
        raise TypeError(f"numpy: NumPy has no {input.dtype.name}; use tensor.to({wider}).numpy()")
    return host_array(exported(input))


@op(METHOD)
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(numpy(input), dtype, copy=copy)


@op(METHOD)
def __array_wrap__(input: Tensor, array: Array, context: object = None, return_scalar: bool = False) -> Tensor:
    # A NumPy function of a tensor returns a tensor, and PyTorch turns a bool result into uint8.
    return from_numpy(array.astype(np.uint8) if array.dtype == bool else array)
