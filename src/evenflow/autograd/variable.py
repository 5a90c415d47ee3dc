"""The wrapper that tensors once needed in order to have gradients."""

from __future__ import annotations

from typing import Any

from evenflow.engine.dispatch.registry import require_tensor
from evenflow.engine.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """`data.detach().requires_grad_(requires_grad)`. Every tensor counts as an instance."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        require_tensor("Variable", "data", data)
        return data.detach().requires_grad_(requires_grad)
