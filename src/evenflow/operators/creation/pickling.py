"""Tensors under Python's `pickle` and `copy`."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from evenflow.core.devices import Device
from evenflow.core.dtypes import DType
from evenflow.core.meta import meta_like, meta_of
from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.dispatch.subclasses import with_class
from evenflow.engine.tensor import Tensor, restrided, tensor_from_host, view_of_buffer
from evenflow.operators.creation.interop import host_array
from evenflow.operators.creation.shared_memory import SharedElements, is_shared
from evenflow.runtime.interface import Array


def added_attributes(input: Tensor) -> dict[str, Any]:
    """The attributes that a program has set on the tensor."""
    return {name: value for name, value in vars(input).items() if not hasattr(Tensor, name)}


def _as_leaf(plain: Tensor, cls: type[Tensor], requires_grad: bool) -> Tensor:
    return with_class(plain.requires_grad_(requires_grad), cls)


def rebuild_tensor(
    memory: Array | Tensor,
    layout: tuple[DType, tuple[int, ...], tuple[int, ...], Device],
    cls: type[Tensor],
    grad: bool,
) -> Tensor:
    """The tensor that a pickle describes. Stored files depend on this function's name and parameter order."""
    if isinstance(memory, Tensor):  # a shared one, from `multiprocessing`
        return _as_leaf(memory, cls, grad)
    return _as_leaf(tensor_from_host(np.require(memory, requirements="W"), meta_of(*layout)), cls, grad)


rebuild_tensor.__module__ = "evenflow.serialization"  # its public home, which is imported only on first use


def _own_bytes(input: Tensor) -> Array:
    """Only the tensor's own elements are stored, so that sending one row of a dataset does not send the dataset."""
    dense = input if input._meta.is_dense else input.clone()
    return np.empty(0, np.uint8) if input.is_meta else host_array(restrided(dense, [dense.numel()], [1])).view(np.uint8)


@op(METHOD)
def __reduce_ex__(input: Tensor, protocol: Any) -> tuple[Any, ...]:
    data = input.data
    memory = SharedElements(data, _own_bytes) if is_shared(data) else _own_bytes(data)
    dense = data._meta if data._meta.is_dense else meta_like(data._meta)
    layout = dense.dtype, dense.shape, dense.strides, dense.device
    return rebuild_tensor, (memory, layout, type(input), input.requires_grad), added_attributes(input) or None


@op(METHOD)
def __copy__(input: Tensor) -> Tensor:
    result = _as_leaf(input._alias(), type(input), input.requires_grad)
    vars(result).update(added_attributes(input))
    return result


@op(METHOD)
def __deepcopy__(input: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not input.is_leaf:
        raise RuntimeError("deepcopy: the tensor is the result of a recorded op; copy its detach() or clone() it")
    # If tensors share a buffer, their copies share one too.
    key = ("buffer", id(input._buffer))
    if key not in memo:
        memo[key] = input.untyped_storage()._bytes.clone()._buffer, input._buffer
    result = memo[id(input)] = _as_leaf(
        view_of_buffer(memo[key][0], input._meta, input._offset), type(input), input.requires_grad
    )
    result.grad = copy.deepcopy(input.grad, memo)
    vars(result).update(copy.deepcopy(added_attributes(input), memo))
    return result
