"""The backend of one GPU: its driver's memory, and the table of families."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.core.callers import users_line
from evenflow.core.checking import CHECKING
from evenflow.runtime.gpu.driver import DeviceBuffer, Driver
from evenflow.runtime.gpu.faults import Pending
from evenflow.runtime.gpu.gemm import plan_contraction, plan_half_product
from evenflow.runtime.gpu.map import plan_map
from evenflow.runtime.gpu.reduce import plan_reduce, plan_scan
from evenflow.runtime.gpu.scatter import plan_scatter
from evenflow.runtime.gpu.sort import plan_sort
from evenflow.runtime.interface import Array, Backend, Launch, Step, Strided, snapshot
from evenflow.runtime.observer import CURRENT, OBSERVERS, observed_address, observed_read
from evenflow.runtime.shared.host import numpy_dtype


def _family(plan: Callable[..., Launch | None]) -> Callable[..., Any]:
    def method(backend: GpuBackend, *arguments: Any) -> Launch | None:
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

    def from_pinned(self, memory: Array) -> DeviceBuffer:
        CURRENT.observer.filled(buffer := self.driver.uploaded(memory, stays_unchanged=True))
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
        self.driver.synchronize()

    def chain_raising_later(self, steps: Sequence[Step], arguments: int, error: Callable[[], Exception]) -> Launch:
        def launch(*given: Any) -> int:
            calls = [(step, [given[place.argument] for place in places]) for step, places in steps]
            if CHECKING.enabled:
                return any(step(*operands) for step, operands in calls)
            flag = self.driver.new_flag()
            for step, operands in calls:
                step(*operands, flag=flag)
            self.driver.fault_log.add(Pending(flag, error, users_line()))
            if self.driver.fault_log.is_full():
                self.driver.synchronize()
            return 0

        launch.origin = "chain", (steps, arguments)  # type: ignore[attr-defined]
        return launch

    map = _family(plan_map)
    reduce = _family(plan_reduce)
    scan = _family(plan_scan)
    scatter = _family(plan_scatter)
    sort = _family(plan_sort)
    contract = _family(plan_contraction)
    fused_contract = _family(plan_half_product)
