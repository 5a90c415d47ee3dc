"""The part of `Module` that calls `forward`, with hooks around it and around its backward pass."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.handles import RemovableHandle
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules import _global_hooks as everywhere
from evenflow.nn.modules._global_hooks import ON_CALLS, Hook, Hooks, Marks, add_hook

Values = tuple[Any, ...]

HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


class _Hook(NamedTuple):
    """How the pickles of commit 64f1f86 hold a hook with options. They name this class, so it cannot move."""

    function: Hook
    with_kwargs: bool = False
    always_call: bool = False


def upgrade_hook_tables(module: Calling) -> None:
    """Give a module from an older pickle the tables that it lacks, and move its hooks' options into them."""
    tables = vars(module)
    if "_forward_hooks_always_called" in tables:
        return
    tables.update({name: OrderedDict() for name in HOOK_TABLES if name not in tables})
    for name in ("_forward_pre_hooks", "_forward_hooks"):
        for key, hook in list(tables[name].items()):
            if isinstance(hook, _Hook):
                tables[name][key] = hook.function
                if hook.with_kwargs:
                    tables[f"{name}_with_kwargs"][key] = True
                if hook.always_call:
                    module._forward_hooks_always_called[key] = True


@contextlib.contextmanager
def _as_warning() -> Iterator[None]:
    """Turn a hook's error into a warning, so that it does not hide the error that is already being raised."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"the call failed, and then a hook with always_call=True raised {error!r}", stacklevel=5)


def _forward_unimplemented(self: Any, *args: Any, **kwargs: Any) -> Any:
    """What the module computes. Call the module itself, so that hooks run too."""
    raise NotImplementedError(f"{type(self).__name__} defines no forward method")


def _forward_hooks(module: Calling) -> list[tuple[int, Hook, bool, bool]]:
    """Each forward hook's id, function, `with_kwargs` and `always_call`. It is a copy, as a hook may remove itself."""
    shared = everywhere._global_forward_hooks_with_kwargs, everywhere._global_forward_hooks_always_called
    own = module._forward_hooks_with_kwargs, module._forward_hooks_always_called
    return [
        (key, hook, key in with_kwargs, key in always)
        for hooks, (with_kwargs, always) in ((everywhere._global_forward_hooks, shared), (module._forward_hooks, own))
        for key, hook in list(hooks.items())
    ]


def _call_with_hooks(module: Calling, args: Values, kwargs: dict[str, Any]) -> Any:
    upgrade_hook_tables(module)  # a subclass's `__setstate__` may have left that out
    output, called = None, set[int]()

    def after(key: int, hook: Hook, with_kwargs: bool) -> Any:
        called.add(key)
        answer = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
        return output if answer is None else answer

    try:
        for key, hook in (*everywhere._global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()):
            if key in module._forward_pre_hooks_with_kwargs:
                args, kwargs = hook(module, args, kwargs) or (args, kwargs)
            elif (answer := hook(module, args)) is not None:
                args = as_tuple(answer)
        watch = _BackwardWatch.of(module)
        args = watch.around_inputs(args) if watch else args
        output = module.forward(*args, **kwargs)
        for key, hook, with_kwargs, _ in _forward_hooks(module):
            output = after(key, hook, with_kwargs)
    except Exception:
        for key, hook, with_kwargs, always in _forward_hooks(module):
            if always and key not in called:
                with _as_warning():
                    output = after(key, hook, with_kwargs)
        raise
    if module._is_full_backward_hook is False:
        _hook_last_op(module, output)
    return watch.around_output(output) if watch else output


def _hook_last_op(module: Calling, output: Any) -> None:
    """Attach the hooks of `register_backward_hook` to the op that made the first tensor of the output."""
    while isinstance(output, tuple | list | dict) and output:
        output = next(iter(output.values())) if isinstance(output, dict) else output[0]
    if isinstance(output, Tensor) and output.grad_fn is not None:
        for hook in module._backward_hooks.values():
            output.grad_fn.register_hook(functools.partial(hook, module))


def _add_backward_hook(module: Calling, hook: Hook, prepend: bool, is_full: bool) -> RemovableHandle:
    if module._backward_hooks and (module._is_full_backward_hook is not False) != is_full:
        raise RuntimeError("a module takes hooks from register_backward_hook or register_full_backward_hook, not both")
    module._is_full_backward_hook = is_full
    return add_hook(module._backward_hooks, hook, prepend)


class Calling:
    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Marks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Marks
    _forward_hooks_always_called: Marks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None = None
    _compiled_call_impl = None

    forward: Callable[..., Any] = _forward_unimplemented  # an attribute, so that an override may have any signature

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # Only a class that overrides `_call_impl` pays for a call through it.
        super().__init_subclass__(**kwargs)
        if cls._call_impl is not Calling._call_impl and cls.__call__ is Calling.__call__:
            cls.__call__ = Calling._wrapped_call_impl  # type: ignore[method-assign]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or ON_CALLS
        ):
            return _call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    _call_impl = __call__

    def _wrapped_call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_impl(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs])` before `forward`. It may return replacements for the arguments."""
        upgrade_hook_tables(self)
        return add_hook(self._forward_pre_hooks, hook, prepend, (self._forward_pre_hooks_with_kwargs, with_kwargs))

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs], output)` after `forward`. It may return another output.

        With `always_call`, it runs even if `forward` raises.
        """
        upgrade_hook_tables(self)
        options = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return add_hook(self._forward_hooks, hook, prepend, *options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before the module's backward pass. It may return other gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` after the backward pass. It may replace `grad_input`."""
        return _add_backward_hook(self, hook, prepend, is_full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older `register_full_backward_hook`, whose `grad_input` is that of only the module's last op."""
        return _add_backward_hook(self, hook, False, is_full=False)


@differentiable(tensors=lambda grads, on_grads: on_grads(grads))
def _module_hook(tensors: Sequence[Tensor], on_grads: Callable[[Sequence[Tensor | None]], Values]) -> Sequence[Tensor]:
    return tensors


def _replaced(values: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> Values:
    by_place = dict(zip(places, new, strict=True))
    return tuple(by_place.get(place, value) for place, value in enumerate(values))


def _watch_gradients(values: Values, watcher: Callable[[Values], Values]) -> Values:
    """Aliases of `values` whose gradients pass together through `watcher`. A value with no gradient gives it None."""
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        return values
    nothing = [None] * len(values)

    def on_grads(grads: Sequence[Tensor | None]) -> Values:
        answer = watcher(_replaced(nothing, places, grads))
        return tuple(answer[place] for place in places)

    aliases = _module_hook([values[place] for place in places], on_grads)
    for alias in aliases:
        alias._restriction = "enters or leaves a module that has a backward hook"
    return _replaced(values, places, aliases)


class _BackwardWatch:
    """Runs the backward hooks of one call of a module."""

    @classmethod
    def of(cls, module: Calling) -> _BackwardWatch | None:
        """A watch for one call, or None if no hook would run."""
        before = [*everywhere._global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        own = () if module._is_full_backward_hook is False else module._backward_hooks.values()
        after = [*everywhere._global_backward_hooks.values(), *own]
        return cls(module, before, after) if MODE.enabled and (before or after) else None

    def __init__(self, module: Calling, before: list[Hook], after: list[Hook]) -> None:
        self._module, self._before, self._after = module, before, after
        self._grad_output: Values | None = None
        self._constant_inputs: int | None = None  # how many inputs there are, if no gradient will reach any

    def around_inputs(self, args: Values) -> Values:
        watched = _watch_gradients(args, self._on_inputs)
        self._constant_inputs = len(args) if watched is args else None
        return watched

    def around_output(self, output: Any) -> Any:
        watched = _watch_gradients(as_tuple(output), self._on_outputs)
        return getattr(output, "_make", tuple)(watched) if isinstance(output, tuple) else watched[0]

    def _on_outputs(self, grads: Values) -> Values:
        self._grad_output = grads = self._run_hooks(self._before, grads)
        if self._constant_inputs is not None:
            self._on_inputs((None,) * self._constant_inputs)
        return grads

    def _on_inputs(self, grads: Values) -> Values:
        grad_output, self._grad_output = self._grad_output, None
        return grads if grad_output is None else self._run_hooks(self._after, grads, grad_output)

    def _run_hooks(self, hooks: list[Hook], grads: Values, *context: Values) -> Values:
        for hook in hooks:
            answer = hook(self._module, grads, *context)
            if answer is not None and len(answer) != len(grads):
                raise RuntimeError(f"a backward hook returned {len(answer)} gradients in place of {len(grads)}")
            grads = grads if answer is None else tuple(answer)
        return grads
