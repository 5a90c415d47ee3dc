"""Hooks that apply to every module. They run before a module's own."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from evenflow.engine.handles import RemovableHandle

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Hook]
Marks = OrderedDict[int, bool]  # the ids of the hooks that have some option

_global_forward_pre_hooks: Hooks = OrderedDict()
_global_forward_hooks: Hooks = OrderedDict()
_global_forward_hooks_with_kwargs: Marks = OrderedDict()
_global_forward_hooks_always_called: Marks = OrderedDict()
_global_backward_pre_hooks: Hooks = OrderedDict()
_global_backward_hooks: Hooks = OrderedDict()
_global_parameter_registration_hooks: Hooks = OrderedDict()
_global_buffer_registration_hooks: Hooks = OrderedDict()
_global_module_registration_hooks: Hooks = OrderedDict()

# The ids of all global hooks on calls, so that a call makes one test and not four.
ON_CALLS: Marks = OrderedDict()


def add_hook(hooks: Hooks, hook: Hook, prepend: bool = False, *options: tuple[Marks, bool]) -> RemovableHandle:
    """Put a hook into a table, and its id into the marks of each option that is on."""
    handle = RemovableHandle(hooks, hook, extra_dict=[marks for marks, _ in options])
    hooks.move_to_end(handle.id, last=not prepend)
    for marks, is_on in options:
        if is_on:
            marks[handle.id] = True
    return handle


def _has_any_global_hook() -> bool:
    return bool(ON_CALLS)


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_forward_pre_hook`, for every module."""
    return add_hook(_global_forward_pre_hooks, hook, False, (ON_CALLS, True))


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook`, for every module."""
    options = (_global_forward_hooks_with_kwargs, with_kwargs), (_global_forward_hooks_always_called, always_call)
    return add_hook(_global_forward_hooks, hook, False, (ON_CALLS, True), *options)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook`, for every module."""
    return add_hook(_global_backward_pre_hooks, hook, False, (ON_CALLS, True))


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_hook`, for every module."""
    return add_hook(_global_backward_hooks, hook, False, (ON_CALLS, True))


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` as any module gains a parameter. It may return another to store."""
    return add_hook(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` as any module gains a buffer. It may return another to store."""
    return add_hook(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, submodule)` as any module gains a submodule. It may return another to store."""
    return add_hook(_global_module_registration_hooks, hook)
