"""A traced function: its Python, and a graph for each signature that it has been called with more than once."""

from __future__ import annotations

import contextlib
import copy
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from evenflow import nn
from evenflow.core.checking import CHECKING
from evenflow.core.pytree import TreeSpec, tree_flatten
from evenflow.engine.autograd.grad_mode import MODE, no_grad
from evenflow.engine.dispatch import interception, plans
from evenflow.engine.dispatch.autocast import AUTOCAST
from evenflow.engine.tensor import Tensor
from evenflow.fusion.capture import FaultError, UntraceableError, capture
from evenflow.fusion.executable import Executable
from evenflow.fusion.steering import Steering, Values
from evenflow.runtime.interface import Strided, snapshot
from evenflow.runtime.observer import Dependence, is_observed, observing
from evenflow.runtime.shared import threads

_Call = tuple[tuple[Any, ...], dict[str, Any]]
_SEEN_ONCE = "this is the first call with these shapes"


class TracerWarning(Warning):
    """A trace may be wrong for other inputs than its example."""


class _Tracing(threading.local):
    is_on = False


TRACING = _Tracing()


class _Compiled(NamedTuple):
    executable: Executable
    launches: int  # how many the function made
    structure: TreeSpec  # of the results
    dependence: Dependence
    members: Sequence[tuple[dict[str, Any], str, object]]  # the module's tables, with what each name stood for

    def is_current(self) -> bool:
        for table, name, member in self.members:
            if table.get(name) is not member:
                return False
        return not self.dependence.is_stale


class ScriptFunction:
    """What `trace` makes of a function. It runs fused kernels, and none of the function's Python."""

    def __init__(self, function: Callable[..., Any], module: nn.Module | None = None) -> None:
        self._function, self._module = function, module
        self._values: Values = {}
        self._graphs: dict[Hashable, _Compiled | str] = {}  # a string says why there is none
        self.name = getattr(function, "__name__", "forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs, structure = tree_flatten((args, kwargs))
        if not self._obstacle(inputs):
            snapshots = list(map(snapshot, inputs))
            compiled = self._compiled(snapshots, structure)
            if not isinstance(compiled, str) and (results := compiled.executable.run(inputs, snapshots)) is not None:
                return compiled.structure.unflatten(results)
        # Also after a fault: the op then raises its own error, at its own line.
        with _tracing(), observing(Steering(self._values)) if self._values and not is_observed() else _NOTHING:
            return self._function(*args, **kwargs)

    def _learn(self, call: _Call, strict: bool) -> Any:
        """Run the example, keep the values that steer it, and make its graphs. Returns the example's result."""
        inputs, structure = tree_flatten(call)
        self._obstacle(inputs)
        with _tracing(), observing(Steering(self._values, is_example=True)) if not is_observed() else _NOTHING:
            result = self._function(*call[0], **call[1])
        _check_result(result, strict)
        for filename, number in dict.fromkeys(line for line, _ in self._values):
            message = "a tensor is converted to a Python value, so the trace keeps the example's value for all inputs"
            warnings.warn_explicit(message, TracerWarning, filename, number)
        for mode in (_NOTHING, no_grad()):
            with mode:
                self._prepared(inputs, structure)
        return result

    def _explanation(self, call: _Call) -> str:
        compiled = self._prepared(*tree_flatten(call))
        if isinstance(compiled, str):
            return f"It runs its Python on each call, because {compiled}."
        return compiled.executable.summary(compiled.launches)

    def _prepared(self, inputs: Sequence[Any], structure: TreeSpec) -> _Compiled | str:
        if obstacle := self._obstacle(inputs):
            return obstacle
        snapshots = list(map(snapshot, inputs))
        found = self._compiled(snapshots, structure)
        return self._compiled(snapshots, structure) if found is _SEEN_ONCE else found

    def _obstacle(self, inputs: Sequence[Any]) -> str | None:
        """Why this call cannot run a graph, whatever its shapes."""
        for each in inputs:
            if not isinstance(each, Tensor):
                raise RuntimeError(
                    f"trace: got {type(each).__name__}; the inputs are tensors, and tuples, lists and dicts of them"
                )
        if any(type(each) not in (Tensor, nn.Parameter) or each._is_sparse for each in inputs):
            return "an input is sparse or is of a subclass"
        if CHECKING.enabled or interception.STATE.modes or is_observed():
            return "checked mode, a transform, the profiler, `compile` or another trace has to see each op"
        parameters = self._module.parameters() if self._module is not None and MODE.enabled else ()
        if MODE.enabled and any(each.requires_grad for group in (inputs, parameters) for each in group):
            return "gradients are being recorded; call it under no_grad(), or freeze it"
        return None

    def _compiled(self, inputs: Sequence[Strided], structure: TreeSpec) -> _Compiled | str:
        signature = structure, MODE.enabled, AUTOCAST.dtype, threads.ACTIVE.value, *[each._meta for each in inputs]
        found = self._graphs.get(signature)
        if found is None or (isinstance(found, _Compiled) and not found.is_current()):
            # Many shapes never come again, and making a graph costs more than one call.
            if found is not None:
                self._graphs = {}  # the others hold the old weights too
            return plans.remember(self._graphs, signature, _SEEN_ONCE)
        if found is not _SEEN_ONCE:
            return found
        try:
            found = self._compile(inputs, structure)
        except FaultError as error:
            return str(error)
        except UntraceableError as error:
            found = str(error)
        return plans.remember(self._graphs, signature, found)

    def _compile(self, inputs: Sequence[Strided], structure: TreeSpec) -> _Compiled:
        modules = self._module.modules() if self._module is not None else ()
        tables: list[dict[str, Any]] = [table for m in modules for table in (m._parameters, m._buffers, m._modules)]
        members = [(table, name, member) for table in tables for name, member in table.items()]
        structures = []

        def flat(*copies: Tensor) -> list[Tensor]:
            args, kwargs = structure.unflatten(copies)
            results, found = tree_flatten(self._function(*args, **kwargs))
            if not all(isinstance(each, Tensor) for each in results):
                raise UntraceableError("it returns something other than tensors")
            structures.append(found)
            return results

        with _tracing():
            graph, dependence = capture(flat, inputs, Steering(self._values))
        return _Compiled(Executable(graph), len(graph.nodes), structures[0], dependence, members)

    def _for(self, function: Callable[..., Any], module: nn.Module | None) -> ScriptFunction:
        """The same trace, of a copy of the function."""
        other = ScriptFunction(function, module)
        other._values = self._values
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptFunction:
        return self._for(*copy.deepcopy((self._function, self._module), memo))

    def __reduce__(self) -> NoReturn:
        raise RuntimeError("a trace cannot be saved; save the state_dict, and trace the model again after loading it")


_NOTHING = contextlib.nullcontext()


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    outer, TRACING.is_on = TRACING.is_on, True
    try:
        yield
    finally:
        TRACING.is_on = outer


def _check_result(result: Any, strict: bool) -> None:
    if others := [type(each).__name__ for each in tree_flatten(result)[0] if not isinstance(each, Tensor)]:
        raise RuntimeError(f"trace: the function returned {others[0]}; it must return tensors, or containers of them")
    advice = "and a trace keeps the example's entries for all inputs; return a tuple, or pass strict=False"
    if strict and isinstance(result, dict):
        raise RuntimeError(f"trace: the function returned a dict, {advice}")
    if strict and isinstance(result, list):
        warnings.warn(f"trace: the function returned a list, {advice}", TracerWarning, stacklevel=4)
