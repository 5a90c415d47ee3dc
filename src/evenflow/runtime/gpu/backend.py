"""The backend of one GPU: its driver's memory, and the table of families."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from evenflow.runtime.gpu.driver import DeviceBuffer, Driver, require_own_process
from evenflow.runtime.gpu.gemm import plan_contraction
from evenflow.runtime.gpu.map import plan_map
from evenflow.runtime.gpu.reduce import plan_reduce, plan_scan
from evenflow.runtime.gpu.scatter import plan_scatter
from evenflow.runtime.gpu.sort import plan_sort
from evenflow.runtime.interface import Array, Backend, Launch, Strided, snapshot
from evenflow.runtime.observer import CURRENT, OBSERVERS, observed_address, observed_read
from evenflow.runtime.shared.host import numpy_dtype


def _family(plan: Callable[..., Launch]) -> Callable[..., Launch]:
    def method(backend: GpuBackend, *arguments: Any) -> Launch:
        return plan(backend.driver, *arguments)

    return method


class GpuBackend(Backend):
    is_host = False

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def allocator(self, nbytes: int) -> Callable[[], DeviceBuffer]:
        return functools.partial(self.driver.allocate, nbytes)

    def from_host(self, memory: Array) -> DeviceBuffer:
        CURRENT.observer.filled(buffer := self.driver.uploaded(memory))
        return buffer

    def to_host(self, tensor: Strided) -> Array:
        if OBSERVERS and (example := observed_read(tensor)) is not None:
            return example
        tensor = snapshot(tensor)
        meta = tensor._meta
        dtype = numpy_dtype(meta.dtype)
        if not meta.numel:
            return np.empty(meta.shape, dtype)
        start, length = tensor._offset + meta.first, meta.last - meta.first + 1
        span = self.driver.downloaded(tensor._buffer, start * dtype.itemsize, length * dtype.itemsize)
        steps = [stride * dtype.itemsize * (size > 1) for size, stride in zip(meta.shape, meta.strides, strict=True)]
        return np.ndarray(meta.shape, dtype, span, -meta.first * dtype.itemsize, steps)

    def address(self, buffer: DeviceBuffer) -> int:
        observed_address(buffer)
        return self.driver.address(buffer.memory)

    def distance(self, first: DeviceBuffer, second: DeviceBuffer) -> int | None:
        return 0 if first is second else None

    def is_borrowed(self, buffer: DeviceBuffer) -> bool:
        return False

    def synchronize(self) -> None:
        require_own_process()
        self.driver.synchronize()

    map = _family(plan_map)
    reduce = _family(plan_reduce)
    scan = _family(plan_scan)
    scatter = _family(plan_scatter)
    sort = _family(plan_sort)
    contract = _family(plan_contraction)
