"""What the backends that compute in host memory share: buffers are NumPy arrays of bytes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.shapes import Shape, replaced
from evenflow.runtime.interface import Access, Array, Backend, Buffer, Launch, Strided, snapshot
from evenflow.runtime.observer import CURRENT, OBSERVERS, observed_address, observed_read
from evenflow.runtime.shared import allocator
from evenflow.runtime.shared.host_sort import first_in_order
from evenflow.runtime.tracking import TRACKED, note_write


@functools.cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is dtypes.complex32:
        return np.dtype([("real", np.float16), ("imag", np.float16)])
    if dtype is dtypes.bfloat16 or dtype in dtypes.FLOAT8:
        importlib.import_module("ml_dtypes")  # it teaches NumPy these names
    return np.dtype(dtype.name)


def array_view(tensor: Strided, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """The tensor's memory under any shape and strides. NumPy checks that they stay inside the buffer."""
    dtype = numpy_dtype(tensor._meta.dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    steps = [
        stride * dtype.itemsize if size > 1 else dtype.itemsize for size, stride in zip(shape, strides, strict=True)
    ]
    return np.ndarray(shape, dtype, tensor._buffer, tensor._offset * dtype.itemsize, steps)


class _Borrowed(np.ndarray[Any, Any]):
    """Memory that came from outside, so that two buffers may hold the same bytes."""


class HostBackend(Backend):
    def allocator(self, nbytes: int) -> Callable[[], Buffer]:
        return allocator.allocator(nbytes)

    def retire(self, buffer: Buffer) -> None:
        allocator.POOL.retire(buffer)

    def from_host(self, memory: Array) -> Buffer:
        CURRENT.observer.filled(buffer := memory.view(_Borrowed))
        return buffer

    def to_host(self, tensor: Strided) -> Array:
        if OBSERVERS and (example := observed_read(tensor)) is not None:
            return example
        buffer, meta, offset = tensor._buffer, tensor._meta, tensor._offset
        if TRACKED:
            note_write(buffer)  # the caller may write to the array
        if meta.is_contiguous and meta.numel:  # the usual case, as in `item`, and NumPy finds these strides sooner
            return np.ndarray(meta.shape, numpy_dtype(meta.dtype), buffer, offset * meta.dtype.itemsize)
        return array_view(snapshot(tensor, meta), meta.shape, meta.strides)

    def address(self, buffer: Buffer) -> int:
        observed_address(buffer)
        note_write(buffer)
        return int(buffer.ctypes.data)

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def is_borrowed(self, buffer: Buffer) -> bool:
        return type(buffer) is _Borrowed

    def distance(self, first: Buffer, second: Buffer) -> int | None:
        if first is second:
            return 0
        if _Borrowed in (type(first), type(second)) and np.may_share_memory(first, second):
            return int(second.ctypes.data - first.ctypes.data)
        return None

    def shuffle(self, count: int) -> Launch:
        """The launch takes (order, words), and writes the integers below `count` after a Fisher-Yates shuffle.

        Step `i` swaps place `i` with place `i + words[i] % (count - i)`. There are `count - 1` words, of uint32.
        """

        def launch(order: Strided, words: Strided) -> int:
            places = list(range(count))
            for index, word in enumerate(self.to_host(words).tolist()):
                partner = index + word % (count - index)
                places[index], places[partner] = places[partner], places[index]
            self.to_host(order)[:] = places
            return 0

        return launch

    def sort(self, shape: Shape, dim: int, count: int, descending: bool, order: Access, keys: Access) -> Launch:
        def launch(out: Strided, source: Strided) -> int:
            values = array_view(source, shape, keys.strides).astype(numpy_dtype(dtypes.widened(keys.dtype)), copy=False)
            result = array_view(out, replaced(shape, dim, count), order.strides)
            result.swapaxes(dim, -1)[...] = first_in_order(values.swapaxes(dim, -1), count, descending)
            return 0

        return launch
