"""Small members that PyTorch's own machinery calls on a tensor, and that libraries therefore expect."""

from __future__ import annotations

from evenflow.engine.autograd.graph import history
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, PROPERTY, op
from evenflow.engine.tensor import Tensor
from evenflow.runtime import backend_of


@op(PROPERTY)
def output_nr(input: Tensor) -> int:
    """Which output of its `grad_fn` the tensor is."""
    edge = history(input)
    return edge[1] if edge else 0


@op(METHOD)
def module_load(input: Tensor, other: Tensor, assign: bool = False) -> Tensor:
    """The tensor that takes this one's place when `other` is loaded: `other` if `assign`, or else a copy in place."""
    return other.detach() if assign else input.copy_(other).detach()


@op(BOTH)
def is_distributed(input: Tensor) -> bool:
    """False: a tensor lives in one process."""
    return False


@op(METHOD)
def record_stream(input: Tensor, stream: object) -> None:
    """Do nothing on a GPU, whose one queue never reuses memory too early. Host memory has no streams."""
    if backend_of(input.device).is_host:
        raise NotImplementedError(f"record_stream: got a tensor on {input.device}; it takes one on a GPU")


@op(FUNCTION)
def thread_safe_generator() -> None:
    """None, which stands for the default generator. Threads can share that, and loader workers are processes."""
