"""Tensors exchanged with other libraries as DLPack capsules, without a copy."""

from __future__ import annotations

from typing import Any

from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.dlpack import from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule that shares the tensor's memory. It can be consumed once."""
    return tensor.detach().__dlpack__()
