"""Gradients and Jacobian products of functions, built on autograd.

Autograd never sees a batched tensor. Under `vmap`, each input is expanded to the whole batch before it becomes a
variable. Samples do not affect each other, so one ordinary backward pass then gives every sample's own gradient.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import evenflow
from evenflow.core.containers import as_tuple
from evenflow.core.pytree import TreeSpec, tree_flatten, tree_map_only, tree_unflatten
from evenflow.engine.autograd.forward_mode import ForwardModeGuard, Variables, gradients_or_none, tangents_of
from evenflow.engine.autograd.grad_mode import MODE, call_in_mode
from evenflow.engine.tensor import Tensor
from evenflow.func._batched import Level
from evenflow.func._vmap import active_levels

ArgNums = int | tuple[int, ...]
LinearMap = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def _unwrapped(levels: Sequence[Level], tensor: Tensor) -> Tensor:
    """A plain tensor with a leading dimension for each level."""
    for level in reversed(levels):
        tensor = level.unwrap(tensor)
    return tensor


def _wrapped(levels: Sequence[Level], tensor: Tensor) -> Tensor:
    for level in levels:
        tensor = level.wrap(tensor)
    return tensor


def _tensors_of(op: str, role: str, tree: Any) -> tuple[list[Tensor], TreeSpec]:
    leaves, structure = tree_flatten(tree)
    if not leaves or not all(isinstance(each, Tensor) for each in leaves):
        raise RuntimeError(f"{op}: the {role} must be one or more tensors, in tuples, lists or dicts")
    return leaves, structure


class Recording:
    """One run of a function, with the graph from its inputs to its outputs."""

    def __init__(
        self, op: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool, is_forward: bool = False
    ) -> None:
        self._op, self._levels, self._variables = op, active_levels(), Variables()
        self.inputs, self.input_structure = _tensors_of(op, "inputs", primals)
        inputs = [_wrapped(self._levels, self._variables.add(_unwrapped(self._levels, each))) for each in self.inputs]
        with ForwardModeGuard(self._variables) if is_forward else contextlib.nullcontext():
            result = call_in_mode(True, func, *tree_unflatten(inputs, self.input_structure))
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError(f"{op}: with has_aux=True, the function must return a pair (output, aux)")
        output, aux = result if has_aux else (result, None)
        self.outputs, self.output_structure = _tensors_of(op, "outputs", output)
        self._results = [call_in_mode(True, _unwrapped, self._levels, each) for each in self.outputs]
        self._must_record = self._variables.must_record(self._results)
        self.output, self.aux = tree_map_only(Tensor, self._released, (output, aux))

    def _released(self, tensor: Tensor) -> Tensor:
        """An output for the caller. It keeps its history only if that leads to something besides our variables."""
        return tensor if self._variables.must_record([tensor]) else tensor.detach()

    def depends_on_inputs(self, output: Tensor) -> bool:
        return self._variables.affect([output])

    def pull_back(self, cotangents: Sequence[Tensor], create_graph: bool | None = None) -> Sequence[Tensor]:
        """The gradient of each input, for a cotangent of each output."""
        variables = self._variables.tensors
        return self._apply(
            functools.partial(gradients_or_none, self._results, variables), variables, cotangents, create_graph
        )

    def push_forward(self, tangents: Sequence[Tensor]) -> Sequence[Tensor]:
        """The tangent of each output, for a tangent of each input."""
        return self._apply(
            functools.partial(tangents_of, self._results, self._variables.tensors), self._results, tangents, None
        )

    def _apply(
        self,
        product: Callable[[Sequence[Tensor], bool], Sequence[Tensor | None]],
        like: Sequence[Tensor],
        vectors: Sequence[Tensor],
        create_graph: bool | None,
    ) -> Sequence[Tensor]:
        def for_one(vectors: Sequence[Tensor]) -> Sequence[Tensor]:
            records = MODE.enabled if create_graph is None else create_graph
            records = records and (self._must_record or any(each.requires_grad for each in vectors))
            found = product([_unwrapped(self._levels, each) for each in vectors], records)
            filled = [
                evenflow.zeros_like(model) if each is None else each for each, model in zip(found, like, strict=True)
            ]
            return [_wrapped(self._levels, each) for each in filled]

        return _for_each_sample([level for level in active_levels() if level not in self._levels], for_one, vectors)

    def matching(self, role: str, given: Any, models: Sequence[Tensor], structure: TreeSpec) -> list[Tensor]:
        """The tensors of a user's tangents or cotangents, checked to be shaped like `models`."""
        leaves, found = _tensors_of(self._op, role, given)
        if found != structure or any(a.shape != b.shape for a, b in zip(leaves, models, strict=True)):
            shapes = [list(each.shape) for each in models]
            raise RuntimeError(f"{self._op}: the {role} must be tensors of shapes {shapes}, nested as {structure}")
        return leaves


def _for_each_sample(levels: Sequence[Level], function: LinearMap, vectors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Loop over the batches of the `vmap` calls that began after the graph was recorded, as it has no room for them."""
    if not levels:
        return function(vectors)
    *outer, level = levels
    if not any(map(level.owns, vectors)):
        return _for_each_sample(outer, function, vectors)
    samples = zip(*(level.unwrap(each).unbind() for each in vectors), strict=True)
    results = [_for_each_sample(outer, function, sample) for sample in samples]
    return [level.wrap(evenflow.stack(each)) for each in zip(*results, strict=True)]


def with_chosen_arguments(
    op: str, func: Callable[..., Any], argnums: ArgNums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`func` as a function of the arguments at `argnums` alone, and those arguments."""
    numbers = as_tuple(argnums)
    if not numbers or not all(type(number) is int and -len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(f"{op}: got argnums={argnums}; it takes positions among the {len(args)} arguments")
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"{op}: got argnums={argnums}; each argument may appear only once")

    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return func(*[replaced.get(position, arg) for position, arg in enumerate(args)], **kwargs)

    return partial, tuple(args[position] for position in positions)


def grad_and_value(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns `(gradient, value)` of a scalar function, by the arguments at `argnums`."""

    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        run = Recording("grad", *with_chosen_arguments("grad", func, argnums, args, kwargs), has_aux)
        if not isinstance(run.output, Tensor) or run.output.ndim:
            raise RuntimeError("grad: the function must return a 0-dim tensor; use vjp or jacrev for other outputs")
        found = tree_unflatten(run.pull_back([evenflow.ones_like(run.output)]), run.input_structure)
        return found if isinstance(argnums, tuple) else found[0], (run.output, run.aux) if has_aux else run.output

    return call


def grad(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the gradient of a scalar function. With `has_aux`, both return a pair `(_, aux)`."""
    with_value = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        gradient, value = with_value(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return call


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from a cotangent of that output to a tuple of the primals' gradients."""
    run = Recording("vjp", func, primals, has_aux)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        given = run.matching("cotangents", cotangents, run.outputs, run.output_structure)
        return tree_unflatten(run.pull_back(given, create_graph), run.input_structure)

    return (run.output, pull_back, run.aux) if has_aux else (run.output, pull_back)


def _push_forward(run: Recording, *tangents: Any) -> Any:
    given = run.matching("tangents", tangents, run.inputs, run.input_structure)
    return tree_unflatten(run.push_forward(given), run.output_structure)


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative along `tangents`. With `strict`, a constant output is an error."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise RuntimeError("jvp: `primals` and `tangents` must be tuples, with an entry for each argument")
    run = Recording("jvp", func, primals, has_aux, is_forward=True)
    if strict and not all(map(run.depends_on_inputs, run.outputs)):
        raise RuntimeError("jvp: an output does not depend on the inputs; strict=False gives it a zero tangent")
    derivative = _push_forward(run, *tangents)
    return (run.output, derivative, run.aux) if has_aux else (run.output, derivative)


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents to its derivative there, which does not run `func` again."""
    run = Recording("linearize", func, primals, has_aux=False, is_forward=True)
    return run.output, functools.partial(_push_forward, run)
