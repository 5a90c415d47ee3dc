"""`profile`, and the schedules that make it record only some steps of a long run."""

from __future__ import annotations

import contextlib
import enum
import os
import socket
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from evenflow.profiler._events import EventList
from evenflow.profiler._recorder import Recorder, record_function


class ProfilerActivity(enum.Enum):
    """Where time is measured. evenflow measures it on the host."""

    CPU = 0
    XPU = 1
    CUDA = 2


class ProfilerAction(enum.Enum):
    """What the profiler does in one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def supported_activities() -> set[ProfilerActivity]:
    """The activities that can be measured: only the CPU's."""
    return {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """A function from a step's number to its action. A cycle waits, warms up and records; `repeat=0` never ends."""
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise AssertionError("schedule: `active` must be positive, and the other counts not negative")
    period = wait + warmup + active

    def action(step: int) -> ProfilerAction:
        cycle, phase = divmod(step - skip_first + wait * bool(skip_first_wait), period)
        if step < skip_first or 0 < repeat <= cycle or phase < wait:
            return ProfilerAction.NONE
        if phase < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if phase == period - 1 else ProfilerAction.RECORD

    return action


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each cycle's trace into a folder, under the names that TensorBoard looks for."""

    def write(profiler: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        profiler.export_chrome_trace(Path(dir_name, f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}"))

    return write


class profile:
    """A context manager that records the ops of this thread.

    With a `schedule`, call `step` after each iteration. `on_trace_ready(profiler)` runs at the end of each cycle.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,  # in PyTorch too, this affects only TorchScript
        acc_events: bool = False,
    ) -> None:
        if activities is not None and ProfilerActivity.CPU not in activities:
            raise NotImplementedError("profile: evenflow measures time on the host; include ProfilerActivity.CPU")
        self.schedule, self.on_trace_ready, self.step_num = schedule, on_trace_ready, 0
        self._options, self._accumulates = (record_shapes, profile_memory, with_stack, with_flops), acc_events
        self._recorder: Recorder | None = None
        self._is_in_cycle = False
        self._step = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def current_action(self) -> ProfilerAction:
        """What the schedule says of this step."""
        return self.schedule(self.step_num) if self.schedule else ProfilerAction.RECORD

    def _is_recording(self) -> bool:
        return self.current_action in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)

    def start(self) -> None:
        """Begin recording, or follow the schedule from here."""
        if not self._is_recording():
            return
        if self._recorder is None or not (self._is_in_cycle or self._accumulates):
            self._recorder = Recorder(*self._options)
        self._is_in_cycle = True
        self._step.enter_context(self._recorder)
        if self.schedule:
            self._step.enter_context(record_function("ProfilerStep*"))

    def stop(self) -> None:
        """End recording."""
        self._step.close()
        if self._is_in_cycle:
            self._is_in_cycle = False
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Go on to the next step of the schedule."""
        ends_cycle = self.current_action is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        if self.schedule:
            self._step.close()
            if ends_cycle or not self._is_recording():
                self.stop()
            self.start()

    def events(self) -> EventList:
        """The events of the latest cycle."""
        return self._recorder.events if self._recorder else EventList()

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        """The events, summed by name. Its `table` method prints them."""
        return self.events().key_averages(group_by_input_shape, group_by_stack_n)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in the JSON format that Perfetto opens."""
        self.events().export_chrome_trace(path)
