"""A tensor's metadata, interned so that one pointer can be the key of a cached plan."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from evenflow.core import strides as stride_rules
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType
from evenflow.core.shapes import Shape, Size, broadcast
from evenflow.core.strides import MemoryFormat, Strides

MAX_DIMS = 64

F = TypeVar("F", bound=Callable[..., object])


def shape_cache(rule: F) -> F:
    """Cache a pure function of shapes. Real programs can use any number of shapes, so the cache has a bound."""
    return cast(F, functools.lru_cache(maxsize=4096)(rule))


class Meta:
    """Dtype, shape, strides and device. Make one with `meta_of`.

    Equal metas are nearly always one object. If the cache evicts one, its replacement only costs a second plan.
    """

    __slots__ = (
        "device",
        "dtype",
        "first",
        "is_contiguous",
        "is_dense",
        "last",
        "memory_format",
        "nbytes",
        "numel",
        "shape",
        "size",
        "strides",
    )

    def __init__(self, dtype: DType, shape: Shape, strides: Strides, device: Device) -> None:
        # Later calls share this object, so it must hold plain ints, never a NumPy integer or a 2.0.
        shape, strides = tuple(map(operator.index, shape)), tuple(map(operator.index, strides))
        _require_representable(dtype, shape, strides)
        self.dtype, self.shape, self.strides, self.device = dtype, shape, strides, device
        self.size = Size(shape)
        self.numel = math.prod(shape)
        self.is_contiguous = stride_rules.equivalent(shape, strides, stride_rules.contiguous(shape))
        self.is_dense = self.is_contiguous or stride_rules.is_dense(shape, strides)
        self.memory_format = stride_rules.suggested_format(shape, strides)
        # The lowest and highest offset of an element. Only internal views have negative strides.
        extents = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        self.first = sum(extent for extent in extents if extent < 0) if self.numel else 0
        self.last = sum(extent for extent in extents if extent > 0) if self.numel else -1
        self.nbytes = (self.last + 1) * dtype.itemsize  # the size of the buffer that a new tensor needs

    @property
    def repeats_elements(self) -> bool:
        """Whether a stride of 0 makes elements share memory, as after `expand`. Writing to it has no meaning."""
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> Meta:
        return meta_of(self.dtype, tuple(shape), tuple(strides), self.device)

    def strides_as(self, shape: Shape) -> Strides:
        return stride_rules.broadcast_strides(self.shape, self.strides, shape)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)} on {self.device}"


def _require_representable(dtype: DType, shape: Shape, strides: Strides) -> None:
    if min(shape, default=0) < 0:
        raise RuntimeError(f"shape {list(shape)} has a negative size")
    if len(shape) > MAX_DIMS:
        raise RuntimeError(f"got {len(shape)} dimensions; a tensor has at most {MAX_DIMS}")
    if max((math.prod(shape) * dtype.itemsize, *shape, *map(abs, strides))) >= 2**63:
        raise RuntimeError(f"the size of a {dtype.name} tensor of shape {list(shape)} overflows 64 bits")


@functools.lru_cache(maxsize=16384)
def meta_of(dtype: DType, shape: Shape, strides: Strides, device: Device) -> Meta:
    return Meta(dtype, shape, strides, device)


@shape_cache
def packed_meta(
    dtype: DType, shape: Shape, device: Device, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> Meta:
    return meta_of(dtype, shape, stride_rules.in_format("memory_format", shape, memory_format), device)


@shape_cache
def meta_like(
    source: Meta,
    dtype: DType | None = None,
    device: Device | None = None,
    memory_format: MemoryFormat = MemoryFormat.preserve_format,
) -> Meta:
    """The meta of a copy of `source`."""
    dtype, device, shape = dtype or source.dtype, device or source.device, source.shape
    if memory_format is not MemoryFormat.preserve_format:
        return packed_meta(dtype, shape, device, memory_format)
    return meta_of(dtype, shape, source.strides if source.is_dense else _strides_like(shape, [source]), device)


@shape_cache
def meta_of_parts(meta: Meta) -> Meta:
    """The meta of a complex tensor's memory as real numbers, with a last dimension for the two parts."""
    return meta_of(meta.dtype.to_real(), (*meta.shape, 2), (*(2 * step for step in meta.strides), 1), meta.device)


def pointwise_meta(op: str, dtype: DType, operands: Sequence[Meta], device: Device) -> Meta:
    """The meta of a result that has an element for each position of the broadcast operands."""
    shape = broadcast(op, *(operand.shape for operand in operands))
    if all(operand.shape == shape for operand in operands):
        if all(operand.is_contiguous for operand in operands):
            return packed_meta(dtype, shape, device)
        if all(operand.is_dense and operand.strides == operands[0].strides for operand in operands):
            return meta_of(dtype, shape, operands[0].strides, device)
    return meta_of(dtype, shape, _strides_like(shape, operands), device)


def _strides_like(shape: Shape, operands: Sequence[Meta]) -> Strides:
    return stride_rules.following(shape, [operand.strides_as(shape) for operand in operands])
