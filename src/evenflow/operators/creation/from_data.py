"""Tensors made from data: numbers, nested sequences, arrays and other tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenflow.core import dtypes, scalars
from evenflow.core.checking import CHECKING
from evenflow.core.devices import CPU, DeviceLike
from evenflow.core.dtypes import DType
from evenflow.core.meta import MAX_DIMS, packed_meta
from evenflow.core.promotion import promote_types
from evenflow.core.shapes import Shape
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor, allocate
from evenflow.operators.creation.dlpack import from_dlpack, is_capsule
from evenflow.operators.creation.factories import placement
from evenflow.operators.creation.interop import borrowed, dtype_of, frombuffer, host_array, shared
from evenflow.operators.creation.python_numbers import only_element
from evenflow.operators.creation.storage import UntypedStorage
from evenflow.runtime.interface import Array
from evenflow.runtime.shared.host import numpy_dtype

_PYTHON_NUMBERS = frozenset({bool, int, float, complex})


def _is_sequence(cls: type) -> bool:
    return hasattr(cls, "__len__") and hasattr(cls, "__getitem__") and not issubclass(cls, dict)


def _nested_shape(data: Any) -> Shape:
    """The shape that the first entry at each depth implies. A tensor in a list counts as a number."""
    shape: list[int] = []
    while _is_sequence(type(data)) and not isinstance(data, Tensor) and getattr(data, "ndim", None) != 0:
        if len(shape) == MAX_DIMS:
            raise ValueError(f"tensor: the data is nested more than {MAX_DIMS} deep, as text and cycles are")
        shape.append(len(data))
        if not shape[-1]:
            break
        data = next(iter(data))
    return tuple(shape)


def _leaves(data: Any, shape: Shape) -> Sequence[Any]:
    """The innermost items in order. The nesting is flattened one whole level at a time."""
    items = [data]
    for dim, size in enumerate(shape):
        if not all(map(_is_sequence, set(map(type, items)))):
            raise TypeError(f"tensor: the data is ragged; dimension {dim} has both sequences and other things")
        if others := set(map(len, items)) - {size}:
            raise ValueError(f"tensor: the data is ragged; dimension {dim} has lengths {size} and {others.pop()}")
        items = data if type(data) is list and not dim else list(itertools.chain.from_iterable(items))
    return items


def _number(item: Any, found: set[DType] | None) -> Any:
    """An item as a Python number. Its dtype is added to `found`, if the dtype is to be inferred."""
    if isinstance(item, Tensor):
        dtype, number = item.dtype, only_element(item)
    elif isinstance(item, (np.ndarray, np.generic)) and not item.ndim and item.dtype.kind in "biufcV":
        dtype, number = dtypes.float64 if found is None else dtype_of(item.dtype), item.item()
    elif (number := scalars.as_scalar(item)) is not None:
        dtype = scalars.natural_dtype(type(number))
    else:
        refusal = TypeError if found is None or _is_sequence(type(item)) else RuntimeError
        raise refusal(f"tensor: got {type(item).__name__} where a number should be")
    if found is not None:
        found.add(dtype)
    return number


def _integers(numbers: Sequence[Any], dtype: DType) -> Array:
    try:
        array = np.fromiter(numbers, np.uint64 if dtype is dtypes.uint64 else np.int64, len(numbers))
    except OverflowError:
        raise ValueError("tensor: an integer does not fit in 64 bits; use a floating dtype") from None
    for extreme in (array.min(), array.max()) if dtype is not dtypes.int64 else ():
        scalars.fitted("tensor", int(extreme), dtype)
    return array


def _from_python(data: object, dtype: DType | None) -> Tensor:
    """A `cpu` tensor made from nested sequences of numbers, arrays and one-element tensors."""
    if isinstance(data, (str, bytes)):
        raise TypeError(f"tensor: cannot make one from {type(data).__name__}; convert it to numbers first")
    shape = _nested_shape(data)
    # Ranges and repeated rows can describe more data than memory holds. Allocating fails before they are expanded.
    allocate(packed_meta(dtypes.int64, shape, CPU))
    if 0 in shape:
        return allocate(packed_meta(dtype or dtypes.defaults.dtype, shape, CPU))
    numbers = _leaves(data, shape)
    number_types = set(map(type, numbers))
    found = set(map(scalars.natural_dtype, number_types & _PYTHON_NUMBERS))
    if not number_types <= _PYTHON_NUMBERS:
        numbers = [_number(item, None if dtype else found) for item in numbers]
        number_types = set(map(type, numbers))
    dtype = dtype or functools.reduce(promote_types, found)
    result = allocate(packed_meta(dtype, shape, CPU))
    if complex in number_types and not (dtype.is_complex or dtype is dtypes.bool_):
        raise TypeError(f"tensor: got a complex number for {dtype.name}; pass a complex dtype, or the real part")
    if dtype is dtypes.complex32 or dtype in dtypes.FLOAT8:  # NumPy would not round to these as PyTorch does
        return _from_python(numbers, dtypes.widened(dtype)).to(dtype).view(shape).detach()
    if dtype.category is dtypes.Category.INTEGER:
        if float in number_types:
            numbers = [int(scalars.fitted("tensor", each, dtype)) if type(each) is float else each for each in numbers]
        host_array(result).reshape(-1)[:] = _integers(numbers, dtype)
    else:
        for number in numbers if CHECKING.enabled and complex not in number_types else ():
            scalars.require_fit("tensor", number, dtype)
        with np.errstate(over="ignore"):
            host_array(result).reshape(-1)[:] = np.fromiter(numbers, numpy_dtype(dtypes.widened(dtype)), len(numbers))
    return result


@op(FUNCTION)
def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested sequences, a NumPy array or a tensor."""
    dtype = None if dtype is None else dtypes.dtype_from("tensor", dtype)
    if isinstance(data, Tensor):
        result = data._alias().to(device, dtype, copy=True)
    elif isinstance(data, np.ndarray):
        result = borrowed("tensor", data).to(placement(device), dtype, copy=True)
    else:
        result = _from_python(data, dtype).to(placement(device))
    result = result.pin_memory() if pin_memory else result
    return result.requires_grad_() if requires_grad else result


@op(FUNCTION)
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where it can."""
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    if isinstance(data, np.ndarray):
        return shared("as_tensor", data).to(placement(device), dtype)
    return tensor(data, dtype=dtype, device=device)


def _has_buffer(obj: Any) -> bool:
    try:
        memoryview(obj)
    except TypeError:
        return False
    return True


@op(FUNCTION)
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`as_tensor`, for buffers and DLPack arrays too. `copy=True` demands a copy, and `copy=False` forbids one."""
    if isinstance(obj, (Tensor, np.ndarray)):
        source = as_tensor(obj)
    elif isinstance(obj, UntypedStorage):  # safetensors passes slices of a mapped file
        source = obj._bytes.data.view(dtype or dtypes.defaults.dtype)
    elif hasattr(obj, "__dlpack__") or is_capsule(obj):
        source = from_dlpack(obj, copy=False if copy is False else None)
    elif _has_buffer(obj) and not isinstance(obj, np.generic):
        source = frombuffer(obj, dtype=dtype or dtypes.defaults.dtype)
    elif copy is False:
        raise ValueError(f"asarray: the memory of {type(obj).__name__} cannot be shared; leave out copy=False")
    else:
        source = tensor(obj, dtype=dtype)
    result = source.to(device, dtype, copy=bool(copy))
    if copy is False and result is not source:
        raise ValueError(f"asarray: making {result._meta} of {source._meta} takes a copy; leave out copy=False")
    if requires_grad is False and result.requires_grad:
        return result.detach()
    return result.requires_grad_() if requires_grad else result


@op(METHOD)
def new_tensor(
    input: Tensor,
    data: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`tensor(data)` with this tensor's dtype and device."""
    return tensor(data, dtype=dtype or input.dtype, device=device or input.device, requires_grad=requires_grad)
