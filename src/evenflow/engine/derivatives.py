"""Derivative rules, and the decorators that record a function as one node.

A rule is a function of public ops, so higher orders follow. Its parameters say what is saved for it:

- `grad`: the gradient of the first result; `grads`: those of all results, with None for the unused
- the name of one of the op's parameters: that argument; `<name>_meta`: only its shape, strides, dtype and device
- `result`: the first result; `second_result`: the next, such as the indices of maxima
- `needs`: for a rule that serves several parameters, which of them need a gradient

Only the rules of arguments that require grad are kept, so nothing else is saved.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from evenflow.engine.grad_mode import MODE
from evenflow.engine.graph import (
    Edge,
    Grads,
    Node,
    Saved,
    edge_of,
    require_writable,
    rewrite_history,
    set_history,
)
from evenflow.engine.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Rule = Callable[..., Any]
Rules = Mapping[Any, Rule]  # by the name of a parameter, or a tuple of names

_RESULTS = ("result", "second_result")
_LATE = ("grad", "grads", "needs", *_RESULTS)


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def undefined(op: str) -> Rule:
    """The rule of an op that enters the graph, as PyTorch's does, but has no derivative."""

    def refuse(grad: Tensor) -> Tensor:
        raise RuntimeError(f"{op}: it has no derivative; detach its operands")

    return refuse


def flat(grad: Tensor) -> Tensor:
    """The rule of a result that does not move with its operand."""
    return grad.new_zeros(grad.shape)


class _BoundRule(NamedTuple):
    function: Rule
    targets: tuple[int, ...]  # the positions of the parameters that it differentiates
    is_joint: bool
    wants: tuple[str, ...]


class Derivative:
    def __init__(self, op: str, parameters: Sequence[str], rules: Rules) -> None:
        self.op = op.strip("_")
        self.label = f"{self.op.title().replace('_', '')}Backward0"
        self._positions = {name: position for position, name in enumerate(parameters)}
        self._rules = [
            _BoundRule(
                rule,
                tuple(self._positions[name] for name in ((names,) if isinstance(names, str) else names)),
                not isinstance(names, str),
                parameter_names(rule),
            )
            for names, rule in rules.items()
        ]
        self._targets = [position for rule in self._rules for position in rule.targets]

    def begin(self, arguments: Sequence[Any], overwritten: Tensor | None = None) -> RuleNode | None:
        """The node for a call, or None if there is nothing to record. Call it before any write to `overwritten`."""
        for position in self._targets:
            # A list counts too, as it may hold a tracked tensor.
            if getattr(arguments[position], "_tracked", arguments[position] is not None):
                return self._node(arguments, overwritten) if MODE.enabled else None
        return None

    def _node(self, arguments: Sequence[Any], overwritten: Tensor | None) -> RuleNode | None:
        edges: list[Edge | None] = []
        calls = []
        for rule in self._rules:
            own = [edge_of(each) for position in rule.targets for each in _flat(arguments[position])]
            if any(own):
                if overwritten is not None:
                    require_writable(f"{self.op}_", overwritten)
                saved = [None if want in _LATE else self._saved(want, arguments, overwritten) for want in rule.wants]
                calls.append(_Call(rule, slice(len(edges), len(edges) + len(own)), saved))
                edges += own
        return RuleNode(self.label, edges, calls) if calls else None

    def _saved(self, want: str, arguments: Sequence[Any], overwritten: Tensor | None) -> Any:
        if want in self._positions:
            return _kept(arguments[self._positions[want]], overwritten)
        return _mapped(_meta_or_none, arguments[self._positions[want.removesuffix("_meta")]])


def _kept(value: Any, overwritten: Tensor | None) -> Any:
    if isinstance(value, Tensor):
        return Saved(value.clone() if value is overwritten else value)
    return tuple([_kept(each, overwritten) for each in value]) if type(value) in (list, tuple) else value


def _meta_or_none(value: object) -> object:
    return getattr(value, "_meta", None)


def _flat(argument: Any) -> Sequence[Any]:
    return argument if type(argument) in (list, tuple) else (argument,)


def _mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    return tuple(map(function, argument)) if type(argument) in (list, tuple) else function(argument)


class _Call(NamedTuple):
    rule: _BoundRule
    edges: slice
    saved: list[Any]


class RuleNode(Node):
    def __init__(self, label: str, edges: Sequence[Edge | None], calls: list[_Call]) -> None:
        super().__init__(label, edges)
        self._calls: list[_Call] | None = calls

    def finish(self, results: Sequence[Tensor], overwritten: bool = False) -> None:
        """Make this node the history of the op's results."""
        self.metas = [result._meta for result in results]
        for call in self._calls or ():
            for index, want in enumerate(call.rule.wants):
                if want in _RESULTS:
                    result = results[output := _RESULTS.index(want)]
                    call.saved[index] = Saved(result, output if result._meta.dtype.is_floating_point else None)
        for output, result in enumerate(results):
            if result._meta.dtype.is_floating_point:
                (rewrite_history if overwritten else set_history)(result, (self, output))

    def backward(self, grads: Grads, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        if self._calls is None:
            raise RuntimeError(
                f"{self.label}: trying to backward through the graph a second time, after its saved tensors were "
                "freed; pass retain_graph=True the first time"
            )
        found: Grads = [None] * len(self.edges)
        for rule, edges, saved in self._calls:
            if any(needs[edges]) and (grads[0] is not None or "grads" in rule.wants):
                late = {"grad": grads[0], "grads": grads, "needs": needs[edges]}
                given = zip(rule.wants, saved, strict=True)
                answer = rule.function(*[late[w] if w in late else self._unpacked(s) for w, s in given])
                found[edges] = [each for part in answer for each in _flat(part)] if rule.is_joint else _flat(answer)
        return found

    def _unpacked(self, value: Any) -> Any:
        if type(value) is Saved:
            return value.unpack(self)
        return tuple(map(self._unpacked, value)) if type(value) in (list, tuple) else value

    def release(self) -> None:
        for call in self._calls or ():
            for value in call.saved:
                if type(value) is Saved or (type(value) in (list, tuple) and Saved in map(type, value)):
                    self._calls = None
                    return


def _unrecorded(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    enabled, MODE.enabled = MODE.enabled, False
    try:
        return function(*arguments)
    finally:
        MODE.enabled = enabled


def _derivative(function: Callable[..., Any], joint: Rules | None, rules: Mapping[str, Rule]) -> Derivative:
    return Derivative(function.__name__, parameter_names(function), {**(joint or {}), **rules})


def differentiable(joint: Rules | None = None, /, **rules: Rule) -> Callable[[F], F]:
    """Make a primitive: a function of positional arguments that returns new tensors, recorded as one node.

    Each keyword is a parameter and its rule. `joint` maps a tuple of parameters to one rule that returns a tuple.
    A parameter may hold a list of tensors, and its rule then returns a list.
    """

    def decorate(function: F) -> F:
        derivative = _derivative(function, joint, rules)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            node = derivative.begin(arguments)
            answer = _unrecorded(function, arguments)
            if node is not None:
                # The history goes on aliases, in case the function returned an argument or a view.
                answer = _mapped(Tensor._alias, answer)
                node.finish(_flat(answer))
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
        node.finish(_flat(answer))
    if not MODE.enabled or not isinstance(answer, Tensor):
        for view in _flat(answer):
            view._restriction = "is one of several that one op returned" if MODE.enabled else "was made under no_grad"
