"""Memory that other processes can reach."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evenflow.core.devices import Device
from evenflow.core.meta import meta_of
from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.tensor import Tensor, view_of_buffer
from evenflow.operators.creation.interop import host_array
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Array, Buffer
from evenflow.runtime.observer import tensor_changed
from evenflow.runtime.tracking import note_export

if TYPE_CHECKING:
    from evenflow.core.segments import Segment


class _Block(NamedTuple):
    segment: Segment
    start: int
    nbytes: int


class _Blocks(dict[int, _Block]):
    """Where each shared buffer lies, by its id."""

    nbytes = 0  # of them all

    def add(self, buffer: Buffer, block: _Block) -> None:
        self[id(buffer)] = block
        self.nbytes += block.nbytes
        weakref.finalize(buffer, self._remove, id(buffer)).atexit = False

    def _remove(self, key: int) -> None:
        self.nbytes -= self.pop(key).nbytes


_BLOCKS = _Blocks()


@op(METHOD)
def is_shared(input: Tensor) -> bool:
    """Whether `share_memory_` has moved the tensor's storage."""
    return id(input._buffer) in _BLOCKS


@op(METHOD)
def share_memory_(input: Tensor) -> Tensor:
    """Move the tensor and its base to memory that `multiprocessing` shares. Other views keep the old memory.

    A tensor on a GPU stays as it is.
    """
    from evenflow.core.segments import ALLOCATOR

    old = input._buffer
    if backend_of(input.device).is_host and not input.is_meta and not is_shared(input):
        new = _buffer_on(_Block(*ALLOCATOR.block(old.nbytes, _BLOCKS.nbytes), old.nbytes), input.device)
        new[:] = host_array(input.untyped_storage()._bytes)
        for each in (input, input._base):
            if each is not None and each._buffer is old:
                each._buffer = new
        tensor_changed(old)
    return input


def _buffer_on(block: _Block, device: Device) -> Buffer:
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(SharedElements, SharedElements.by_reference)
    buffer = backend_of(device).from_host(np.frombuffer(block.segment, np.uint8, block.nbytes, block.start))
    _BLOCKS.add(buffer, block)
    note_export(buffer)
    return buffer


class SharedElements:
    """A shared tensor's elements in a pickle. `multiprocessing` sends where they are, and `pickle` their bytes."""

    def __init__(self, tensor: Tensor, as_bytes: Callable[[Tensor], Array]) -> None:
        self._tensor, self._as_bytes = tensor, as_bytes

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._as_bytes(self._tensor).__reduce_ex__(protocol)

    def by_reference(self) -> tuple[Any, ...]:
        tensor, meta = self._tensor, self._tensor._meta
        layout = meta.dtype, meta.shape, meta.strides, meta.device
        return _attached, (_BLOCKS[id(tensor._buffer)], layout, tensor._offset)


def _attached(block: _Block, layout: tuple[Any, ...], offset: int) -> Tensor:
    meta = meta_of(*layout)
    return view_of_buffer(_buffer_on(block, meta.device), meta, offset)
