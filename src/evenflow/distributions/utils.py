"""Helpers for writing distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, Generic, TypeVar

from evenflow import _functions as ops
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType, finfo
from evenflow.engine.autograd.grad_mode import enable_grad
from evenflow.engine.tensor import Tensor

T = TypeVar("T")

euler_constant = 0.5772156649015329


class lazy_property(Generic[T]):
    """A property that is computed once. It records gradients even if its first use is under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], T]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def broadcast_all(*values: Tensor | float) -> Sequence[Tensor]:
    """The values as tensors of one shape. Numbers take the dtype and device of the first tensor."""
    for value in values:
        if not isinstance(value, (Tensor, Number)) and not hasattr(value, "__torch_function__"):
            raise ValueError(f"broadcast_all: got a {type(value).__name__}; it takes tensors and numbers")
    first = next((each for each in values if isinstance(each, Tensor)), None)
    dtype, device = (ops.get_default_dtype(), None) if first is None else (first.dtype, first.device)
    tensors: list[Any] = [
        ops.tensor(each, dtype=dtype, device=device) if isinstance(each, Number) else each for each in values
    ]
    return ops.broadcast_tensors(*tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    """The probabilities, kept one epsilon away from 0 and 1 so that their logarithms are finite."""
    margin = finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The probabilities for log-odds if `is_binary`, and otherwise for log-weights along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds if `is_binary`, and otherwise the log-probabilities. Both are finite."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements on and below diagonal `diag` of each matrix, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"tril_matrix_to_vec: a matrix of size {size} has no diagonal {diag}")
    rows, columns = ops.tril_indices(size, size, diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The square matrices that `tril_matrix_to_vec` would turn into `vec`, with zeros above diagonal `diag`."""
    size, count = max(-diag, 0), 0
    while count < vec.shape[-1]:  # one more row and column at a time
        size += 1
        count += min(size + diag, size) + min(max(diag, 0), size - 1)
    if count != vec.shape[-1]:
        raise ValueError(f"vec_to_tril_matrix: {vec.shape[-1]} elements fill no triangle up to diagonal {diag}")
    rows, columns = ops.tril_indices(size, size, diag, device=vec.device)
    matrices = vec.new_zeros((*vec.shape[:-1], size, size))
    matrices[..., rows, columns] = vec
    return matrices


# Libraries import these two private names of PyTorch's.


def _standard_normal(shape: Sequence[int], dtype: DType, device: Device) -> Tensor:
    return ops.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """The sum over the last `dim` dimensions."""
    return value.sum(tuple(range(-dim, 0))) if dim else value
