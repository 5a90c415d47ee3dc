"""Runs a NumPy or SciPy function as the body of a primitive. Tensors on a GPU are copied to the host and back."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.core.devices import CPU
from evenflow.core.meta import Meta, meta_like
from evenflow.engine.kernels import device_of
from evenflow.engine.tensor import Tensor, allocate
from evenflow.operators.creation.interop import host_array
from evenflow.runtime import backend_of


def call_on_host(
    op: str, function: Callable[..., Sequence[Any]], operands: Sequence[Tensor], results: Sequence[Meta]
) -> tuple[Tensor, ...]:
    """New tensors of the metas in `results`, with the arrays that `function` returns for the operands' arrays.

    `function` must not write to its arguments. It is not called on the `meta` device.
    """
    device = device_of(op, [operand._meta for operand in operands])
    tensors = tuple(map(allocate, results))
    if device.type == "meta":
        return tensors
    is_host = backend_of(device).is_host
    with np.errstate(all="ignore"):
        for tensor, array in zip(tensors, function(*map(host_array, operands)), strict=True):
            staged = tensor if is_host else allocate(meta_like(tensor._meta, device=CPU))
            host_array(staged)[...] = array
            if not is_host:
                tensor.data.copy_(staged)
    return tensors


def scipy_module(op: str, name: str) -> Any:
    """The module `scipy.<name>`, or an error that says how to install it."""
    try:
        return importlib.import_module(f"scipy.{name}")
    except ImportError as error:
        raise ImportError(f"{op} needs SciPy: pip install 'evenflow[scipy]'") from error
