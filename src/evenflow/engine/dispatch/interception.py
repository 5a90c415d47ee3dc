"""The one place where a call of any op can be intercepted. It serves `__torch_function__`, `vmap` and the profiler.

While nothing needs it, interception is off and costs nothing. While it is on, each op's code is swapped for a
trampoline to `Op.dispatch`, which offers the call to this thread's modes, and then to the arguments' overrides.
"""

from __future__ import annotations

import enum
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

from evenflow.core import system
from evenflow.engine.dispatch.overrides import Args, Kwargs, arguments_in, call_override, overriding_arguments
from evenflow.engine.dispatch.trampolines import copy_of, trampoline_code
from evenflow.engine.tensor import Tensor

T = TypeVar("T")


class Mode:
    """Something that handles this thread's calls of ops while it is on the stack. Use it as a context manager."""

    def accepts(self, op: Op, args: Args, kwargs: Kwargs) -> bool:
        return not op.is_internal

    def handle(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """The result of the call. This mode is off meanwhile, so it may call `op.function`."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        _SWITCH.hold(self)
        STATE.modes += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        STATE.modes = tuple(mode for mode in STATE.modes if mode is not self)
        _SWITCH.release(self)


class _State(threading.local):
    modes: tuple[Mode, ...] = ()  # the innermost is last
    is_inside_op = False  # the ops that an op calls are not intercepted


STATE = _State()


class Role(enum.Enum):
    """What an interceptable function is. User code is told only of ops."""

    OP = enum.auto()
    STEP = enum.auto()  # internal, and not called by ops, such as one node of a backward pass
    CALLBACK = enum.auto()  # a step that runs user code, whose own ops are intercepted in turn
    PRIMITIVE = enum.auto()  # internal, and intercepted even inside an op


class Op:
    """An interceptable function."""

    def __init__(self, function: Callable[..., Any], name: str, role: Role) -> None:
        self.function, self.name, self.role = function, name, role
        self.is_internal = role is not Role.OP
        self.original = copy_of(function)
        self.trampoline = trampoline_code(function, self.dispatch)

    def dispatch(self, args: Args, kwargs: Kwargs) -> Any:
        was_inside = STATE.is_inside_op
        if was_inside and self.role is not Role.PRIMITIVE:
            return self.original(*args, **kwargs)
        modes = STATE.modes
        for mode in reversed(modes):
            if mode.accepts(self, args, kwargs):
                others = tuple(each for each in modes if each is not mode)
                return call_with_modes(others, mode.handle, self, args, kwargs)
        if not self.is_internal and (overriding := overriding_arguments(arguments_in(args, kwargs))):
            return call_override(self.function_for_overrides, overriding, args, kwargs, self.is_operator)
        try:
            STATE.is_inside_op = self.role is not Role.CALLBACK
            return self.original(*args, **kwargs)
        finally:
            STATE.is_inside_op = was_inside

    @functools.cached_property
    def is_operator(self) -> bool:
        """Whether it is a Python operator, which returns NotImplemented to let the other operand answer."""
        return self.name in _OPERATOR_NAMES

    @functools.cached_property
    def function_for_overrides(self) -> Callable[..., Any]:
        """What `__torch_function__` is told was called. As in PyTorch, `a + b` is `Tensor.add`."""
        method = _OPERATOR_NAMES.get(self.name)
        return getattr(Tensor, method) if method else self.function

    @functools.cached_property
    def plain_name(self) -> str:
        """The name without operator syntax: "add" for `__add__` and `__radd__`, and "add_" for `__iadd__`."""
        return _OPERATOR_NAMES.get(self.name) or _OPERATOR_NAMES.get(self.name.replace("__r", "__")) or self.name

    @functools.cached_property
    def module(self) -> str:
        """The module that defines it."""
        return str(inspect.unwrap(self.function).__globals__["__name__"])

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(getattr(self.function, "__wrapped__", self.original))


def _operator_names() -> dict[str, str | None]:
    """For each binary operator, the method that takes the same operands, if there is one."""
    methods = {name: name for name in ("add", "sub", "mul", "matmul", "pow")}
    methods |= {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"}
    methods |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
    methods |= {"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
    names: dict[str, str | None] = {f"__{name}__": name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    for operator, method in methods.items():
        names |= {f"__{operator}__": method, f"__i{operator}__": f"{method}_", f"__r{operator}__": None}
    return names | {"__radd__": "add", "__rmul__": "mul"}


_OPERATOR_NAMES = _operator_names()


def call_with_modes(modes: tuple[Mode, ...], function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    outer = STATE.modes
    try:
        STATE.modes = modes
        return function(*args, **kwargs)
    finally:
        STATE.modes = outer


class _Switch:
    """Keeps interception on, in all threads, for as long as something holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: list[object] = []
        self._unprepared: dict[Callable[..., Any], tuple[str, Role]] = {}  # most programs never need their `Op`s
        self._ops: dict[Callable[..., Any], Op] = {}
        self.is_permanent = False
        system.at_fork(before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release)

    def register(self, function: Callable[..., Any], name: str, role: Role = Role.OP) -> None:
        """Make a function interceptable, under the first name that it is registered with."""
        with self._lock:
            if function not in self._ops:
                self._unprepared.setdefault(function, (name, role))
            if self._holders:
                self._apply()

    def hold(self, holder: object) -> None:
        with self._lock:
            self._holders.append(holder)
            if len(self._holders) == 1:
                self._apply()

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.remove(holder)
            if not self._holders:
                self._apply()

    def hold_for_good(self) -> None:
        """Overriding objects may come and go with each sample of a dataset, and switching that often would be slow."""
        if not self.is_permanent:
            self.hold(self)
            self.is_permanent = True

    def _apply(self) -> None:
        while self._unprepared:
            function, description = self._unprepared.popitem()
            self._ops[function] = Op(function, *description)
        for function, op in self._ops.items():
            function.__code__ = op.trampoline if self._holders else op.original.__code__


_SWITCH = _Switch()
register, stay_on = _SWITCH.register, _SWITCH.hold_for_good


def turns_on_for(args: Args, kwargs: Kwargs) -> bool:
    """After an op has refused its arguments: whether one overrides it, so that the call should be made again.

    An overriding object that is no tensor is first noticed here, since it does not pass through `with_class`.
    """
    if _SWITCH.is_permanent or not overriding_arguments(arguments_in(args, kwargs)):
        return False
    stay_on()
    return True
