"""Trading time for memory: a function keeps nothing for its gradient, and is run again in the backward pass."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evenflow.autograd.function import Function
from evenflow.autograd.graph import saved_tensors_hooks
from evenflow.core import devices
from evenflow.core.containers import as_tuple
from evenflow.core.pytree import tree_leaves
from evenflow.engine.autograd.backward import backward
from evenflow.engine.autograd.grad_mode import MODE, GradMode
from evenflow.engine.dispatch.autocast import AUTOCAST, casting_to
from evenflow.engine.tensor import Tensor
from evenflow.random import fork_rng, get_rng_state, set_rng_state

Context = contextlib.AbstractContextManager[object]
RerunContext = Callable[[], Context]


class CheckpointError(RuntimeError):
    """The second run of a function did not do what the first did."""


class _AllSaved(Exception):
    """Ends a second run once it has made every tensor that the first saved."""


def _rerun_context(preserve_rng_state: bool) -> RerunContext:
    """A context that restores the current random state, autocast dtype and default device, with grad enabled."""
    state = get_rng_state() if preserve_rng_state else None
    half, device = AUTOCAST.dtype, devices.current()

    @contextlib.contextmanager
    def context() -> Iterator[None]:
        with fork_rng(enabled=preserve_rng_state), GradMode(True), casting_to(half), device:
            if state is not None:
                set_rng_state(state)
            yield

    return context


class _Recomputation:
    """Saved-tensor hooks that store an index in place of each tensor, and rerun the function to get it back."""

    def __init__(
        self, rerun: Callable[[], None], inputs: Iterable[Any], checks_metadata: bool, stops_early: bool
    ) -> None:
        self._rerun, self._checks_metadata, self._stops_early = rerun, checks_metadata, stops_early
        self._versions = [(each, each._version) for each in inputs if isinstance(each, Tensor)]
        self._metadata: list[object] = []
        self._ready: dict[int, tuple[Tensor, int]] = {}

    def pack(self, tensor: Tensor) -> int:
        self._metadata.append(_metadata_of(tensor))
        return len(self._metadata) - 1

    def unpack(self, number: int) -> Tensor:
        if number not in self._ready:
            _require_unchanged(self._versions)
            self._ready = dict(enumerate(self._saved_again()))
        _require_unchanged([self._ready[number]])
        return self._ready.pop(number)[0]

    def _saved_again(self) -> list[tuple[Tensor, int]]:
        """Each tensor that the function saves, and its version at that moment."""
        saved: list[tuple[Tensor, int]] = []

        def keep(tensor: Tensor) -> Tensor:
            saved.append((tensor.detach(), tensor._version))
            if self._stops_early and len(saved) == len(self._metadata):
                raise _AllSaved
            return tensor.detach()  # for a backward pass that the function runs by itself

        with contextlib.suppress(_AllSaved), saved_tensors_hooks(keep, lambda tensor: tensor):
            self._rerun()
        # If the function runs a backward pass itself, the first run is still under way and has saved only some.
        metadata = [_metadata_of(tensor) for tensor, _ in saved[: len(self._metadata)]]
        if len(metadata) < len(self._metadata) or (self._checks_metadata and metadata != self._metadata):
            raise CheckpointError("checkpoint: the function saved other tensors when run again; it must not vary")
        return saved[: len(metadata)]


def _metadata_of(tensor: Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device


def _require_unchanged(versions: Iterable[tuple[Tensor, int]]) -> None:
    for tensor, version in versions:
        if tensor._version != version:
            raise RuntimeError(
                f"checkpoint: a {tensor._meta} that the gradient needs has been modified by an inplace operation"
            )


class CheckpointFunction(Function):
    """The reentrant form: one node, whose `backward` runs a backward pass of its own."""

    _is_reentrant = True

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        ctx.function, ctx.rerun_context = function, _rerun_context(preserve_rng_state)
        ctx.others = [None if isinstance(each, Tensor) else each for each in args]
        ctx.save_for_backward(*[each if isinstance(each, Tensor) else None for each in args])
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        args = [
            other if tensor is None else tensor.detach().requires_grad_(tensor.requires_grad)
            for tensor, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        with ctx.rerun_context():
            answer = ctx.function(*args)
        outputs = as_tuple(answer)
        live = [number for number, each in enumerate(outputs) if isinstance(each, Tensor) and each.requires_grad]
        if not live:
            raise RuntimeError("checkpoint: no output of the function requires grad; call it directly")
        backward([outputs[number] for number in live], [grads[number] for number in live])
        return None, None, *[each.grad if isinstance(each, Tensor) else None for each in args]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Context, Context]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, without keeping its intermediate tensors.

    Prefer `use_reentrant=False`. The reentrant form needs an argument that requires grad, takes no keyword arguments,
    and serves `backward` alone. In the other form, `context_fn` gives a context for each of the two runs,
    `determinism_check="none"` lets their shapes differ, and `early_stop` ends the second as soon as it has made all
    that is needed. `debug` adds nothing to the error here.
    """
    if use_reentrant is None:
        warnings.warn("checkpoint: pass `use_reentrant`; it is True by default, and False is better", stacklevel=2)
    if use_reentrant is not False:
        if keywords := [*kwargs, *(["context_fn"] if context_fn else [])]:
            raise ValueError(f"checkpoint: got the keywords {', '.join(keywords)}; they need use_reentrant=False")
        if not any(isinstance(each, Tensor) and each.requires_grad for each in args):
            warnings.warn("checkpoint: no argument requires grad, so there will be no gradients", stacklevel=2)
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: got {determinism_check=}; it takes 'default' or 'none'")
    first, second = context_fn() if context_fn else (contextlib.nullcontext(), contextlib.nullcontext())
    if not MODE.enabled:
        return function(*args, **kwargs)
    rerun_context = _rerun_context(preserve_rng_state)

    def rerun() -> None:
        with rerun_context(), second:
            function(*args, **kwargs)

    recomputation = _Recomputation(rerun, args, determinism_check == "default", early_stop)
    with saved_tensors_hooks(recomputation.pack, recomputation.unpack), first:
        return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Run the functions in turn, as equal segments of which all but the last are checkpointed."""
    steps = list(functions)
    length = len(steps) // segments
    if length < 1:
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot fill {segments} segments")
    last = length * (segments - 1)
    for start in range(0, last, length):
        segment = functools.partial(_in_turn, steps[start : start + length])
        input = checkpoint(segment, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return _in_turn(steps[last:], input)


def _in_turn(steps: Iterable[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPUs that hold the tensors among the arguments, and the state of the generator that they share, for each."""
    indices = [leaf.device.index for leaf in tree_leaves(args) if isinstance(leaf, Tensor)]
    gpus = [index for index in indices if index is not None]
    return gpus, [get_rng_state() for _ in gpus]


def set_device_states(devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None) -> None:
    """Restore what `get_device_states` returned."""
    for state in states:
        set_rng_state(state)
