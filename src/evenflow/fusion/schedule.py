"""Turns a trace into a schedule: the launches in order, with the tensors to make before each and to free after it.

A running schedule keeps its values in a list of slots. The arguments come first, then constants and tensors.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflow.core.meta import Meta
from evenflow.engine.kernels import skip
from evenflow.engine.tensor import Tensor, view_of_buffer
from evenflow.fusion.tracing import Trace, real_meta
from evenflow.runtime.interface import Launch


class NewTensor(NamedTuple):
    """A tensor to put in a slot. It gets a new buffer, or else views the slot `source` at `scale * offset + shift`."""

    slot: int
    meta: Meta
    allocate: Callable[[], object] | None
    source: int
    scale: int  # 2 for a part of a complex source
    shift: int


class Step(NamedTuple):
    new_tensors: Sequence[NewTensor]
    launch: Launch
    get_operands: Callable[[list[Any]], Any]
    dead_slots: Sequence[int]  # no later step reads these, so their memory can be freed


class Schedule(NamedTuple):
    initial_slots: Sequence[Any]  # the slots after the arguments: a constant, or None where a tensor will go
    steps: Sequence[Step]
    get_result: Callable[[list[Any]], Any]


def schedule_of(trace: Trace) -> Schedule:
    return _Scheduler(trace.arguments).schedule(trace.calls, trace.result)


class _Scheduler:
    def __init__(self, arguments: Sequence[Any]) -> None:
        self._argument_count, self._slots = len(arguments), list(arguments)
        self._pending: list[NewTensor] = []
        # For each buffer, the slots of the tensors that view it. Later ones are made from the first.
        self._aliases = {each._buffer: [slot] for slot, each in enumerate(arguments) if isinstance(each, Tensor)}

    def schedule(self, calls: Sequence[tuple[Launch, Sequence[Any]]], result: Any) -> Schedule:
        results = [result] if isinstance(result, Tensor) else result
        last_use = {
            each._buffer: number
            for number, (_, operands) in enumerate([*calls, (skip, results)])
            for each in operands
            if isinstance(each, Tensor)
        }
        steps = []
        for number, (launch, operands) in enumerate(calls):
            get_operands = _getter([self._slot(each, is_result=False) for each in operands])
            used = {each._buffer for each in operands if isinstance(each, Tensor)}
            dead_slots = [slot for buffer in used if last_use[buffer] == number for slot in self._aliases[buffer]]
            steps.append(Step(self._take_pending(), launch, get_operands, dead_slots))
        chosen = [self._slot(each, is_result=True) for each in results]
        if self._pending:
            steps.append(Step(self._take_pending(), skip, _getter([]), ()))
        initial_slots = [None if isinstance(each, Tensor) else each for each in self._slots[self._argument_count :]]
        return Schedule(
            initial_slots, steps, operator.itemgetter(*chosen) if results is not result else _getter(chosen)
        )

    def _take_pending(self) -> list[NewTensor]:
        taken, self._pending = self._pending, []
        return taken

    def _slot(self, operand: Any, is_result: bool) -> int:
        if not isinstance(operand, Tensor):
            return self._new_slot(operand)
        buffer, meta = operand._buffer, operand._meta
        if buffer not in self._aliases:
            start = view_of_buffer(buffer, meta.restrided((0,), (1,)), 0) if operand._offset else operand
            self._aliases[buffer] = [self._new_slot(start)]
            self._pending.append(NewTensor(self._aliases[buffer][0], real_meta(start._meta), buffer.allocate, 0, 0, 0))
        source, *_ = aliases = self._aliases[buffer]
        scale = self._slots[source]._meta.dtype.itemsize // meta.dtype.itemsize
        assert scale or buffer.allocate, "an argument's offset need not be a whole number of wider elements"
        # A launch has its own shape and strides, so any tensor that starts at the same place can serve as its operand.
        for slot in aliases:
            known = self._slots[slot]
            if (known._offset, known._meta.dtype) == (operand._offset, meta.dtype) and (
                not is_result or (known._meta is meta and slot >= self._argument_count)
            ):
                return slot
        aliases.append(slot := self._new_slot(operand))
        self._pending.append(
            NewTensor(slot, real_meta(meta), None, source, scale, operand._offset - scale * self._slots[source]._offset)
        )
        return slot

    def _new_slot(self, value: Any) -> int:
        self._slots.append(value)
        return len(self._slots) - 1


def _getter(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """Like `itemgetter`, but it returns a sequence for one slot or none too."""
    return operator.itemgetter(*slots) if len(slots) > 1 else lambda values: [values[slot] for slot in slots]
