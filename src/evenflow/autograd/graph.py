"""Control over what the graph keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflow.core.namespaces import adopt as _adopt
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.autograd.graph import Node as Node
from evenflow.engine.tensor import Tensor


class saved_tensors_hooks:
    """Inside, ops keep `pack_hook(tensor)` in place of each tensor that their gradients need.

    `unpack_hook` must turn that back into the tensor. Later writes to such a tensor go unnoticed.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self._hooks = pack_hook, unpack_hook
        self._outer: list[Any] = []  # a stack, as one instance may be entered inside itself

    def __enter__(self) -> None:
        self._outer.append(MODE.saving)
        MODE.saving = self._hooks

    def __exit__(self, *exception: object) -> None:
        MODE.saving = self._outer.pop()


class save_on_cpu(saved_tensors_hooks):
    """Inside, the tensors that ops save stay in host memory until the backward pass. Memory is never pinned here."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda tensor: (tensor.detach().cpu(), tensor.device), lambda kept: kept[0].to(kept[1]))


_adopt(Node, __name__, "Node")
