"""One plan for a whole function of kernels.

A convolution or a norm is many lines of Python between a few launches, and which launches follows from the operands'
metas alone. So the function runs once, on tensors without memory. From then on a call only allocates and launches.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from evenflow.core.meta import Meta, meta_of
from evenflow.engine.autograd.grad_mode import call_in_mode
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.checked_mode import checked
from evenflow.engine.kernels import skip
from evenflow.engine.tensor import Tensor, view_of_buffer, wrap_buffer
from evenflow.runtime.interface import Launch
from evenflow.runtime.shared.recording import TAPE, Promise, StandIn, stand_in_for

F = TypeVar("F", bound=Callable[..., Any])


class _Window(NamedTuple):
    """A tensor to put in a slot: on a new buffer, or else `shift` elements after the tensor in the slot `source`."""

    slot: int
    meta: Meta
    allocate: Callable[[], object] | None
    source: int
    shift: int


class _Step(NamedTuple):
    windows: Sequence[_Window]
    launch: Launch
    pick: Callable[[list[Any]], Any]  # the launch's operands, from the slots
    finished: Sequence[int]  # the slots whose memory is free after it


class _Script(NamedTuple):
    """The slots are the arguments, and then `rest`: constants, and places for tensors."""

    rest: Sequence[Any]
    steps: Sequence[_Step]
    answer: Callable[[list[Any]], Any]


def replayed(function: F) -> F:
    """For a function that autograd does not see, of positional tensors and hashable settings.

    It may not read an element, and a write to an argument is not counted. It returns a tensor, or a sequence of
    tensors and constants. If a kernel reports a fault, the function runs again as it is written.
    """
    scripts: dict[Hashable, _Script] = plans.new_cache()

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = tuple([each._meta if isinstance(each, Tensor) else each for each in arguments])
        rest, steps, answer = scripts.get(key) or plans.remember(scripts, key, _rehearsed(function, arguments))
        slots = [*arguments, *rest]
        for windows, launch, pick, finished in steps:
            for slot, meta, allocate, source, shift in windows:
                if allocate:
                    slots[slot] = wrap_buffer(allocate(), meta, 0)
                else:
                    slots[slot] = wrap_buffer(slots[source]._buffer, meta, slots[source]._offset + shift)
            if launch(*pick(slots)):
                return call_in_mode(False, function, *arguments)
            for slot in finished:
                slots[slot] = None
        return answer(slots)

    return cast(F, call)


def _rehearsed(function: Callable[..., Any], arguments: Sequence[Any]) -> _Script:
    stand_ins = list(map(_stand_in, arguments))
    outer, TAPE.calls = getattr(TAPE, "calls", []), []
    try:
        with checked(False):
            answer = call_in_mode(False, function, *stand_ins)
        return _Writer(stand_ins).script(TAPE.calls, answer)
    finally:
        TAPE.calls = outer


def _stand_in(argument: Any) -> Any:
    """A tensor's buffer is just long enough for it, so whatever window fits that fits any tensor of its meta."""
    if isinstance(argument, Meta):
        return meta_of(argument.dtype, argument.shape, argument.strides, stand_in_for(argument.device))
    if not isinstance(argument, Tensor):
        return argument
    meta = argument._meta
    return view_of_buffer(Promise((meta.last - meta.first + 1) * meta.dtype.itemsize), _stand_in(meta), -meta.first)


def _real(meta: Meta) -> Meta:
    return meta_of(meta.dtype, meta.shape, meta.strides, cast(StandIn, meta.device).real)


class _Writer:
    def __init__(self, arguments: Sequence[Any]) -> None:
        self._count, self._slots = len(arguments), list(arguments)
        self._windows: list[_Window] = []
        # The slots on each buffer. The first is the one that the others are made from.
        self._family = {each._buffer: [slot] for slot, each in enumerate(arguments) if isinstance(each, Tensor)}

    def script(self, calls: Sequence[tuple[Launch, Sequence[Any]]], answer: Any) -> _Script:
        results = [answer] if isinstance(answer, Tensor) else answer
        last_use = {
            each._buffer: number
            for number, (_, operands) in enumerate([*calls, (skip, results)])
            for each in operands
            if isinstance(each, Tensor)
        }
        steps = []
        for number, (launch, operands) in enumerate(calls):
            pick = _picker([self._slot(each, is_result=False) for each in operands])
            used = {each._buffer for each in operands if isinstance(each, Tensor)}
            finished = [slot for buffer in used if last_use[buffer] == number for slot in self._family[buffer]]
            steps.append(_Step(self._taken_windows(), launch, pick, finished))
        chosen = [self._slot(each, is_result=True) for each in results]
        if self._windows:
            steps.append(_Step(self._taken_windows(), skip, _picker([]), ()))
        rest = [None if isinstance(each, Tensor) else each for each in self._slots[self._count :]]
        return _Script(rest, steps, operator.itemgetter(*chosen) if results is not answer else _picker(chosen))

    def _taken_windows(self) -> list[_Window]:
        taken, self._windows = self._windows, []
        return taken

    def _slot(self, operand: Any, is_result: bool) -> int:
        if not isinstance(operand, Tensor):
            return self._added(operand)
        buffer, meta = operand._buffer, operand._meta
        if buffer not in self._family:
            start = view_of_buffer(buffer, meta.restrided((0,), (1,)), 0) if operand._offset else operand
            self._family[buffer] = [self._added(start)]
            self._windows.append(_Window(self._family[buffer][0], _real(start._meta), buffer.allocate, 0, 0))
        source, *_ = family = self._family[buffer]
        assert self._slots[source]._meta.dtype is meta.dtype, "offsets count elements of one dtype"
        # A launch has its own shape and strides, so any tensor that starts at the same place will do for it.
        for slot in family:
            known = self._slots[slot]
            if known._offset == operand._offset and (not is_result or (known._meta is meta and slot >= self._count)):
                return slot
        family.append(slot := self._added(operand))
        self._windows.append(_Window(slot, _real(meta), None, source, operand._offset - self._slots[source]._offset))
        return slot

    def _added(self, value: Any) -> int:
        self._slots.append(value)
        return len(self._slots) - 1


def _picker(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """`itemgetter`, but a sequence of any length."""
    return operator.itemgetter(*slots) if len(slots) > 1 else lambda values: [values[slot] for slot in slots]
