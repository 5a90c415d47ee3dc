"""What `compile` does: a thread's launches are put off, and run together when something needs their results.

The user's Python is untouched, so it behaves as in eager mode. Whatever could tell the difference makes the record run
first: a read on the host, another thread's launch, a fork, or a launch that cannot be put off.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from evenflow.core import system
from evenflow.core.callers import users_line
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import Position
from evenflow.fusion.executable import Executable
from evenflow.fusion.graph import Node
from evenflow.fusion.record import Record
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Buffer, Launch, Strided, origin_of, written_positions
from evenflow.runtime.observer import CURRENT, OBSERVERS, Observer, observing, settle_all
from evenflow.runtime.tracking import TRACKED, Notes, version_of

_MAX_CALLS = 4096
_MAX_HELD_BYTES = 1 << 30  # a record keeps its inputs alive, and a loop may load any number of them
_MAX_PLANS = 64
_NO_NOTES = Notes()
_SCALARS = (float, bool, Position, type(None))


class _Effects(NamedTuple):
    written: Collection[int] | None  # the positions of its operands, or None for any
    obstacle: str | None  # why it cannot be put off
    unused: Collection[int]  # a replayed function's chain is given the function's settings too


class _Sighting(NamedTuple):
    scalars: Sequence[str]
    versions: dict[int, object]  # of the buffers that may be weights, by number


class _Plan(NamedTuple):
    executable: Executable
    weights: Collection[int]
    scalars: Sequence[str]  # their reprs when it was made, which tell -0.0 from 0.0
    varying: Sequence[int]
    fixed: Sequence[int]


class Part(NamedTuple):
    """One record of a call, for `explain`."""

    launches: int
    executable: Executable
    cause: str  # of its running


_EFFECTS: dict[Launch, _Effects] = plans.new_cache()
_SEEN: dict[int, _Sighting] = plans.new_cache()  # a structure's first run, by its hash
_PLANS: dict[Hashable, _Plan] = plans.new_cache()


def _effects(launch: Launch) -> _Effects:
    if found := _EFFECTS.get(launch):
        return found
    if not hasattr(launch, "origin"):
        return plans.remember(_EFFECTS, launch, _Effects(None, "an op uses random numbers or complex numbers", ()))
    kernel, arguments = origin_of(launch)
    obstacle = "an op checks its indices or divisors" if Node(kernel, arguments, ()).can_fault else None
    unused = set(range(arguments[1])) if kernel == "chain" else set()
    unused.difference_update(place.argument for step in (arguments[0] if unused else ()) for place in step.operands)
    return plans.remember(_EFFECTS, launch, _Effects(set(written_positions(kernel, arguments)), obstacle, unused))


class Deferral(Observer):
    """With a list for `parts`, it fuses each record at first sight, and describes it there.

    For inference, `given` has the call's arguments. Any other buffer that stays the same is then taken for a weight.
    """

    def __init__(self, parts: list[Part] | None = None, given: Sequence[Strided] | None = None) -> None:
        self.packs_weights, self._given = given is not None, {id(each._buffer) for each in given or ()}
        self.launches = self.written_bytes = 0
        self._parts, self._lock = parts, threading.RLock()
        self._record = self._running = Record()
        # The host may use these at any time during the call.
        self._volatile: dict[int, weakref.ref[Buffer]] = {}

    def allocated(self, buffer: Buffer) -> None:
        self._record.allocated(buffer)

    def filled(self, buffer: Buffer) -> None:
        self._volatile[id(buffer)] = weakref.ref(buffer)

    def release(self, buffer: Buffer) -> None:
        self._make_way(buffer, True, "the host reads a tensor")
        self.filled(buffer)

    def beside(self, launch: Launch, arguments: Sequence[Any], cause: str = "an eager op uses a tensor") -> None:
        written = _effects(launch).written
        for position, each in enumerate(arguments):
            if isinstance(each, Strided):
                self._make_way(each._buffer, written is None or position in written, cause)

    def launch(self, launch: Launch, arguments: Sequence[Any]) -> int:
        self.launches += 1
        written, obstacle, unused = _effects(launch)
        if len(unused) == len(arguments):  # a chain with no steps, for an empty result
            return 0
        if unused:
            arguments = [None if position in unused else each for position, each in enumerate(arguments)]
        for position, each in enumerate(arguments):
            if isinstance(each, Strided):
                device, notes = each._meta.device, TRACKED.get(key := id(each._buffer), _NO_NOTES)
                if notes.is_exported or (key in self._volatile and self._volatile[key]() is each._buffer):
                    obstacle = "an op uses memory that the host can reach"
                elif notes.is_aliased and position in (written or ()):
                    obstacle = "an op writes to a slice of a storage"
            elif type(each) not in _SCALARS and not (type(each) is int and each.bit_length() < 64):
                obstacle = "an op may refuse its scalar"
        if obstacle or written is None or device.type == "meta":
            self.beside(launch, arguments, obstacle or "")
            return launch(*arguments)
        with self._lock:
            record = self._record
            if record.calls and device is not record.device:
                self.settle("the device changes")
            elif len(record.calls) >= _MAX_CALLS or record.held_bytes > _MAX_HELD_BYTES:
                self.settle("the record is full")
            self._record.device = device
            self._record.add(launch, arguments, written)
        return 0

    def _make_way(self, buffer: Buffer, is_write: bool, cause: str) -> None:
        # Another thread may be running the record. Then `settle` waits for it.
        is_aliased = is_write and TRACKED.get(id(buffer), _NO_NOTES).is_aliased
        if is_aliased or self._record.conflicts(buffer, is_write) or self._running.conflicts(buffer, is_write):
            self.settle(cause)
        if is_write:
            self._record.filled(buffer)

    def settle(self, cause: str = "other work needs all results") -> None:
        with self._lock:
            if not (record := self._record).calls:
                return
            self._running, self._record = record, Record()
            self.written_bytes += record.written_bytes
            try:
                self._run(record, cause)
            finally:
                self._running = self._record

    def _run(self, record: Record, cause: str) -> None:
        buffers, plan = record.buffers(), None
        try:
            plan = self._plan_for(record, buffers)
        finally:
            if plan is None:  # also if Ctrl-C stopped the compiler, as the ops have been promised
                record.run(buffers)
        if plan:
            plan.executable.launch([*record.inputs(buffers), *[record.scalars[number] for number in plan.varying]])
        if plan and self._parts is not None:
            self._parts.append(Part(len(record.calls), plan.executable, "{}, at {}:{}".format(cause, *users_line())))

    def _plan_for(self, record: Record, buffers: Sequence[Buffer | None]) -> _Plan | None:
        """The fused form of a record. There is none at first sight, as many shapes never come again."""
        structure = record.structure(buffers), self.packs_weights
        plan, scalars = _PLANS.get(structure), record.scalars
        if plan and all(repr(scalars[number]) == plan.scalars[number] for number in plan.fixed):
            return plan
        now, versions = list(map(repr, scalars)), self._versions(record)
        if plan:
            before, weights = plan.scalars, plan.weights
        elif (first := _SEEN.get(hash(structure))) or self._parts is not None:
            before, earlier = first or (now, versions)
            weights = {number for number, version in versions.items() if earlier.get(number) is version}
        else:
            plans.remember(_SEEN, hash(structure), _Sighting(now, versions))
            return None
        # A scalar that has not changed so far is taken for a constant, which an epilogue can hold.
        fixed = {number for number, (old, new) in enumerate(zip(before, now, strict=False)) if old == new}
        fixed.difference_update(plan.varying if plan else ())
        varying = [number for number in range(len(now)) if number not in fixed]
        executable = Executable(record.graph(buffers, varying, weights))
        return plans.remember(_PLANS, structure, _Plan(executable, weights, now, varying, sorted(fixed)), _MAX_PLANS)

    def _versions(self, record: Record) -> dict[int, object]:
        if not (self.packs_weights and backend_of(record.device).tracks_writes):
            return {}
        return {n: version_of(buffer) for n, buffer in record.only_read().items() if id(buffer) not in self._given}


@contextlib.contextmanager
def deferring(parts: list[Part] | None = None, given: Sequence[Strided] | None = None) -> Iterator[Deferral]:
    deferral = Deferral(parts, given)
    with plans.fast_paths_disabled(), observing(deferral):
        try:
            yield deferral
        finally:
            deferral.settle("the call ends")


def _forget_other_threads() -> None:
    OBSERVERS[:] = [each for each in OBSERVERS if each is CURRENT.observer or not isinstance(each, Deferral)]


system.at_fork(before=settle_all, after_in_child=_forget_other_threads)
