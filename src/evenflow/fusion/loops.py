"""Runs a step many times as one launch, with no Python between the repeats. A recurrent layer is such a loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from evenflow.core.meta import Meta
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import raise_fault
from evenflow.engine.tensor import Tensor, view_of_buffer, wrap_buffer
from evenflow.fusion.tracing import real_meta, trace
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Launch, Place, Step, snapshot


class _Body(NamedTuple):
    """The launches of one step. After the step's tensors, they take an argument from each of `extras`."""

    steps: Sequence[Step]
    extras: Sequence[Callable[[], object]]


_BODIES: dict[Hashable, _Body] = plans.new_cache()
_LOOPS: dict[Hashable, tuple[Launch, _Body]] = plans.new_cache()


def repeat(step: Callable[..., object], count: int, moving: Sequence[tuple[Tensor, int]], *settings: Hashable) -> None:
    """Call `step(*tensors, *settings)` `count` times, with each tensor moved on by its distance after each.

    The step writes its results to its tensors, which are real. It is traced once, as a `replayed` function is.
    """
    tensors, distances = [snapshot(tensor) for tensor, _ in moving], tuple([distance for _, distance in moving])
    for tensor, distance in zip(tensors, distances, strict=True):
        view_of_buffer(tensor._buffer, tensor._meta, tensor._offset + (count - 1) * distance)  # a check of the bounds
    metas = tuple([tensor._meta for tensor in tensors])
    key = step, metas, distances, settings
    if (loop := _LOOPS.get((key, count))) is None:
        body = _BODIES.get(key) or plans.remember(_BODIES, key, _body(step, [*tensors, *settings], distances))
        launch = backend_of(metas[0].device).chain(body.steps, len(tensors) + len(body.extras), count)
        loop = plans.remember(_LOOPS, (key, count), (launch, body))
    launch, body = loop
    if faults := launch(*tensors, *[make() for make in body.extras]):
        raise_fault(step.__name__, faults)


def _body(step: Callable[..., object], arguments: Sequence[Any], distances: Sequence[int]) -> _Body:
    placeholders, calls, _ = trace(step, arguments)
    starts = {
        each._buffer: Place(n, each._offset, distances[n]) for n, each in enumerate(placeholders[: len(distances)])
    }
    extras: list[Callable[[], object]] = []

    def place_of(operand: Any) -> Place:
        if not isinstance(operand, Tensor):
            extras.append(lambda: operand)
            return Place(len(distances) + len(extras) - 1)
        if operand._buffer not in starts:
            extras.append(_temporary(operand._buffer.allocate, real_meta(operand._meta)))
            starts[operand._buffer] = Place(len(distances) + len(extras) - 1)
        start = starts[operand._buffer]
        return start._replace(offset=operand._offset - start.offset)

    return _Body([Step(launch, list(map(place_of, operands))) for launch, operands in calls], extras)


def _temporary(allocate: Callable[[], object], meta: Meta) -> Callable[[], Tensor]:
    return lambda: wrap_buffer(allocate(), meta, 0)
