"""Python and NumPy scalars as operands."""

from __future__ import annotations

import functools
import math

import numpy as np

from evenflow.core import dtypes
from evenflow.core.checking import CHECKING, CheckError, remedy
from evenflow.core.dtypes import DType

Number = bool | int | float
Scalar = Number | complex

# The dtype in which each Python scalar type is passed to a kernel.
CARRIERS: dict[type, DType] = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


def as_number(value: object) -> Number | None:
    """`value` as a plain bool, int or float, or None if it is not a real scalar."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, (int, np.integer)):
        return int(value)
    if isinstance(value, (float, np.floating)):
        return float(value)
    return None


def as_scalar(value: object) -> Scalar | None:
    """`as_number`, for a complex scalar too."""
    return complex(value) if isinstance(value, (complex, np.complexfloating)) else as_number(value)


def natural_dtype(scalar_type: type) -> DType:
    """The dtype of a tensor made from a Python scalar of this type."""
    if scalar_type is complex:
        return dtypes.defaults.dtype.to_complex()
    return dtypes.defaults.dtype if scalar_type is float else CARRIERS[scalar_type]


def wrapped(value: int, dtype: DType) -> int:
    """`value` modulo the range of an integer dtype."""
    low = dtypes.iinfo(dtype).min
    return (value - low) % (1 << dtype.bits) + low


def carried(op: str, value: Number, dtype: DType) -> Number:
    """`value` in a form that a kernel can take and will convert to `dtype` as PyTorch does."""
    if isinstance(value, float) or -(2**63) <= value < 2**63:
        return value
    if not 0 <= value < 2**64:
        raise OverflowError(f"{op}: the integer {value} needs more than 64 bits; pass it as a float")
    return float(value) if dtype in dtypes.DIFFERENTIABLE else wrapped(value, dtypes.int64)


@functools.cache
def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest finite number that converts to `dtype` without wrapping or overflowing."""
    if dtype is dtypes.bool_ or dtype in dtypes.FLOAT8:  # PyTorch lets any number convert to these
        return -math.inf, math.inf
    info = dtypes.finfo(dtype) if dtype in dtypes.DIFFERENTIABLE else dtypes.iinfo(dtype)
    return info.min, info.max


def fits(value: Number, dtype: DType) -> bool:
    low, high = limits(dtype)
    return low <= value <= high or not (dtype.category is dtypes.Category.INTEGER or math.isfinite(value))


def require_fit(op: str, value: Number, dtype: DType) -> None:
    """Raise `CheckError` if a scalar does not fit `dtype`. Checked mode calls this."""
    if not fits(value, dtype):
        raise CheckError(f"{op}: the scalar {value} does not fit {dtype.name}; {remedy(dtype, value, value)}")


def fitted(op: str, value: Number, dtype: DType) -> Number:
    """`value` as `carried` returns it, or an error if it overflows `dtype`.

    This is for the arguments that PyTorch refuses to wrap, such as fill values and bounds.
    """
    result = carried(op, value, dtype)
    if fits(value, dtype):
        return result
    # A negative int may wrap once into an unsigned dtype: -1 is 255.
    if dtype.is_signed or isinstance(value, float) or not fits(-value, dtype):
        raise RuntimeError(f"{op}: {value} cannot be converted to {dtype.name} without overflow; use a wider dtype")
    if CHECKING.enabled:
        require_fit(op, value, dtype)
    return result


def fitted_scalar(op: str, value: Scalar, dtype: DType) -> Scalar:
    """`fitted`, for a complex number too. It fits a real dtype other than bool only if its imaginary part is 0."""
    if not isinstance(value, complex):
        return fitted(op, value, dtype)
    if dtype is dtypes.bool_:
        return bool(value)
    if dtype.is_complex:
        return complex(fitted(op, value.real, dtype), fitted(op, value.imag, dtype))
    if value.imag:
        raise RuntimeError(f"{op}: {value} cannot be converted to {dtype.name} without overflow; use a complex dtype")
    return fitted(op, value.real, dtype)
