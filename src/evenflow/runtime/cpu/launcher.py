"""A launch as data: a list of calls of compiled kernels, which `entry.py` runs in one native loop."""

from __future__ import annotations

import array
import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta
from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu import entry, pool
from evenflow.runtime.interface import (
    MAX_OPERANDS,
    Access,
    Launch,
    Source,
    Step,
    Strided,
    checked_launch,
    snapshot,
    written_by,
)
from evenflow.runtime.observer import OBSERVERS
from evenflow.runtime.shared import allocator
from evenflow.runtime.tracking import TRACKED

TEMPORARY = -1  # as the argument of a `Place`: memory that lasts for one run of a chain
_ADDRESSES = tuple(map(id, (snapshot, Strided, np.ndarray, TRACKED, checked_launch)))
_ARGUMENT_WORDS, _FIRST_IS_WRITTEN = len(entry.Argument), entry.Header.ARGUMENTS + entry.Argument.IS_WRITTEN
_NO_OBSERVERS: list[object] = []

# An operand of a call: a slot, a byte offset, and the bytes that each repeat moves it. Slot 0 is the temporary, and the
# launch's arguments follow.
_Place = tuple[int, int, int]
# The kernel's address, its number of tasks, whether it uses the pool, its operands, and its parameters.
_Call = tuple[int, int, bool, Sequence[_Place], Sequence[int]]


class NativeLaunch:
    """`codes` say how to unbox each argument. The calls run in order, `repeats` times over."""

    __slots__ = ("_trusting", "calls", "codes", "origin", "repeats", "temporary_bytes")

    def __init__(
        self, codes: Sequence[int], calls: Sequence[_Call], temporary_bytes: int = 0, repeats: int = 1
    ) -> None:
        if len(codes) > MAX_OPERANDS:
            raise RuntimeError(f"a kernel takes at most {MAX_OPERANDS} operands; got {len(codes)}")
        self.codes, self.calls, self.temporary_bytes, self.repeats = codes, calls, temporary_bytes, repeats
        self._trusting: Launch | None = None

    def __call__(self, *arguments: Any) -> int:
        if self._trusting is None:
            self._trusting = self.bound([None] * len(self.codes), is_observable=False)
        return self._trusting(*arguments)

    def bound(self, specs: Sequence[object], is_observable: bool = True) -> Launch:
        """The builtin that runs it. An argument whose spec is a `Meta` must still have that meta."""
        allocate = allocator.allocator(self.temporary_bytes) if self.temporary_bytes else None
        observers = OBSERVERS if is_observable else _NO_OBSERVERS
        words = [*_ADDRESSES, id(observers), 0, id(allocate) if allocate else 0, self.repeats, len(self.calls)]
        for code, spec in zip(self.codes, specs, strict=True):
            words += (code, id(spec), spec.nbytes, 0) if type(spec) is Meta else (code, 0, 0, 0)
        for position in written_by(self, len(specs)):
            words[_FIRST_IS_WRITTEN + position * _ARGUMENT_WORDS] = 1
        for kernel, tasks, use_pool, places, parameters in self.calls:
            words += (kernel, tasks, use_pool, len(places), len(parameters), *sum(places, ()), *parameters)
            if use_pool:
                words[entry.Header.POOL] = pool.state_address()
        return entry.bound_to(array.array("q", words).tobytes(), self if is_observable else None, specs, allocate)


def launcher(
    kernel: int, operands: Sequence[Access], parameters: Sequence[int], tasks: int, use_pool: bool
) -> NativeLaunch:
    """The launch of one kernel. With `use_pool` it runs without the GIL, and only then has scratch memory."""
    codes = [_unboxing(dtype, source) for dtype, _, source in operands]
    return NativeLaunch(codes, [(kernel, tasks, use_pool, (), parameters)])


@functools.cache
def _unboxing(dtype: DType, source: Source) -> int:
    if source is Source.MEMORY:
        return dtype.itemsize
    return entry.IGNORED if source is Source.POSITION else entry.FLOAT if dtype.is_floating_point else entry.INTEGER


def can_chain(steps: Sequence[Step], arguments: int) -> bool:
    for launch, _ in steps:
        if type(launch) is not NativeLaunch or launch.repeats > 1:
            return False
    return arguments <= MAX_OPERANDS


def chained(steps: Sequence[Step], arguments: int, temporary_bytes: int = 0, repeats: int = 1) -> NativeLaunch:
    """One launch that runs steps of which `can_chain` holds. The temporaries of the steps lie after its own."""
    codes, calls = [entry.IGNORED] * (1 + arguments), []
    own = total = ceil_div(temporary_bytes, 64) * 64
    for step, operands in steps:
        launch = cast(NativeLaunch, step)
        outer = [(0, own, 0)]
        for code, (argument, offset, stride) in zip(launch.codes, operands, strict=True):
            codes[1 + argument] = code
            outer.append((1 + argument, offset * code, stride * code))
        for kernel, tasks, use_pool, inner, parameters in launch.calls:
            places = inner and [(outer[slot][0], outer[slot][1] + offset, outer[slot][2]) for slot, offset, _ in inner]
            calls.append((kernel, tasks, use_pool, places or outer[1:], parameters))
        total = max(total, own + launch.temporary_bytes)
    return NativeLaunch(codes[1:], calls, total, repeats)
