"""Questions about the transforms of `func`. Only `vmap` wraps tensors here: the others work on plain ones."""

import enum

from evenflow.engine.tensor import Tensor
from evenflow.func._batched import Batched, debug_unwrap
from evenflow.func._vmap import active_levels


class TransformType(enum.Enum):
    """The kinds of transform."""

    Vmap, Grad, Jvp = 1, 2, 3


class _Interpreter:
    def key(self) -> TransformType:
        return TransformType.Vmap


def get_interpreter_stack() -> list[_Interpreter] | None:
    """An entry for each call of `vmap` that this thread is in, or None if there is none."""
    return [_Interpreter() for _ in active_levels()] or None


def is_batchedtensor(tensor: Tensor) -> bool:
    """Whether the tensor stands for each sample of a batch."""
    return isinstance(tensor, Batched)


is_functorch_wrapped_tensor = is_legacy_batchedtensor = is_batchedtensor


def get_unwrapped(tensor: Tensor) -> Tensor:
    """The batch that the tensor stands for."""
    return debug_unwrap(tensor, recurse=False)
