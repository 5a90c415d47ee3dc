"""Caches the launches of a function, so that its Python runs at most twice for each combination of metas.

A convolution or a norm is many lines of Python between a few launches, and the operands' metas alone decide which
launches. So the function is traced, and later calls only allocate and make one chained launch. Many shapes never come
again, so a first call just runs it, and the second traces.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from evenflow.core.checking import CHECKING
from evenflow.core.meta import Meta
from evenflow.engine.autograd.grad_mode import call_in_mode
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.checked_mode import checked
from evenflow.engine.tensor import Tensor, wrap_buffer
from evenflow.fusion.schedule import Result, schedule_of
from evenflow.fusion.tracing import trace
from evenflow.runtime import backend_of
from evenflow.runtime.interface import snapshot
from evenflow.runtime.observer import CURRENT, OBSERVERS

F = TypeVar("F", bound=Callable[..., Any])
_Replay = Callable[[Sequence[Any]], Any]


def replayed(function: F) -> F:
    """Decorate a function of positional tensors and hashable settings that autograd does not see.

    It may not read an element, and a write to an argument does not bump its version. It returns a new tensor, or a
    sequence of new tensors and constants. If a kernel reports a fault, the function runs again without the replay, so
    one that can fail must not write to its arguments.
    """
    replays: dict[Hashable, _Replay | None] = plans.new_cache()

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = tuple([each._meta if isinstance(each, Tensor) else each for each in arguments])
        if (replay := replays.get(key)) is None:
            # Kernels reach complex tensors through views of their parts, which a schedule cannot describe.
            if key not in replays or any(type(each) is Meta and each.dtype.is_complex for each in key):
                plans.remember(replays, key, None)
                return _directly(function, arguments)
            replay = replays[key] = _replay_of(function, arguments, key)
        return replay(arguments)

    return cast(F, call)


def _directly(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Run the function as a replay would: unrecorded, unchecked, and on tensors that no other thread can rebind."""
    private = [each.data if isinstance(each, Tensor) else each for each in arguments]
    with checked(False) if CHECKING.enabled else contextlib.nullcontext():
        return call_in_mode(False, function, *private)


def _replay_of(function: Callable[..., Any], arguments: Sequence[Any], key: Sequence[Any]) -> _Replay:
    specs = [spec if isinstance(each, Tensor) else None for each, spec in zip(arguments, key, strict=True)]
    traced = trace(function, [snapshot(a, spec) if spec else a for a, spec in zip(arguments, specs, strict=True)])
    steps, buffers, constants, results = schedule_of(traced)
    backend, is_single = backend_of(next(filter(None, specs)).device), isinstance(traced.result, Tensor)
    specs += [None] * (len(buffers) + len(constants))
    launch = backend.expecting(backend.chain(steps, len(specs)), specs)
    # A buffer that starts with a result is made as that tensor.
    whole = {each.buffer: each for each in results if type(each) is Result and not each.offset}
    makers = [(backend.allocator(meta.nbytes), whole[n].meta if n in whole else meta) for n, meta in enumerate(buffers)]

    def replay(given: Sequence[Any]) -> Any:
        made = [wrap_buffer(allocate(), meta, 0) for allocate, meta in makers]
        if OBSERVERS:
            for each in made:
                CURRENT.observer.allocated(each._buffer)
        if launch(*given, *made, *constants):
            return _directly(function, given)
        if is_single and whole:
            return made[results[0].buffer]
        found = [wrap_buffer(made[r.buffer]._buffer, r.meta, r.offset) if type(r) is Result else r for r in results]
        return found[0] if is_single else found

    return replay
