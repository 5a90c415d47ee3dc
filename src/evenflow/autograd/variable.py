"""The wrapper that tensors once needed in order to have gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflow.engine.autograd.backward import epilogue
from evenflow.engine.dispatch.registry import require_tensor
from evenflow.engine.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class _Engine:
    def queue_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback()` when the running backward pass has ended. Libraries call this from a hook."""
        epilogue().append(callback)


class Variable(metaclass=_AnyTensor):
    """`data.detach().requires_grad_(requires_grad)`. Every tensor counts as an instance."""

    _execution_engine = _Engine()

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        require_tensor("Variable", "data", data)
        return data.detach().requires_grad_(requires_grad)
