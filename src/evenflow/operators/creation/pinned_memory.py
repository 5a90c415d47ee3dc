"""Host memory that a GPU can copy from while the program goes on."""

from __future__ import annotations

import weakref
from typing import Any

from evenflow.core.devices import CPU
from evenflow.core.meta import Meta, meta_like
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.tensor import Tensor, restrided, tensor_from_host, view_of_buffer
from evenflow.runtime import backend_of, pinning_driver

_PINNED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # buffers, by their id


@op(METHOD)
def is_pinned(input: Tensor) -> bool:
    """Whether the tensor is in memory from `pin_memory`."""
    return id(input._buffer) in _PINNED


@op(METHOD)
def pin_memory(input: Tensor) -> Tensor:
    """A copy that `to(gpu, non_blocking=True)` uploads with no further copy. Without a GPU, the tensor itself."""
    if input.device is not CPU or is_pinned(input) or not (driver := pinning_driver()):
        return input
    return _pinned_copy(input, driver)


@differentiable(input=lambda grad: grad)
def _pinned_copy(input: Tensor, driver: Any) -> Tensor:
    meta = meta_like(input._meta)
    result = tensor_from_host(driver.pinned(meta.nbytes), meta)
    _PINNED[id(result._buffer)] = result._buffer
    return kernels.copy(input, out=result)


def can_upload_in_place(input: Tensor, meta: Meta) -> bool:
    """Whether the tensor is pinned, and has the bytes of its copy on a GPU."""
    is_same = (input.dtype, input._meta.strides) == (meta.dtype, meta.strides)
    return is_same and is_pinned(input) and bool(meta.numel) and not backend_of(meta.device).is_host


@differentiable(input=lambda grad: grad)
def uploaded_in_place(input: Tensor, meta: Meta) -> Tensor:
    elements = backend_of(CPU).to_host(restrided(input, [meta.numel], [1]))
    return view_of_buffer(backend_of(meta.device).from_pinned(elements.view("u1")), meta, 0)
