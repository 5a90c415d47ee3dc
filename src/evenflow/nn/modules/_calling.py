"""The part of `Module` that calls `forward`, with hooks around it and around its backward pass."""

from __future__ import annotations

import contextlib
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.handles import RemovableHandle
from evenflow.engine.tensor import Tensor

Values = tuple[Any, ...]


Hook = Callable[..., Any]
Hooks = OrderedDict[int, Hook]


class _Hook(NamedTuple):
    """A hook with its options. A hook without options is stored bare, as PyTorch's pickles and libraries expect."""

    function: Hook
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _with_options(hooks: Hooks) -> dict[int, _Hook]:
    """A copy of the table with each hook as a `_Hook`. It is a copy because a hook may remove itself."""
    return {key: hook if isinstance(hook, _Hook) else _Hook(hook) for key, hook in hooks.items()}


def _add_hook(hooks: Hooks, hook: Hook, prepend: bool, **options: bool) -> RemovableHandle:
    handle = RemovableHandle(hooks, _Hook(hook, **options) if any(options.values()) else hook)
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


@contextlib.contextmanager
def _as_warning() -> Iterator[None]:
    """Turn a hook's error into a warning, so that it does not hide the error that is already being raised."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"the call failed, and then a hook with always_call=True raised {error!r}", stacklevel=5)


class Calling:
    def __init__(self) -> None:
        super().__init__()
        self._forward_pre_hooks: Hooks = OrderedDict()
        self._forward_hooks: Hooks = OrderedDict()
        self._backward_pre_hooks: Hooks = OrderedDict()
        self._backward_hooks: Hooks = OrderedDict()

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. Call the module itself, so that hooks run too."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    forward: Callable[..., Any] = _missing_forward  # an attribute, so that an override may have any signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks:
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    def _call_with_hooks(self, args: Values, kwargs: dict[str, Any]) -> Any:
        output, called = None, set[int]()

        def after(key: int, hook: _Hook) -> Any:
            called.add(key)
            answer = hook(self, args, kwargs, output) if hook.with_kwargs else hook(self, args, output)
            return output if answer is None else answer

        try:
            for hook in _with_options(self._forward_pre_hooks).values():
                if hook.with_kwargs:
                    args, kwargs = hook(self, args, kwargs) or (args, kwargs)
                elif (answer := hook(self, args)) is not None:
                    args = as_tuple(answer)
            watch = None
            if MODE.enabled and (self._backward_hooks or self._backward_pre_hooks):
                watch = _BackwardWatch(self)
                args = watch.around_inputs(args)
            output = self.forward(*args, **kwargs)
            for key, hook in _with_options(self._forward_hooks).items():
                output = after(key, hook)
        except Exception:
            for key, hook in _with_options(self._forward_hooks).items():
                if hook.always_call and key not in called:
                    with _as_warning():
                        output = after(key, hook)
            raise
        return watch.around_output(output) if watch else output

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs])` before `forward`. It may return replacements for the arguments."""
        return _add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs], output)` after `forward`. It may return another output.

        With `always_call`, it runs even if `forward` raises.
        """
        return _add_hook(self._forward_hooks, hook, prepend, with_kwargs=with_kwargs, always_call=always_call)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before the module's backward pass. It may return other gradients."""
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` after the backward pass. It may replace `grad_input`."""
        return _add_hook(self._backward_hooks, hook, prepend)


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

    def __init__(self, module: Calling) -> None:
        self._module = module
        self._before, self._after = list(module._backward_pre_hooks.values()), list(module._backward_hooks.values())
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
