"""Elements read back as Python numbers."""

from __future__ import annotations

from typing import Any

from evenflow.core import dtypes, scalars
from evenflow.core.scalars import Number
from evenflow.engine.dispatch.registry import BOTH, METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.interop import host_array, widened_array


@op(METHOD)
def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    if input._meta.repeats_elements:
        input = input.data.contiguous()  # a huge tensor fails here at once; lists would fill memory gradually
    return widened_array(input).tolist()


@op(METHOD)
def item(input: Tensor) -> Any:
    """The one element, as a Python number."""
    if input._meta.numel != 1:
        raise RuntimeError(f"item: a tensor with {input.numel()} elements cannot be converted to a Python number")
    return (widened_array if input._meta.dtype is dtypes.complex32 else host_array)(input).item()


@op(BOTH)
def is_nonzero(input: Tensor) -> bool:
    """Whether the one element differs from 0."""
    if input._meta.numel != 1:
        raise RuntimeError(f"the truth of a tensor with {input.numel()} elements is ambiguous; use any() or all()")
    return bool(item(input))


@op(METHOD)
def __bool__(input: Tensor) -> bool:
    return is_nonzero(input)


@op(METHOD)
def __contains__(input: Tensor, element: Tensor | Number) -> bool:
    if not isinstance(element, Tensor) and scalars.as_scalar(element) is None:
        raise RuntimeError(f"in: got {type(element).__name__}; a tensor can be searched for a number or a tensor")
    return bool((input == element).any())


def only_element(input: Tensor) -> Any:
    if input._meta.numel != 1:
        raise ValueError(f"a tensor with {input.numel()} elements cannot be converted to a Python number")
    return item(input)


def _real_element(input: Tensor) -> Any:
    value = only_element(input)
    return scalars.fitted_scalar("item", value, dtypes.float64) if type(value) is complex else value


@op(METHOD)
def __complex__(input: Tensor) -> complex:
    return complex(only_element(input))


@op(METHOD)
def __int__(input: Tensor) -> int:
    return int(_real_element(input))


@op(METHOD)
def __float__(input: Tensor) -> float:
    return float(_real_element(input))


@op(METHOD)
def __index__(input: Tensor) -> int:
    if input._meta.numel != 1 or input.dtype in dtypes.DIFFERENTIABLE:
        raise TypeError(f"only an integer tensor of one element can be an index; got {input._meta}")
    return int(item(input))
