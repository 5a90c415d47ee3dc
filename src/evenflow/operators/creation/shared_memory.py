"""Memory that other processes can reach."""

from __future__ import annotations

import mmap
import weakref
from typing import Any

import numpy as np

from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.interop import host_array
from evenflow.runtime import backend_of
from evenflow.runtime.observer import tensor_changed
from evenflow.runtime.tracking import note_export

_SHARED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # buffers, by their id


@op(METHOD)
def is_shared(input: Tensor) -> bool:
    """Whether `share_memory_` has moved the tensor's storage."""
    return id(input._buffer) in _SHARED


@op(METHOD)
def share_memory_(input: Tensor) -> Tensor:
    """Move the tensor and its base to memory that forked processes share. Other views keep the old memory.

    A tensor on a GPU stays as it is.
    """
    old = input._buffer
    if backend_of(input.device).is_host and not is_shared(input):
        memory = np.frombuffer(mmap.mmap(-1, max(old.nbytes, 1)), np.uint8, old.nbytes)
        memory[:] = host_array(input.untyped_storage()._bytes)
        new = backend_of(input.device).from_host(memory)
        _SHARED[id(new)] = new
        note_export(new)
        for each in (input, input._base):
            if each is not None and each._buffer is old:
                each._buffer = new
        tensor_changed(old)
    return input


@op(METHOD)
def pin_memory(input: Tensor) -> Tensor:
    """The tensor itself: memory is never pinned."""
    return input


@op(METHOD)
def is_pinned(input: Tensor) -> bool:
    """False: memory is never pinned."""
    return False
