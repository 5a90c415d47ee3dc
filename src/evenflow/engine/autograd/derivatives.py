"""Derivative rules, and the decorators that record a function as one node.

A rule is a function of public ops, so higher orders follow. Its parameters say what is saved for it:

- `grad`: the gradient of the first result; `grads`: those of all results, with None for the unused
- the name of one of the op's parameters: that argument; `<name>_meta`: only its shape, strides, dtype and device
- `result`: the first result; `second_result`: the next, such as the indices of maxima; `third_result`
- `needs`: for a rule that serves several parameters, which of them need a gradient

Only the rules of arguments that require grad are kept, so nothing else is saved.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple, TypeVar, cast

from evenflow.core.dtypes import DIFFERENTIABLE
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.autograd.graph import (
    Edge,
    Grads,
    Node,
    Saved,
    edge_of,
    edges_of,
    require_writable,
    rewrite_history,
    set_history,
)
from evenflow.engine.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Rule = Callable[..., Any]
Rules = Mapping[Any, Rule]  # by the name of a parameter, or a tuple of names

_RESULTS = ("result", "second_result", "third_result")
_BACKWARD_INPUTS = ("grad", "grads", "needs")
_SEQUENCES = frozenset({list, tuple})


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code: CodeType = (inspect.unwrap(function) if hasattr(function, "__wrapped__") else function).__code__
    return code.co_varnames[: code.co_argcount]


def undefined(op: str) -> Rule:
    """The rule of an op that enters the graph, as PyTorch's does, but has no derivative."""

    def refuse(grad: Tensor) -> Tensor:
        raise NotImplementedError(f"{op}: it has no derivative; detach its operands")

    return refuse


def flat(grad: Tensor) -> Tensor:
    """The rule of a result that does not depend on its operand: a zero gradient."""
    return grad.new_zeros(grad.shape)


class _BoundRule(NamedTuple):
    """A rule, and how to fill its parameters. Each pair is (the parameter's position, the index of its source)."""

    function: Rule
    targets: tuple[int, ...]  # the positions of the op's parameters that it differentiates
    is_joint: bool
    arity: int
    arguments: Sequence[tuple[int, int]]
    metas: Sequence[tuple[int, int]]
    results: Sequence[tuple[int, int]]
    backward_inputs: Sequence[tuple[int, int]]
    takes_all_grads: bool


def _bound(rule: Rule, names: str | Sequence[str], parameters: Sequence[str]) -> _BoundRule:
    wants = parameter_names(rule)

    def among(sources: Sequence[str]) -> list[tuple[int, int]]:
        return [(position, sources.index(want)) for position, want in enumerate(wants) if want in sources]

    found = among(parameters), among([f"{name}_meta" for name in parameters]), among(_RESULTS), among(_BACKWARD_INPUTS)
    assert sum(map(len, found)) == len(wants), f"a rule of {parameters} cannot take {wants}"
    targets = tuple(map(parameters.index, [names] if isinstance(names, str) else names))
    return _BoundRule(rule, targets, not isinstance(names, str), len(wants), *found, "grads" in wants)


class Derivative:
    """The rules of one op. It makes the graph node for each recorded call.

    PyTorch's gradient of a complex op is `grad` times the conjugate of its derivative. The rules of a `holomorphic` op
    are written as for real numbers, and are conjugated here when its result is complex. Other rules do that themselves.
    """

    def __init__(self, op: str, parameters: Sequence[str], rules: Rules, holomorphic: bool = False) -> None:
        self.op, self._holomorphic = op.strip("_"), holomorphic
        self.label = f"{self.op.title().replace('_', '')}Backward0"
        self._parameters, self._given = parameters, rules

    @functools.cached_property
    def _rules(self) -> list[_BoundRule]:
        return [_bound(rule, names, self._parameters) for names, rule in self._given.items()]

    def begin(self, arguments: Sequence[Any], overwritten: Tensor | None = None) -> RuleNode | None:
        """The node for a call, or None if there is nothing to record. Call it before any write to `overwritten`."""
        if not MODE.enabled:
            return None
        edges: list[Edge | None] = []
        calls = []
        for rule in self._rules:
            own: list[Edge | None] = []
            for position in rule.targets:
                if type(argument := arguments[position]) in _SEQUENCES:
                    own += edges_of(argument)
                else:
                    own.append(edge_of(argument))
            if any(own):
                if overwritten is not None:
                    require_writable(f"{self.op}_", overwritten)
                saved: list[Any] = [None] * rule.arity
                for index, position in rule.arguments:
                    saved[index] = _saved(arguments[position], overwritten)
                for index, position in rule.metas:
                    saved[index] = _mapped(_meta_or_none, arguments[position])
                calls.append((rule, slice(len(edges), len(edges) + len(own)), saved))
            edges += own
        return RuleNode(self.label, edges, calls, self._holomorphic) if calls else None


class _SavedSequence(tuple[Any, ...]):
    def unpack(self, node: Node) -> tuple[Any, ...]:
        return tuple([each.unpack(node) if type(each) in _SAVED_TYPES else each for each in self])


_SAVED_TYPES = frozenset({Saved, _SavedSequence})


def _saved(value: Any, overwritten: Tensor | None) -> Any:
    if isinstance(value, Tensor):
        return Saved(value.clone() if value is overwritten else value)
    if type(value) not in _SEQUENCES:
        return value
    items = tuple([_saved(each, overwritten) for each in value])
    return items if _SAVED_TYPES.isdisjoint(map(type, items)) else _SavedSequence(items)


def _meta_or_none(value: object) -> object:
    return getattr(value, "_meta", None)


def _as_sequence(argument: Any) -> Sequence[Any]:
    return argument if type(argument) in _SEQUENCES else (argument,)


def _mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    return tuple(map(function, argument)) if type(argument) in _SEQUENCES else function(argument)


_Call = tuple[_BoundRule, slice, list[Any]]  # a rule, its part of the node's edges, and its arguments so far


def _conjugated(rule: _BoundRule) -> _BoundRule:
    """The rule that gives `conj(rule(conj(grad)))`. One that saves no value has real coefficients, and stays."""
    if not (rule.arguments or rule.results):
        return rule

    def conjugate(value: Any) -> Any:
        if type(value) in _SEQUENCES:
            return [conjugate(each) for each in value]
        return value.conj() if isinstance(value, Tensor) else value

    def function(*given: Any) -> Any:
        gradients = {index for index, _ in rule.backward_inputs}
        return conjugate(rule.function(*(conjugate(each) if n in gradients else each for n, each in enumerate(given))))

    return rule._replace(function=function)


class RuleNode(Node):
    """The graph node of an op whose derivative is given by rules."""

    def __init__(self, label: str, edges: Sequence[Edge | None], calls: list[_Call], holomorphic: bool) -> None:
        Node.__init__(self, label, edges)
        self._calls: list[_Call] | None = calls
        self._holomorphic = holomorphic

    def finish(self, results: Sequence[Tensor], overwritten: bool = False) -> None:
        """Make this node the history of the op's results."""
        self.metas = metas = []
        for output, result in enumerate(results):
            metas.append(result._meta)
            if result._meta.dtype in DIFFERENTIABLE:
                (rewrite_history if overwritten else set_history)(result, (self, output))
        for rule, _, saved in self._calls or ():
            for index, output in rule.results:
                saved[index] = Saved(results[output], output if results[output]._meta.dtype in DIFFERENTIABLE else None)
        if metas and metas[0].dtype.is_complex and self._holomorphic and self._calls:
            self._calls = [(_conjugated(rule), edges, saved) for rule, edges, saved in self._calls]

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        if (calls := self._calls) is None:
            raise RuntimeError(
                f"{self.label}: trying to backward through the graph a second time, after its saved tensors were "
                "freed; pass retain_graph=True the first time"
            )
        found: Grads = [None] * len(self.edges)
        for rule, edges, saved in calls:
            if True in needs[edges] and (grads[0] is not None or rule.takes_all_grads):
                given = [each.unpack(self) if type(each) in _SAVED_TYPES else each for each in saved]
                for index, source in rule.backward_inputs:
                    given[index] = (grads[0], grads, needs[edges])[source]
                answer = rule.function(*given)
                found[edges] = (
                    [each for part in answer for each in _as_sequence(part)] if rule.is_joint else _as_sequence(answer)
                )
        return found

    def release(self) -> None:
        for _, _, saved in self._calls or ():
            if not _SAVED_TYPES.isdisjoint(map(type, saved)):
                self._calls = None


def _unrecorded(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    enabled, MODE.enabled = MODE.enabled, False
    try:
        return function(*arguments)
    finally:
        MODE.enabled = enabled


def _derivative(function: Callable[..., Any], joint: Rules | None, rules: Mapping[str, Rule]) -> Derivative:
    return Derivative(function.__name__, parameter_names(function), {**(joint or {}), **rules})


def differentiable(
    joint: Rules | None = None, /, *, holomorphic: bool = False, name: str | None = None, **rules: Rule
) -> Callable[[F], F]:
    """Make a primitive: a function of positional arguments that returns new tensors, recorded as one node.

    Each keyword is a parameter and its rule. `joint` maps a tuple of parameters to one rule that returns a tuple.
    A parameter may hold a list of tensors, and its rule then returns a list. `Derivative` explains `holomorphic`.
    The node is called after the function, unless it is given a `name`.
    """

    def decorate(function: F) -> F:
        derivative = Derivative(
            name or function.__name__, parameter_names(function), {**(joint or {}), **rules}, holomorphic
        )

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            if not MODE.enabled:
                return function(*arguments)
            node = derivative.begin(arguments)
            answer = _unrecorded(function, arguments)
            if node is None:
                return answer
            # The history goes on aliases, in case the function returned an argument or a view.
            if type(answer) in _SEQUENCES:
                node.finish(answer := tuple(map(Tensor._alias, answer)))
            else:
                node.finish((answer := answer._alias(),))
            return answer

        return cast(F, call)

    return decorate


def mutating(joint: Rules | None = None, /, **rules: Rule) -> Callable[[F], F]:
    """Like `differentiable`, for a primitive that overwrites its first argument and returns it."""

    def decorate(function: F) -> F:
        derivative = _derivative(function, joint, rules)

        @functools.wraps(function)
        def call(target: Tensor, *arguments: Any) -> Tensor:
            node = derivative.begin((target, *arguments), overwritten=target)
            _unrecorded(function, (target, *arguments))
            if node is not None:
                node.finish([target], overwritten=True)
            return target

        return cast(F, call)

    return decorate


def viewing(rule: Rule) -> Callable[[F], F]:
    """Like `differentiable`, for a primitive that returns a `view_of` its first argument, or a tuple of them."""

    def decorate(function: F) -> F:
        derivative = _derivative(function, None, {parameter_names(function)[0]: rule})

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            answer = function(*arguments)
            if arguments[0]._tracked and arguments[0].requires_grad:
                _record_views(derivative.begin(arguments), answer)
            return answer

        return cast(F, call)

    return decorate


def _record_views(node: RuleNode | None, answer: Tensor | tuple[Tensor, ...]) -> None:
    if node is not None:
        node.finish(_as_sequence(answer))
    if not MODE.enabled or not isinstance(answer, Tensor):
        for view in _as_sequence(answer):
            view._restriction = "is one of several that one op returned" if MODE.enabled else "was made under no_grad"
