"""Runs a step many times as one launch, with no Python between the repeats. A recurrent layer is such a loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import raise_fault
from evenflow.engine.tensor import Tensor, allocate, view_of_buffer
from evenflow.fusion.schedule import Schedule, schedule_of
from evenflow.fusion.tracing import trace
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Launch, Step, snapshot

_SCHEDULES: dict[Hashable, Schedule] = plans.new_cache()
_LOOPS: dict[Hashable, tuple[Launch, Schedule]] = plans.new_cache()


def repeat(step: Callable[..., None], count: int, moving: Sequence[tuple[Tensor, int]], *settings: Hashable) -> None:
    """Call `step(*tensors, *settings)` `count` times, with each tensor moved on by its distance after each.

    The step writes its results to its tensors, which are not complex. It is traced once, as a `replayed` function is.
    """
    tensors, distances = [snapshot(tensor) for tensor, _ in moving], tuple([distance for _, distance in moving])
    for tensor, distance in zip(tensors, distances, strict=True):
        view_of_buffer(tensor._buffer, tensor._meta, tensor._offset + (count - 1) * distance)  # a check of the bounds
    key, arguments = (step, tuple([tensor._meta for tensor in tensors]), settings), [*tensors, *settings]
    if (loop := _LOOPS.get((key, distances, count))) is None:
        schedule = _SCHEDULES.get(key) or plans.remember(_SCHEDULES, key, schedule_of(trace(step, arguments)))
        strides = distances + (0,) * (len(settings) + len(schedule.buffers) + len(schedule.constants))
        steps = [
            Step(launch, [place._replace(stride=strides[place.argument]) for place in places])
            for launch, places in schedule.steps
        ]
        backend = backend_of(tensors[0]._meta.device)
        chain = backend.expecting(backend.chain(steps, len(strides), count), [None] * len(strides))
        loop = plans.remember(_LOOPS, (key, distances, count), (chain, schedule))
    launch, schedule = loop
    if faults := launch(*arguments, *map(allocate, schedule.buffers), *schedule.constants):
        raise_fault(step.__name__, faults)
