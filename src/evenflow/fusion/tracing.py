"""Finds the launches that a function makes, by running it on placeholder tensors that have no memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from evenflow.core.meta import Meta, meta_of
from evenflow.engine.autograd.grad_mode import call_in_mode
from evenflow.engine.dispatch.checked_mode import checked
from evenflow.engine.tensor import view_of_buffer
from evenflow.runtime.interface import Launch, Strided
from evenflow.runtime.shared.recording import TRACE, PlaceholderBuffer, TracingDevice, tracing_device


class Trace(NamedTuple):
    """One run of a function. Its tensors are all placeholders."""

    arguments: Sequence[Any]
    calls: Sequence[tuple[Launch, Sequence[Any]]]
    result: Any


def trace(function: Callable[..., Any], arguments: Sequence[Any]) -> Trace:
    placeholders = list(map(_placeholder, arguments))
    outer, TRACE.calls = getattr(TRACE, "calls", []), []
    try:
        with checked(False):
            result = call_in_mode(False, function, *placeholders)
        return Trace(placeholders, TRACE.calls, result)
    finally:
        TRACE.calls = outer


def _placeholder(argument: Any) -> Any:
    if isinstance(argument, Meta):
        return meta_of(argument.dtype, argument.shape, argument.strides, tracing_device(argument.device))
    if not isinstance(argument, Strided):
        return argument
    # The buffer is the shortest that holds the tensor, so a view that is in bounds here is for any real argument.
    meta = argument._meta
    buffer = PlaceholderBuffer((meta.last - meta.first + 1) * meta.dtype.itemsize)
    return view_of_buffer(buffer, _placeholder(meta), -meta.first)


def real_meta(meta: Meta) -> Meta:
    """The meta of the tensor that a placeholder stands for."""
    return meta_of(meta.dtype, meta.shape, meta.strides, cast(TracingDevice, meta.device).real)
