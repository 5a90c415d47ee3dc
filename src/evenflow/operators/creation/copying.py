"""Copies, casts and moves between devices."""

from __future__ import annotations

import warnings
from typing import Any

from evenflow.core import scalars
from evenflow.core.checking import CHECKING
from evenflow.core.devices import META, Device, DeviceLike
from evenflow.core.dtypes import DIFFERENTIABLE, DType, bool_, dtype_from
from evenflow.core.meta import Meta, meta_like, packed_meta
from evenflow.core.scalars import Scalar
from evenflow.core.shapes import broadcast
from evenflow.core.strides import MemoryFormat
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable, flat, mutating
from evenflow.engine.dispatch.checks import require_castable_values
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, op
from evenflow.engine.overlap import pointwise_source, require_distinct_elements
from evenflow.engine.tensor import Tensor, allocate, restrided, tensor_from_host
from evenflow.operators.arguments import scalar_from
from evenflow.operators.creation.pinned_memory import can_upload_in_place, uploaded_in_place
from evenflow.runtime import backend_of, usable

# Looking a member up on its enum takes as long as a small call.
_CONTIGUOUS, _PRESERVE = MemoryFormat.contiguous_format, MemoryFormat.preserve_format


def _copy_across_devices(input: Tensor, meta: Meta) -> Tensor:
    """A copy on another device. The source device converts it and lays it out, and the host passes on its bytes."""
    staged, source, target = input, backend_of(input.device), backend_of(meta.device)
    if meta.device is META or not (meta.numel or input.device is META):
        return allocate(meta)
    # Between two host devices the transfer shares memory, so this is the only copy.
    if input.dtype is not meta.dtype or input._meta.strides != meta.strides or (source.is_host and target.is_host):
        staged = _copied(input, meta_like(meta, device=input.device))
    return tensor_from_host(source.to_host(restrided(staged, [meta.numel], [1])), meta)


def _copied(input: Tensor, meta: Meta) -> Tensor:
    if input._meta.device is not meta.device:
        return _copy_across_devices(input, meta)
    return kernels.copied(input, meta)


def _warn_if_discarding(op: str, target: DType) -> None:
    if not target.is_complex and target is not bool_:
        warnings.warn(f"{op}: converting complex values to {target.name} discards the imaginary part", stacklevel=3)


@differentiable(input=lambda grad: grad)
def _clone(input: Tensor, meta: Meta) -> Tensor:
    return _copied(input, meta)


@differentiable(input=lambda grad: grad)
def _to_copy(input: Tensor, meta: Meta) -> Tensor:
    return _copied(input, meta)


@differentiable(input=lambda grad: grad)
def separate_copy(input: Tensor, memory_format: MemoryFormat) -> Tensor:
    """`clone`, for an op that only rearranges elements here, but whose gradient has memory of its own in PyTorch."""
    return _copied(input, meta_like(input._meta, None, None, memory_format))


@op(BOTH)
def clone(input: Tensor, *, memory_format: MemoryFormat = MemoryFormat.preserve_format) -> Tensor:
    """A copy, through which gradients flow."""
    return _clone(input, meta_like(input._meta, None, None, memory_format))


@op(METHOD)
def contiguous(input: Tensor, *, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
    """The tensor itself if it is contiguous in this memory format, and otherwise a copy that is."""
    if input._meta.is_contiguous if memory_format is _CONTIGUOUS else input.is_contiguous(memory_format):
        return input
    return _clone(input, packed_meta(input.dtype, input._meta.shape, input.device, memory_format))


@op(METHOD)
def to(
    input: Tensor,
    *targets: Tensor | DType | DeviceLike | bool | None,
    device: DeviceLike | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat = MemoryFormat.preserve_format,
) -> Tensor:
    """The tensor with another device, dtype or memory format; itself if nothing changes and `copy` is off."""
    flags: list[Any] = []
    for target in targets:
        if isinstance(target, (DType, type)):
            dtype = target
        elif isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, bool):
            flags.append(target)  # non_blocking, then copy
        elif target is not None:
            device = target
    dtype = dtype if dtype is None or type(dtype) is DType else dtype_from("to", dtype)
    meta, place = input._meta, None if device is None else usable(device)
    unchanged = dtype in (None, meta.dtype) and place in (None, meta.device) and not (copy or True in flags[1:])
    if unchanged and (memory_format is _PRESERVE or memory_format is meta.memory_format):
        return input
    result = meta_like(meta, dtype, place, memory_format)
    if CHECKING.enabled:
        require_castable_values("to", input, result.dtype)
    if meta.dtype.is_complex:
        _warn_if_discarding("to", result.dtype)
    is_in_place = (non_blocking or True in flags[:1]) and can_upload_in_place(input, result)
    source = input if result.dtype in DIFFERENTIABLE else input._alias()
    return uploaded_in_place(source, result) if is_in_place else _to_copy(source, result)


@op(METHOD)
def cpu(input: Tensor, memory_format: MemoryFormat = MemoryFormat.preserve_format) -> Tensor:
    """The tensor on the `cpu` device."""
    return to(input, "cpu", memory_format=memory_format)


@op(METHOD)
def cuda(
    input: Tensor,
    device: DeviceLike | None = None,
    non_blocking: bool = False,
    memory_format: MemoryFormat = MemoryFormat.preserve_format,
) -> Tensor:
    """The tensor on a CUDA device. Raises an error if there is no such device."""
    place = Device("cuda" if device is None else device)
    if place.type != "cuda":
        raise RuntimeError(f"cuda: got device {str(place)!r}; it takes a CUDA device, and to() any")
    return to(input, place, non_blocking=non_blocking, memory_format=memory_format)


@op(BOTH)
def detach(input: Tensor) -> Tensor:
    """A tensor that shares this one's memory and is outside the autograd graph."""
    return input._alias()


@mutating(input=flat, src=lambda grad: grad)
def _copy(input: Tensor, src: Tensor) -> Tensor:
    if src.device is not input.device:
        src = _copy_across_devices(src, meta_like(src._meta, input.dtype, input.device))
    return kernels.copy(pointwise_source("copy_", input, src), out=input)


@op(METHOD)
def copy_(input: Tensor, src: Tensor | Scalar, non_blocking: bool = False) -> Tensor:
    """Overwrite the tensor with `src`, broadcast and converted."""
    if not isinstance(src, Tensor):
        return fill_(input, src)
    if src is not input:
        require_distinct_elements("copy_", input)
    if src._meta.shape != input._meta.shape and broadcast("copy_", input.shape, src.shape) != input.shape:
        raise RuntimeError(f"copy_: a source of shape {list(src.shape)} does not fit {list(input.shape)}")
    if CHECKING.enabled:
        require_castable_values("copy_", src, input.dtype)
    if src._meta.dtype.is_complex:
        _warn_if_discarding("copy_", input.dtype)
    return _copy(input, src if input.dtype in DIFFERENTIABLE else src._alias())


@mutating(input=flat)
def _fill(input: Tensor, value: Scalar) -> Tensor:
    return kernels.fill(input, value)


def fill_value(name: str, value: object, dtype: DType) -> Scalar:
    """A user's number, checked to fit `dtype`."""
    if type(value) is float and scalars.fits(value, dtype):
        return value
    return scalars.fitted_scalar(name, scalar_from(name, value), dtype)


@op(BOTH)
def fill_(input: Tensor, value: Tensor | Scalar) -> Tensor:
    """Set every element to a number, or to the value of a 0-dim tensor."""
    if not isinstance(value, Tensor):
        return _fill(input, fill_value("fill_", value, input.dtype))
    if value.ndim:
        raise RuntimeError(f"fill_: got a value of shape {list(value.shape)}; it must be 0-dim")
    return copy_(input, value.clone())


@op(FUNCTION)
def fill(input: Tensor, value: Tensor | Scalar) -> Tensor:
    """A copy with every element set to one value."""
    return fill_(clone(input), value)


@op(BOTH)
def zero_(input: Tensor) -> Tensor:
    """Set every element to 0."""
    return _fill(input, 0)
