"""Properties of a tensor that need none of its elements: shape, strides, dtype and device."""

from __future__ import annotations

from typing import overload

from evenflow.core import strides
from evenflow.core.dtypes import DType
from evenflow.core.shapes import Size, wrap_dim
from evenflow.core.strides import Layout, MemoryFormat
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, PROPERTY, op
from evenflow.engine.tensor import Tensor


def _existing_dim(name: str, input: Tensor, dim: int) -> int:
    if not input.ndim:
        raise IndexError(f"{name}: got dimension {dim}, but the tensor has none")
    return wrap_dim(name, dim, input.ndim)


@overload
def size(input: Tensor, dim: None = None) -> Size: ...
@overload
def size(input: Tensor, dim: int) -> int: ...
@op(METHOD)
def size(input: Tensor, dim: int | None = None) -> Size | int:
    """The shape, or the size of one dimension."""
    return input._meta.size if dim is None else input._meta.shape[_existing_dim("size", input, dim)]


@overload
def stride(input: Tensor, dim: None = None) -> tuple[int, ...]: ...
@overload
def stride(input: Tensor, dim: int) -> int: ...
@op(METHOD)
def stride(input: Tensor, dim: int | None = None) -> tuple[int, ...] | int:
    """The step in elements along each dimension, or along one."""
    return input._meta.strides if dim is None else input._meta.strides[_existing_dim("stride", input, dim)]


@op(METHOD, aliases=["ndimension"])
def dim(input: Tensor) -> int:
    """The number of dimensions."""
    return len(input._meta.shape)


@op(BOTH)
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input._meta.numel


@op(METHOD)
def nelement(input: Tensor) -> int:
    """The same as `numel`."""
    return input._meta.numel


@op(PROPERTY)
def nbytes(input: Tensor) -> int:
    """The total size of the elements, in bytes."""
    return input._meta.numel * input.dtype.itemsize


@op(PROPERTY)
def itemsize(input: Tensor) -> int:
    """The same as `element_size`."""
    return input.dtype.itemsize


@op(METHOD)
def storage_offset(input: Tensor) -> int:
    """How many elements into its storage the tensor starts."""
    return input._offset


@op(METHOD)
def element_size(input: Tensor) -> int:
    """The size of one element, in bytes."""
    return input.dtype.itemsize


@op(METHOD)
def is_contiguous(input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> bool:
    """Whether the elements lie without gaps in the order of `memory_format`."""
    meta = input._meta
    if memory_format in (MemoryFormat.contiguous_format, MemoryFormat.preserve_format):
        return meta.is_contiguous
    return memory_format is strides.CHANNELS_LAST_BY_RANK.get(input.ndim) and strides.equivalent(
        meta.shape, meta.strides, strides.in_format("is_contiguous", meta.shape, memory_format)
    )


@op(BOTH)
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating one."""
    return input.dtype.is_floating_point


@op(BOTH)
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    return input.dtype.is_complex


@op(BOTH)
def is_inference(input: Tensor) -> bool:
    """False: a tensor that was made in `inference_mode` is an ordinary one, which autograd can use later."""
    return False


@op(BOTH)
def is_signed(input: Tensor) -> bool:
    """Whether the dtype holds negative numbers."""
    return input.dtype.is_signed


@op(BOTH)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two tensors have the same shape."""
    return input._meta.shape == other._meta.shape


@op(PROPERTY, aliases=["is_sparse_csr", "is_quantized", "is_nested", "is_mkldnn"])
def is_sparse(input: Tensor) -> bool:
    """False for a strided tensor. Of these kinds, only sparse COO tensors exist here."""
    return False


@op(METHOD)
def to_dense(input: Tensor, dtype: DType | None = None, *, masked_grad: bool = True) -> Tensor:
    """The tensor in the strided layout, which is the tensor itself unless it is sparse."""
    return input if dtype is None else input.to(dtype)


def _declare_device_test(device_type: str) -> None:
    def test(input: Tensor) -> bool:
        return input._meta.device.type == device_type

    test.__name__, test.__doc__ = f"is_{device_type}", f"Whether the tensor is on a `{device_type}` device."
    op(PROPERTY)(test)


for _device_type in ("cpu", "cuda", "mps", "xpu", "meta"):
    _declare_device_test(_device_type)


@op(BOTH)
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 in host memory."""
    return -1 if input.device.index is None else input.device.index


@op(FUNCTION)
def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


@op(PROPERTY)
def layout(input: Tensor) -> Layout:
    """`strided`, or `sparse_coo` for a sparse tensor."""
    return Layout.strided


@op(METHOD)
def __len__(input: Tensor) -> int:
    if not input.ndim:
        raise TypeError("len: a 0-dim tensor has no length")
    return input._meta.shape[0]
