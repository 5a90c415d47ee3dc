"""All the parameters of a model as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from evenflow import _functions as ops
from evenflow.engine.tensor import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of the parameters, end to end."""
    return ops.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter share the memory of its slice of the vector."""
    start = 0
    for parameter in parameters:
        parameter.data = vec.narrow(0, start, parameter.numel()).view(parameter.shape)
        start += parameter.numel()
