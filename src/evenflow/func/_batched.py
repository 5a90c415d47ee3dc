"""The tensor that a function sees under `vmap`: it looks like one sample, and holds the whole batch."""

from __future__ import annotations

from typing import Any, NoReturn, TypeGuard

from evenflow.core.pytree import tree_map_only
from evenflow.engine.autograd.graph import Node
from evenflow.engine.dispatch.overrides import no_override
from evenflow.engine.tensor import Tensor


def _no_memory(tensor: Batched) -> NoReturn:
    raise RuntimeError(
        "vmap: this reaches the memory or the gradient of a tensor that stands for a whole batch; "
        "use ops and `func.grad` inside the function, and return the tensors that you need outside it"
    )


class Batched(Tensor):
    """Its meta is one sample's. `batch` has the samples along dimension 0, and is batched too under a nested `vmap`.

    Code that goes around the batching rules raises instead of computing with one sample, as there is no buffer.
    """

    batch: Tensor
    level: Level
    __torch_function__ = staticmethod(no_override)
    _buffer = _offset = _tracked = property(_no_memory)

    @property  # type: ignore[misc]
    def requires_grad(self) -> bool:
        return self.batch.requires_grad

    @property
    def grad_fn(self) -> Node | None:
        return self.batch.grad_fn

    @property
    def is_leaf(self) -> bool:
        return self.batch.is_leaf

    def __repr__(self) -> str:
        return f"BatchedTensor(bdim=0, value={self.batch!r})"


class Level:
    """The batch dimension of one call of `vmap`."""

    def __init__(self, size: int) -> None:
        self.size = size

    def owns(self, value: object) -> TypeGuard[Batched]:
        return type(value) is Batched and value.level is self

    def wrap(self, batch: Tensor) -> Tensor:
        """The tensor that stands for each sample along dimension 0 of `batch`."""
        sample, meta = object.__new__(Batched), batch._meta
        sample.batch, sample.level, sample._meta = batch, self, meta.restrided(meta.shape[1:], meta.strides[1:])
        return sample

    def wrap_all(self, tree: Any) -> Any:
        return tree_map_only(Tensor, self.wrap, tree)

    def unwrap(self, tensor: Tensor) -> Tensor:
        """All the samples, along dimension 0. A tensor that is not batched here is the same in each."""
        return tensor.batch if self.owns(tensor) else tensor.expand(self.size, *tensor.shape)

    def aligned(self, value: Any, ndim: int) -> Any:
        """An operand that broadcasts with samples of `ndim` dimensions, behind the batch dimension if it has one."""
        if not self.owns(value):
            return value
        return value.batch[(slice(None), *[None] * (ndim - value.ndim))] if value.ndim < ndim else value.batch


def debug_unwrap(tensor: Tensor, *, recurse: bool = True) -> Tensor:
    """The whole batch that a tensor stands for under `vmap`, for looking at."""
    if not isinstance(tensor, Batched):
        return tensor
    return debug_unwrap(tensor.batch) if recurse else tensor.batch
