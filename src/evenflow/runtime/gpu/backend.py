"""The backend of one GPU: its runtime's memory, and the table of families."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from evenflow.runtime.gpu.driver import Block, Runtime, require_own_process
from evenflow.runtime.gpu.gemm import plan_contraction
from evenflow.runtime.gpu.map import plan_map
from evenflow.runtime.gpu.reduce import plan_reduce, plan_scan
from evenflow.runtime.gpu.scatter import plan_scatter
from evenflow.runtime.gpu.sort import plan_sort
from evenflow.runtime.interface import Array, Backend, Launch, Strided
from evenflow.runtime.shared.host import numpy_dtype


def _family(plan: Callable[..., Launch]) -> Callable[..., Launch]:
    def method(backend: GpuBackend, *arguments: Any) -> Launch:
        return plan(backend.runtime, *arguments)

    return method


class GpuBackend(Backend):
    is_host = False

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def allocator(self, nbytes: int) -> Callable[[], Block]:
        return functools.partial(self.runtime.allocate, nbytes)

    def from_host(self, memory: Array) -> Block:
        return self.runtime.uploaded(memory)

    def to_host(self, tensor: Strided) -> Array:
        meta = tensor._meta
        dtype = numpy_dtype(meta.dtype)
        if not meta.numel:
            return np.empty(meta.shape, dtype)
        start, length = tensor._offset + meta.first, meta.last - meta.first + 1
        span = self.runtime.downloaded(tensor._buffer, start * dtype.itemsize, length * dtype.itemsize)
        steps = [stride * dtype.itemsize * (size > 1) for size, stride in zip(meta.shape, meta.strides, strict=True)]
        return np.ndarray(meta.shape, dtype, span, -meta.first * dtype.itemsize, steps)

    def address(self, buffer: Block) -> int:
        return self.runtime.address(buffer.memory)

    def distance(self, first: Block, second: Block) -> int | None:
        return 0 if first is second else None

    def is_borrowed(self, buffer: Block) -> bool:
        return False

    def synchronize(self) -> None:
        require_own_process()
        self.runtime.synchronize()

    map = _family(plan_map)
    reduce = _family(plan_reduce)
    scan = _family(plan_scan)
    scatter = _family(plan_scatter)
    sort = _family(plan_sort)
    contract = _family(plan_contraction)
