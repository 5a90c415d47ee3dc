"""Caches the launches of a function, so that its Python runs at most twice for each combination of metas.

A convolution or a norm is many lines of Python between a few launches, and the operands' metas alone decide which
launches. So the function is traced once, and later calls only allocate and launch. Many shapes never come again, so a
first call just runs it, and the second traces.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from evenflow.core.checking import CHECKING
from evenflow.engine.autograd.grad_mode import call_in_mode
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.checked_mode import checked
from evenflow.engine.tensor import Tensor, wrap_buffer
from evenflow.fusion.schedule import Schedule, schedule_of
from evenflow.fusion.tracing import trace
from evenflow.runtime.interface import Strided, snapshot

F = TypeVar("F", bound=Callable[..., Any])


def replayed(function: F) -> F:
    """Decorate a function of positional tensors and hashable settings that autograd does not see.

    It may not read an element, and a write to an argument does not bump its version. It returns a tensor, or a
    sequence of tensors and constants. If a kernel reports a fault, the function runs again without the replay.
    """
    schedules: dict[Hashable, Schedule | None] = plans.new_cache()

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        # The launches trust their operands, so they get snapshots, which no other thread can rebind.
        slots: list[Any] = [snapshot(each) if isinstance(each, Tensor) else each for each in arguments]
        key = tuple([each._meta if type(each) is Strided else each for each in slots])
        if (schedule := schedules.get(key)) is None:
            if key not in schedules:
                result = _directly(function, slots)
                plans.remember(schedules, key, None)
                return result
            schedule = schedules[key] = schedule_of(trace(function, slots))
        initial_slots, steps, get_result = schedule
        slots += initial_slots
        for new_tensors, launch, get_operands, dead_slots in steps:
            for slot, meta, allocate, source, scale, shift in new_tensors:
                if allocate:
                    slots[slot] = wrap_buffer(allocate(), meta, 0)
                else:
                    slots[slot] = wrap_buffer(slots[source]._buffer, meta, scale * slots[source]._offset + shift)
            if launch(*get_operands(slots)):
                return _directly(function, [snapshot(each) if isinstance(each, Tensor) else each for each in arguments])
            for slot in dead_slots:
                slots[slot] = None
        return get_result(slots)

    return cast(F, call)


def _directly(function: Callable[..., Any], slots: Sequence[Any]) -> Any:
    """Run the function as a replay would: on tensors of its own, unrecorded and unchecked."""
    arguments = [wrap_buffer(a._buffer, a._meta, a._offset) if type(a) is Strided else a for a in slots]
    with checked(False) if CHECKING.enabled else contextlib.nullcontext():
        return call_in_mode(False, function, *arguments)
