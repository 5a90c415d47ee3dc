"""Turns a trace into a schedule: its launches as the steps of one chain, and the memory that they need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflow.core.meta import Meta, packed_meta
from evenflow.core.shapes import ceil_div
from evenflow.engine.tensor import Tensor
from evenflow.fusion.tracing import Trace, real_meta
from evenflow.runtime.interface import Place, Step
from evenflow.runtime.shared.recording import PlaceholderBuffer


class Result(NamedTuple):
    """A tensor that the function returns, in one of the new buffers."""

    buffer: int
    meta: Meta
    offset: int


class Schedule(NamedTuple):
    """The steps take the function's arguments, then a new tensor for each of `buffers`, and then the constants."""

    steps: Sequence[Step]
    buffers: Sequence[Meta]
    constants: Sequence[Any]
    results: Sequence[Any]  # each is a `Result` or a constant


def schedule_of(trace: Trace) -> Schedule:
    arguments, calls, returned = trace
    results = [returned] if isinstance(returned, Tensor) else returned or ()
    starts = {each._buffer: Place(n, each._offset) for n, each in enumerate(arguments) if isinstance(each, Tensor)}
    homes, buffers = _assign_buffers([*(operands for _, operands in calls), results], set(starts))
    starts |= {buffer: Place(len(arguments) + home) for buffer, home in homes.items()}
    constants: list[Any] = []

    def place_of(operand: Any) -> Place:
        if isinstance(operand, Tensor):
            return Place(starts[operand._buffer].argument, operand._offset - starts[operand._buffer].offset)
        constants.append(operand)
        return Place(len(arguments) + len(buffers) + len(constants) - 1)

    def result_of(value: Any) -> Any:
        if isinstance(value, Tensor) and value._buffer not in homes:
            raise TypeError("a replayed function may not return a view of its arguments")
        return (
            Result(homes[value._buffer], real_meta(value._meta), value._offset) if isinstance(value, Tensor) else value
        )

    steps = [Step(launch, list(map(place_of, operands))) for launch, operands in calls]
    return Schedule(steps, buffers, constants, list(map(result_of, results)))


def _assign_buffers(
    uses: Sequence[Sequence[Any]], given: set[PlaceholderBuffer]
) -> tuple[dict[PlaceholderBuffer, int], list[Meta]]:
    """The real buffer behind each placeholder's, and the metas of those. The last entry of `uses` holds the results.

    Temporaries that are not needed at the same time share a buffer, which saves memory and keeps them in the cache.
    """
    tensors = [[each for each in used if isinstance(each, Tensor) and each._buffer not in given] for used in uses]
    last_use = {each._buffer: number for number, used in enumerate(tensors) for each in used}
    homes: dict[PlaceholderBuffer, int] = {}
    buffers: list[Meta] = []
    free: list[int] = []
    for number, used in enumerate(tensors):
        for tensor in used:
            if tensor._buffer in homes:
                continue
            meta = real_meta(tensor._meta)
            count = ceil_div(tensor._buffer.nbytes, meta.dtype.itemsize)
            # A result outlives the call, so it may only take over a buffer of its own size.
            is_result = last_use[tensor._buffer] == len(uses) - 1
            fitting = [
                n for n in free if buffers[n].dtype is meta.dtype and (not is_result or buffers[n].numel == count)
            ]
            _, home = min([(abs(buffers[n].numel - count), n) for n in fitting], default=(0, len(buffers)))
            if fitting:
                free.remove(home)
                count = max(count, buffers[home].numel)
            buffers[home : home + 1] = [packed_meta(meta.dtype, (count,), meta.device)]
            homes[tensor._buffer] = home
        free += sorted({homes[each._buffer] for each in used if last_use[each._buffer] == number < len(uses) - 1})
    return homes, buffers
