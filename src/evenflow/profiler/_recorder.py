"""The mode that times each op, each node of a backward pass and each compilation of a kernel."""

from __future__ import annotations

import contextlib
import inspect
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

from evenflow.core.pytree import tree_leaves
from evenflow.engine.dispatch.interception import Mode, Op, Role, register
from evenflow.engine.dispatch.overrides import Args, Kwargs, arguments_in
from evenflow.engine.tensor import Tensor
from evenflow.func import debug_unwrap
from evenflow.profiler._events import Event, EventList
from evenflow.profiler._flops import BACKWARD, FlopWatcher
from evenflow.runtime.shared import disk_cache

COMPILATION = "evenflow::compile_kernel"
register(disk_cache.compile_and_store, COMPILATION, Role.PRIMITIVE)


class _Recording(threading.local):
    recorders: tuple[Recorder, ...] = ()


_RECORDING = _Recording()


class Recorder(Mode):
    """Collects the events of this thread while it is entered."""

    def __init__(self, with_shapes: bool, with_memory: bool, with_stack: bool, with_flops: bool) -> None:
        self.events = EventList()
        self._with_shapes, self._with_memory, self._with_stack = with_shapes, with_memory, with_stack
        self._innermost: Event | None = None
        # This mode is off while it times an op, so other modes watch what happens inside the op.
        self._watchers = [_CompilationTimer(self), *[FlopWatcher(self._add_flops)] * with_flops]

    def __enter__(self) -> Self:
        for watcher in self._watchers:
            watcher.__enter__()
        _RECORDING.recorders += (self,)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        _RECORDING.recorders = tuple(each for each in _RECORDING.recorders if each is not self)
        for watcher in self._watchers:
            watcher.__exit__()

    def accepts(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return op.name == BACKWARD if op.is_internal else not op.module.endswith(".attributes")

    def handle(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        with self.span(args[0].name() if op.is_internal else f"aten::{op.plain_name}") as event:
            result = op.function(*args, **kwargs)
            given = [each for each in arguments_in(args, kwargs) if isinstance(each, Tensor)]
            if self._with_shapes:
                event.input_shapes = [list(each.shape) for each in given]
            if self._with_memory:
                event.self_cpu_memory_usage = _new_bytes(result, given)
            return result

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[Event]:
        parent, stack = self._innermost, _user_frames() if self._with_stack else []
        event = Event(name, time.perf_counter() * 1e6, stack=stack, thread=threading.get_native_id(), cpu_parent=parent)
        self.events.append(event)
        try:
            self._innermost = event
            yield event
        finally:
            self._innermost = parent
            event.cpu_time_total = time.perf_counter() * 1e6 - event.start
            event.self_cpu_time_total += event.cpu_time_total
            event.cpu_memory_usage += event.self_cpu_memory_usage
            if parent:
                parent.self_cpu_time_total -= event.cpu_time_total
                parent.cpu_memory_usage += event.cpu_memory_usage

    def _add_flops(self, name: str, count: int, node: object) -> None:
        if self._innermost:
            self._innermost.flops += count


class _CompilationTimer(Mode):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def accepts(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return op.name == COMPILATION

    def handle(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        with self._recorder.span(COMPILATION):
            return op.function(*args, **kwargs)


def _new_bytes(result: object, given: list[Tensor]) -> int:
    """The size of the results' buffers, without those of the arguments."""
    tensors = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
    old, new = ({id(buffer := debug_unwrap(each)._buffer): buffer for each in group} for group in (given, tensors))
    return sum(buffer.nbytes for key, buffer in new.items() if key not in old)


def _user_frames() -> list[str]:
    """The Python stack outside evenflow, the innermost frame first."""
    frames, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("evenflow", "contextlib"):
            frames.append(f"{frame.f_code.co_filename}({frame.f_lineno}): {frame.f_code.co_name}")
    return frames


class record_function(contextlib.ContextDecorator):
    """A context manager and decorator that shows a stretch of code as one named event in a profile."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args

    def _recreate_cm(self) -> record_function:
        return record_function(self.name, self.args)  # a decorated function may recurse, or run in several threads

    def __enter__(self) -> Self:
        self._spans = contextlib.ExitStack()
        for recorder in _RECORDING.recorders:
            self._spans.enter_context(recorder.span(self.name))
        return self

    def __exit__(self, *exception: object) -> None:
        self._spans.close()
