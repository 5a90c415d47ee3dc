"""Tensors as MPI needs them: contiguous, and on the host. Those that are so already are not copied."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evenflow.core.devices import CPU
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta
from evenflow.engine.overlap import require_distinct_elements
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.interop import host_array
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Array
from evenflow.runtime.shared.host import HostBackend
from evenflow.runtime.tracking import note_write


def tensor_from(op: str, tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: got {type(tensor).__name__}; it takes a tensor")
    return tensor


def one_for_each_rank(op: str, tensors: Sequence[Tensor], count: int, model: Tensor) -> None:
    """Check a list that is to hold `count` tensors like `model`."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{op}: got {type(tensors).__name__}; it takes a list of tensors")
    if len(tensors) != count:
        raise RuntimeError(f"{op}: got a list of {len(tensors)} tensors; it takes one for each of {count} ranks")
    for each in tensors:
        require_multiple(op, each, 1, model)


def require_multiple(op: str, whole: Tensor, count: int, part: Tensor) -> None:
    """Check that `whole` has room for exactly `count` tensors like `part`."""
    if tensor_from(op, whole).dtype is not tensor_from(op, part).dtype:
        raise ValueError(f"{op}: got {whole.dtype.name} and {part.dtype.name}; the tensors must have one dtype")
    if whole.numel() != count * part.numel():
        raise RuntimeError(f"{op}: got {whole._meta}; it takes {count * part.numel()} elements, for {part._meta}")


def contents(meta: Meta) -> str:
    """A description of what the ranks' tensors must have in common."""
    return f"{meta.numel} {meta.dtype.name} elements"


class Staged:
    """A tensor's elements in row-major order: `array` holds them, and `bytes` is the same memory."""

    def __init__(self, op: str, tensor: Tensor, *, written: bool = False, dtype: DType | None = None) -> None:
        self._tensor, self._written = tensor_from(op, tensor)._alias(), written
        if written:
            require_distinct_elements(op, tensor)
        device = tensor.device if isinstance(backend_of(tensor.device), HostBackend) else CPU
        self.host = self._tensor.to(device, dtype).contiguous()
        self.array: Array = host_array(self.host).reshape(-1)
        self.bytes: Array = self.array.view(np.uint8)

    def commit(self) -> None:
        """Copy what MPI has written into the tensor."""
        if self._written and self.host is self._tensor:
            self._tensor._write_counter()[0] += 1
            note_write(self._tensor._buffer)
        elif self._written:
            self._tensor.copy_(self.host)
