"""A compiled call: which calls are deferred, and how their backward pass comes to be deferred too."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from evenflow.core.pytree import tree_leaves
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.autograd.graph import Leaf, edge_of
from evenflow.engine.dispatch import interception, plans
from evenflow.engine.tensor import Tensor
from evenflow.fusion.deferral import Part, deferring
from evenflow.runtime.observer import is_observed

# Putting off a launch costs about 25 microseconds. Fusion wins that back if launches write this many bytes on average.
LEAST_BYTES_PER_LAUNCH = 512 << 10

_TOO_SMALL: dict[Hashable, bool] = plans.new_cache()


class _Inside(threading.local):
    is_on = False


_INSIDE = _Inside()


def call_compiled(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], owner: object) -> Any:
    """Call a function of `owner`. If its launches were small for inputs of about this size, it now runs eagerly."""
    if _INSIDE.is_on or _is_watched():
        return function(*args, **kwargs)
    key = id(owner), *[each._meta.numel.bit_length() for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    _INSIDE.is_on = True
    try:
        if _TOO_SMALL.get(key):
            return function(*args, **kwargs)
        with deferring(given=_inputs_for_inference(args, kwargs)) as deferral:
            result = function(*args, **kwargs)
    finally:
        _INSIDE.is_on = False
    if not plans.remember(_TOO_SMALL, key, _is_too_small(deferral.written_bytes, deferral.launches)):
        for each in tree_leaves(result):
            if isinstance(each, Tensor) and (edge := edge_of(each)) and not isinstance(edge[0], Leaf):
                edge[0]._scope = _deferring_backward
    return result


def explanation(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    parts: list[Part] = []
    with deferring(parts, _inputs_for_inference(args, kwargs)) as deferral:
        _result = function(*args, **kwargs)  # if nothing held it, it would not be computed
    lines: list[str] = []
    for launches, executable, cause in parts:
        lines += (executable.summary(launches), f"They ran because {cause}.")
    lines.append(f"{deferral.launches - sum(part.launches for part in parts)} launches could not be put off.")
    if _is_too_small(deferral.written_bytes, deferral.launches):
        lines.append("The launches are too small for fusion to pay, so later calls of this size run eagerly.")
    return "\n".join(lines)


def _inputs_for_inference(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor] | None:
    """The call's tensors, or None if it may be training. Weights that keep changing are not worth packing."""
    return None if MODE.enabled else [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]


def _is_too_small(written_bytes: int, launches: int) -> bool:
    return written_bytes < launches * LEAST_BYTES_PER_LAUNCH


def _is_watched() -> bool:
    """Whether a trace, a transform, the profiler or an outer deferral is following this thread's ops."""
    return is_observed() or bool(interception.STATE.modes)


@contextlib.contextmanager
def _deferring_backward() -> Iterator[None]:
    with contextlib.nullcontext() if _is_watched() else deferring():
        yield
