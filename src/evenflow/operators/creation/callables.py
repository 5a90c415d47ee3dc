"""In-place ops that call a Python function for each element. They are as slow as that sounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.copying import fill_value
from evenflow.operators.creation.interop import host_array
from evenflow.runtime import backend_of


def _overwrite_each(name: str, function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    for each in (target, *others):
        if each.requires_grad:
            raise RuntimeError(f"{name}: autograd cannot follow it, and a tensor requires grad; detach that first")
        if target.is_meta:  # there is no element to call the function for
            return target
        if not backend_of(each.device).is_host or each.dtype is not target.dtype:
            raise TypeError(f"{name}: got {each._meta}; it takes tensors of {target.dtype.name} in host memory")
    arrays = [host_array(each.expand(target.shape)) for each in (target, *others)]
    target._write_counter()[0] += 1
    for index in np.ndindex(*target.shape):
        value = fill_value(name, function(*(array[index].item() for array in arrays)), target.dtype)
        arrays[0][index] = np.asarray(value).astype(arrays[0].dtype)
    return target


@op(METHOD)
def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element with `callable(element)`."""
    return _overwrite_each("apply_", callable, input)


@op(METHOD)
def map_(input: Tensor, other: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    """Replace each element with `callable(element, other's)`. `other` broadcasts."""
    return _overwrite_each("map_", callable, input, other)


@op(METHOD)
def map2_(input: Tensor, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Any]) -> Tensor:
    """Replace each element with `callable(element, x's, y's)`. `x` and `y` broadcast."""
    return _overwrite_each("map2_", callable, input, x, y)
