"""A tensor's memory as bytes, for checkpoints and for libraries that find out which tensors share it."""

from __future__ import annotations

import os

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import Device, DeviceLike
from evenflow.core.meta import packed_meta
from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.tensor import Tensor, view_of_buffer
from evenflow.operators.creation.factories import empty
from evenflow.operators.creation.interop import borrowed, from_numpy, host_array
from evenflow.runtime import backend_of
from evenflow.runtime.tracking import note_alias


class UntypedStorage:
    """A run of bytes on one device."""

    def __init__(self, size: int = 0, *, device: DeviceLike | None = None) -> None:
        self._bytes = empty(size, dtype=dtypes.uint8, device=device)

    @classmethod
    def _holding(cls, memory: Tensor) -> UntypedStorage:
        storage = cls.__new__(cls)
        storage._bytes = memory
        return storage

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first `nbytes` of a file, mapped into memory. Writes reach the file only if `shared`."""
        if not nbytes:
            return cls()
        memory = np.memmap(filename, mode="r+" if shared else "c", shape=nbytes)
        return cls._holding(from_numpy(memory) if shared else borrowed("from_file", memory))

    @property
    def device(self) -> Device:
        """The device that holds the bytes."""
        return self._bytes.device

    def nbytes(self) -> int:
        """The number of bytes."""
        return len(self._bytes)

    __len__ = size = nbytes

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return data_ptr(self._bytes)

    def untyped(self) -> UntypedStorage:
        """The storage itself."""
        return self

    def to(self, *, device: DeviceLike, non_blocking: bool = False) -> UntypedStorage:
        """The bytes on `device`, copied unless they are there."""
        return self._holding(self._bytes.to(device))

    def cpu(self) -> UntypedStorage:
        """The bytes on the `cpu` device."""
        return self.to(device="cpu")

    def __getitem__(self, index: int | slice) -> int | UntypedStorage:
        if isinstance(index, slice) and index.step not in (None, 1):
            raise RuntimeError(f"UntypedStorage: got a step of {index.step}; a slice of a storage takes every byte")
        part = host_array(self._bytes)[index]
        if not isinstance(index, slice):
            return int(part)
        memory = borrowed("UntypedStorage", part)
        note_alias(memory._buffer, self._bytes._buffer)
        return self._holding(memory).to(device=self.device)


@op(METHOD)
def untyped_storage(input: Tensor) -> UntypedStorage:
    """The whole storage that the tensor is a view of."""
    buffer, device = input._buffer, input._meta.device
    return UntypedStorage._holding(view_of_buffer(buffer, packed_meta(dtypes.uint8, (buffer.nbytes,), device), 0))


@op(METHOD)
def data_ptr(input: Tensor) -> int:
    """The address of the first element, or 0 if there is none."""
    start = backend_of(input.device).address(input._buffer) + input._offset * input.dtype.itemsize
    return start if input._meta.numel else 0
