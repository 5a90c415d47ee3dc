"""The Fisher-Yates shuffle. Each swap depends on those before it, so no family of kernels can express it."""

from __future__ import annotations

from evenflow.core.dtypes import int64, uint32
from evenflow.runtime.cpu.builder import loop
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.interface import Access, Launch

_LONG = 1 << 16  # elements; other Python threads should run meanwhile


def plan_shuffle(count: int) -> Launch:
    return launcher(compiled(write_shuffle), [Access(int64, (1,)), Access(uint32, (1,))], [count], 1, count > _LONG)


def write_shuffle() -> None:
    def body(kernel: Kernel) -> None:
        (count,), order, words = kernel.take(1), kernel.operand(0, int64), kernel.operand(1, uint32)
        for index in loop(0, count):
            order[index] = index
        for index in loop(0, count - 1):
            partner = index + words[index].to(int64) % (count - index)
            order[index], order[partner] = order[partner], order[index]

    define_kernel(body)
