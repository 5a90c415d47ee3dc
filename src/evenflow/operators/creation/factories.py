"""Factories of tensors that are filled with a constant or left uninitialised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict, Unpack

from evenflow.core import devices, dtypes, scalars
from evenflow.core.devices import Device, DeviceLike
from evenflow.core.dtypes import DType
from evenflow.core.meta import meta_like, meta_of, packed_meta
from evenflow.core.scalars import Scalar
from evenflow.core.shapes import unpacked
from evenflow.core.strides import Layout, MemoryFormat
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor, allocate
from evenflow.operators.arguments import listed_or_named, scalar_from
from evenflow.operators.creation.copying import fill_
from evenflow.runtime import usable

Sizes = int | Sequence[int]


class Options(TypedDict, total=False):
    """The keywords that every factory takes."""

    dtype: DType | None
    device: DeviceLike | None
    requires_grad: bool
    layout: Layout | None
    pin_memory: bool
    memory_format: MemoryFormat


def placement(device: DeviceLike | None) -> Device:
    """The device of a new tensor: the given one, or else the default."""
    return usable(devices.current() if device is None else device)


def resolved(
    name: str, options: Options, dtype: DType | None = None, device: Device | None = None
) -> tuple[DType, Device]:
    """The dtype and device that the options ask for, or else the given ones, or else the defaults."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{name}: got an unexpected keyword argument {unknown.pop()!r}")
    chosen = dtypes.dtype_from(name, options.get("dtype") or dtype or dtypes.defaults.dtype)
    place = options.get("device")
    if options.get("layout") not in (None, Layout.strided):
        raise TypeError(f"{name}: got layout {options['layout']!r}; it takes {Layout.strided}")
    return chosen, placement(device if place is None else place)


def unfilled(
    name: str, size: Sequence[Sizes], options: Options, dtype: DType | None = None, device: Device | None = None
) -> Tensor:
    """An uninitialised tensor, which a factory fills and then passes to `finished`."""
    dtype, device = resolved(name, options, dtype, device)
    return allocate(
        packed_meta(dtype, unpacked(size), device, options.get("memory_format") or MemoryFormat.contiguous_format)
    )


def unfilled_like(name: str, input: Tensor, options: Options) -> Tensor:
    dtype, device = resolved(name, options, input.dtype, input.device)
    return allocate(meta_like(input._meta, dtype, device, options.get("memory_format") or MemoryFormat.preserve_format))


def finished(tensor: Tensor, options: Options, fill: Scalar | None = None) -> Tensor:
    if fill is not None:
        fill_(tensor.data, fill)
    if options.get("pin_memory"):
        tensor = tensor.pin_memory()
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


@op(FUNCTION)
def empty(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """An uninitialised tensor: its elements are whatever the memory held."""
    shape = listed_or_named("empty", sizes, "size", size)
    return finished(unfilled("empty", shape, options), options)


@op(FUNCTION)
def zeros(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    shape = listed_or_named("zeros", sizes, "size", size)
    return finished(unfilled("zeros", shape, options), options, 0)


@op(FUNCTION)
def ones(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    shape = listed_or_named("ones", sizes, "size", size)
    return finished(unfilled("ones", shape, options), options, 1)


@op(FUNCTION)
def full(size: Sequence[int], fill_value: Scalar, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with one value. By default, the value's type decides the dtype."""
    number = scalar_from("full", fill_value)
    return finished(unfilled("full", [size], options, scalars.natural_dtype(type(number))), options, number)


@op(FUNCTION)
def scalar_tensor(s: Scalar, **options: Unpack[Options]) -> Tensor:
    """A 0-dim tensor of one value, in the default floating dtype unless another is named."""
    return finished(unfilled("scalar_tensor", [()], options), options, scalar_from("scalar_tensor", s))


@op(FUNCTION)
def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`empty`, with the shape, layout, dtype and device of `input`."""
    return finished(unfilled_like("empty_like", input, options), options)


@op(FUNCTION)
def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`zeros`, with the shape, layout, dtype and device of `input`."""
    return finished(unfilled_like("zeros_like", input, options), options, 0)


@op(FUNCTION)
def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`ones`, with the shape, layout, dtype and device of `input`."""
    return finished(unfilled_like("ones_like", input, options), options, 1)


@op(FUNCTION)
def full_like(input: Tensor, fill_value: Scalar, **options: Unpack[Options]) -> Tensor:
    """`full`, with the shape, layout, dtype and device of `input`."""
    return finished(unfilled_like("full_like", input, options), options, scalar_from("full_like", fill_value))


@op(METHOD)
def new_empty(input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """`empty`, with this tensor's dtype and device."""
    shape = listed_or_named("new_empty", sizes, "size", size)
    return finished(unfilled("new_empty", shape, options, input.dtype, input.device), options)


@op(METHOD)
def new_zeros(input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """`zeros`, with this tensor's dtype and device."""
    shape = listed_or_named("new_zeros", sizes, "size", size)
    return finished(unfilled("new_zeros", shape, options, input.dtype, input.device), options, 0)


@op(METHOD)
def new_ones(input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """`ones`, with this tensor's dtype and device."""
    shape = listed_or_named("new_ones", sizes, "size", size)
    return finished(unfilled("new_ones", shape, options, input.dtype, input.device), options, 1)


@op(METHOD)
def new_full(input: Tensor, size: Sequence[int], fill_value: Scalar, **options: Unpack[Options]) -> Tensor:
    """`full`, with this tensor's dtype and device."""
    result = unfilled("new_full", [size], options, input.dtype, input.device)
    return finished(result, options, scalar_from("new_full", fill_value))


@op(FUNCTION)
def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """`empty`, with the given strides."""
    dtype, device = resolved("empty_strided", options)
    if len(size) != len(stride) or min(stride, default=0) < 0:
        raise RuntimeError(
            f"empty_strided: got strides {list(stride)}; each size of {list(size)} takes one that is >= 0"
        )
    return finished(allocate(meta_of(dtype, unpacked([size]), unpacked([stride]), device)), options)


@op(METHOD)
def new_empty_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """`empty_strided`, with this tensor's dtype and device."""
    options["dtype"], options["device"] = resolved("new_empty_strided", options, input.dtype, input.device)
    return empty_strided(size, stride, **options)
