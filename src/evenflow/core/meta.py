"""A tensor's metadata, interned so that one pointer can be the key of a cached plan."""

from __future__ import annotations

import functools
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
        self.shape = shape = tuple(map(operator.index, shape))
        self.strides = strides = tuple(map(operator.index, strides))
        self.dtype, self.device, self.size = dtype, device, tuple.__new__(Size, shape)
        # `first` and `last` are the lowest and highest offset of an element. Only internal views have negative strides.
        numel, first, last, is_contiguous, largest = 1, 0, 0, True, 0
        for size, stride in zip(shape[::-1], strides[::-1], strict=True):
            largest |= size | abs(stride)  # so it is negative if a size is
            if size != 1:
                is_contiguous = is_contiguous and stride == numel
                numel *= size
                if stride < 0:
                    first += (size - 1) * stride
                else:
                    last += (size - 1) * stride
        if not 0 <= largest | numel * dtype.itemsize < 2**63 or len(shape) > MAX_DIMS:
            raise _unrepresentable(dtype, shape)
        if not numel:
            first, last, is_contiguous = 0, -1, True
        self.numel, self.first, self.last, self.is_contiguous = numel, first, last, is_contiguous
        self.nbytes = (last + 1) * dtype.itemsize  # the size of the buffer that a new tensor needs
        self.is_dense = is_contiguous or (last + 1 == numel and stride_rules.is_dense(shape, strides))
        self.memory_format = stride_rules.suggested_format(shape, strides)

    @property
    def repeats_elements(self) -> bool:
        """Whether a stride of 0 makes elements share memory, as after `expand`. Writing to it has no meaning."""
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> Meta:
        return meta_of(self.dtype, tuple(shape), tuple(strides), self.device)

    def strides_as(self, shape: Shape) -> Strides:
        return self.strides if shape == self.shape else stride_rules.broadcast_strides(self.shape, self.strides, shape)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)} on {self.device}"


def _unrepresentable(dtype: DType, shape: Shape) -> RuntimeError:
    if min(shape) < 0:
        return RuntimeError(f"shape {list(shape)} has a negative size")
    if len(shape) > MAX_DIMS:
        return RuntimeError(f"got {len(shape)} dimensions; a tensor has at most {MAX_DIMS}")
    return RuntimeError(f"the size of a {dtype.name} tensor of shape {list(shape)} overflows 64 bits")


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
    if operands and operands.count(first := operands[0]) == len(operands) and first.is_dense:
        strides = stride_rules.contiguous(first.shape) if first.is_contiguous else first.strides
        return meta_of(dtype, first.shape, strides, device)
    shape = broadcast(op, *[operand.shape for operand in operands])
    if all(operand.shape == shape for operand in operands):
        if all(operand.is_contiguous for operand in operands):
            return packed_meta(dtype, shape, device)
        if all(operand.is_dense and operand.strides == operands[0].strides for operand in operands):
            return meta_of(dtype, shape, operands[0].strides, device)
    return meta_of(dtype, shape, _strides_like(shape, operands), device)


def _strides_like(shape: Shape, operands: Sequence[Meta]) -> Strides:
    return stride_rules.following(shape, [operand.strides_as(shape) for operand in operands])
