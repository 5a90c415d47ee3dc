"""Conversions that are named after a dtype: `x.float()`, `x.type("torch.LongTensor")`."""

from __future__ import annotations

from typing import Any

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.strides import MemoryFormat
from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.copying import to

# With "Tensor" appended, these are the names of the legacy types.
LEGACY_NAMES = {
    dtypes.bool_: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex32: "ComplexHalf",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
    **{dtype: f"UInt{dtype.bits}" for dtype in dtypes.WIDE_UNSIGNED},
    **{dtype: dtype.name.capitalize() for dtype in dtypes.FLOAT8},
}
_TYPE_NAMES = {dtype: f"torch.{name}Tensor" for dtype, name in LEGACY_NAMES.items()}
_ON_CUDA = "torch.cuda."
_BY_TYPE_NAME = {name: dtype for dtype, name in _TYPE_NAMES.items()}


def _declare_cast(dtype: DType) -> None:
    def cast(input: Tensor, *, memory_format: MemoryFormat = MemoryFormat.preserve_format) -> Tensor:
        if input._meta.dtype is dtype and memory_format is MemoryFormat.preserve_format:
            return input
        return to(input, dtype=dtype, memory_format=memory_format)

    cast.__name__, cast.__doc__ = LEGACY_NAMES[dtype].lower().replace("complex", "c"), f"The tensor as {dtype.name}."
    op(METHOD)(cast)


for _dtype in dtypes.STANDARD + dtypes.COMPLEX:
    _declare_cast(_dtype)


def dtype_of_type(name: str, spec: object) -> DType:
    """The dtype of a legacy type, which is given as the class or as its name."""
    dtype = _BY_TYPE_NAME.get(spec) if isinstance(spec, str) else getattr(spec, "dtype", spec)
    if spec is Tensor or spec == "torch.Tensor":
        return dtypes.defaults.dtype
    if not isinstance(dtype, DType):
        refusal = ValueError if isinstance(spec, str) else TypeError
        raise refusal(f"{name}: got {spec!r}; it takes a dtype, or a type such as 'torch.FloatTensor'")
    return dtype


@op(METHOD, name="type")
def type_(input: Tensor, dtype: object = None, non_blocking: bool = False) -> Any:
    """The name of the tensor's legacy type or, given a dtype or such a type, the tensor converted to it."""
    if dtype is None:
        return _TYPE_NAMES[input.dtype].replace("torch.", _ON_CUDA if input.is_cuda else "torch.")
    # A legacy type, unlike a dtype, also says whether the tensor is on CUDA.
    if isinstance(dtype, str) and dtype.startswith(_ON_CUDA):
        wanted = dtype_of_type("type", dtype.replace(_ON_CUDA, "torch."))
        return to(input, input.device if input.is_cuda else "cuda", wanted)
    leaves_cuda = input.is_cuda and not isinstance(dtype, DType)
    return to(input, "cpu" if leaves_cuda else None, dtype_of_type("type", dtype))


@op(METHOD)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of `other`."""
    return to(input, other)
