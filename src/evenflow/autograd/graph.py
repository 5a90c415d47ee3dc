"""The nodes and edges of the graph, hooks on them, and control over what the graph keeps."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evenflow.autograd._multi_grad_hook import register_multi_grad_hook as register_multi_grad_hook
from evenflow.core.containers import as_tuple
from evenflow.core.namespaces import adopt as _adopt
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.autograd.node import GradientEdge as GradientEdge, Node as Node
from evenflow.engine.tensor import Tensor


class _Refusal(threading.local):
    message: str | None = None  # set while this thread may not use saved-tensor hooks


_REFUSAL = _Refusal()


class saved_tensors_hooks:
    """Inside, ops keep `pack_hook(tensor)` in place of each tensor that their gradients need.

    `unpack_hook` must turn that back into the tensor. Later writes to such a tensor go unnoticed. A hook that keeps
    the tensor should keep its `detach()`: a result that holds its own node is freed only by the garbage collector.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self._hooks = pack_hook, unpack_hook
        self._outer: list[Any] = []  # a stack, as one instance may be entered inside itself

    def __enter__(self) -> None:
        if _REFUSAL.message is not None:
            raise RuntimeError(_REFUSAL.message)
        self._outer.append(MODE.saving)
        MODE.saving = self._hooks

    def __exit__(self, *exception: object) -> None:
        MODE.saving = self._outer.pop()


class save_on_cpu(saved_tensors_hooks):
    """Inside, the tensors that ops save stay in host memory until the backward pass. Memory is never pinned here."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda tensor: (tensor.detach().cpu(), tensor.device), lambda kept: kept[0].to(kept[1]))


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """A block in which any use of `saved_tensors_hooks` raises RuntimeError with this message."""
    if MODE.saving is not None:
        raise RuntimeError(error_message)
    outer, _REFUSAL.message = _REFUSAL.message, error_message
    try:
        yield
    finally:
        _REFUSAL.message = outer


@contextlib.contextmanager
def allow_mutation_on_saved_tensors() -> Iterator[None]:
    """Inside, ops save a copy of each tensor that their gradients need, so the tensor itself may be written to."""
    with saved_tensors_hooks(Tensor.clone, lambda copy: copy):
        yield


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """The place in the graph where the tensor's gradient arrives."""
    node, output = tensor._required_edge("get_gradient_edge")
    return GradientEdge(node.public(), output)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd that each tensor has been written to in a way that it cannot see, such as through NumPy."""
    for each in as_tuple(tensor, Tensor):
        each._write_counter()[0] += 1


def set_warn_on_accumulate_grad_stream_mismatch(enabled: bool) -> None:
    """Do nothing: a device has one stream, so there is never a mismatch to warn of."""


for _name in ("GradientEdge", "Node", "register_multi_grad_hook"):
    _adopt(globals()[_name], __name__, _name)
