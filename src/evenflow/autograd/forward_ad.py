"""Forward-mode derivatives through dual tensors, which carry a tangent beside their value.

A dual tensor requires grad, because tangents are computed from the autograd graph when they are unpacked.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from evenflow.autograd.function import Function as _Function
from evenflow.engine.autograd import forward_mode as _forward_mode
from evenflow.engine.autograd.grad_mode import GradMode as _GradMode
from evenflow.engine.dispatch import interception as _interception
from evenflow.engine.tensor import Tensor

_interception.register(vars(_Function)["apply"].__func__, "apply", _interception.Role.CALLBACK)


class UnpackedDualTensor(NamedTuple):
    """A value, and its tangent if it has one."""

    primal: Tensor
    tangent: Tensor | None


class _Level:
    def __init__(self) -> None:
        self.variables = _forward_mode.Variables()
        self.tangents: list[Tensor] = []
        self.contexts = contextlib.ExitStack()
        self.contexts.enter_context(_GradMode(True))
        self.contexts.enter_context(_forward_mode.ForwardModeGuard(self.variables))


class _State(threading.local):
    level: _Level | None = None


_STATE = _State()


def enter_dual_level() -> int:
    """Start a block in which dual tensors can be made, and return its number. Blocks do not nest."""
    if _STATE.level:
        raise RuntimeError("dual_level: a level is already active; nest `func.jvp` for higher derivatives")
    _STATE.level = _Level()
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """End the block, and forget its tangents."""
    _active_level("exit_dual_level", level).contexts.close()
    _STATE.level = None


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """A block in which dual tensors can be made."""
    level = enter_dual_level()
    try:
        yield level
    finally:
        exit_dual_level()


def _active_level(op: str, number: int | None) -> _Level:
    if _STATE.level is None or number not in (None, 0):
        raise RuntimeError(f"{op}: there is no such dual level; call it inside `with dual_level():`")
    return _STATE.level


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A view of `tensor` that carries `tangent`."""
    active = _active_level("make_dual", level)
    if not all(each.is_floating_point() or each.is_complex() for each in (tensor, tangent)):
        raise ValueError(f"make_dual: got {tensor.dtype} and {tangent.dtype}; both must be floating or complex")
    if tensor.shape != tangent.shape:
        raise RuntimeError(f"make_dual: got a tangent of shape {list(tangent.shape)} for {list(tensor.shape)}")
    active.tangents.append(tangent)
    return active.variables.add(tensor)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The value and the tangent of a tensor. The tangent is None if it was not computed from a dual tensor."""
    active = _STATE.level and _active_level("unpack_dual", level)
    if not active or not active.variables.affect([tensor]):
        return UnpackedDualTensor(tensor, None)
    variables = active.variables
    records = variables.must_record([tensor])
    create_graph = records or variables.must_record(active.tangents)
    others = tuple(mode for mode in _interception.STATE.modes if not isinstance(mode, _forward_mode.ForwardModeGuard))
    (tangent,) = _interception.call_with_modes(
        others, _forward_mode.tangents_of, [tensor], variables.tensors, active.tangents, create_graph
    )
    return UnpackedDualTensor(tensor if records else tensor.detach(), tangent)
