"""Jacobians, Hessians and their products for whole functions. Inputs and outputs are a tensor or a tuple of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.backward import grad
from evenflow.engine.autograd.grad_mode import GradMode
from evenflow.engine.tensor import Tensor
from evenflow.operators.shape.joining import stack

Tensors = Tensor | tuple[Tensor, ...]


def _flat(op: str, role: str, value: Any) -> tuple[Tensor, ...]:
    values = as_tuple(value)
    if not all(isinstance(each, Tensor) for each in values):
        raise TypeError(f"{op}: the {role} must be a tensor or a tuple of tensors")
    return values


def _like(model: object, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _evaluate(op: str, func: Callable[..., Any], inputs: Tensors, create_graph: bool) -> tuple[list[Tensor], Any]:
    """Aliases of the inputs to differentiate by, and the function's value at them."""
    variables = [
        each.view(each.shape) if create_graph and each.requires_grad else each.detach().requires_grad_()
        for each in _flat(op, "inputs", inputs)
    ]
    return variables, func(*variables)


def _input_gradients(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    create_graph: bool,
    strict: bool,
) -> list[Tensor]:
    """The vector-Jacobian product for each input. Unless `strict`, one that the outputs do not depend on gets zeros."""
    live = [number for number, output in enumerate(outputs) if strict or output.requires_grad]
    roots, given = [outputs[number] for number in live], [seeds[number] for number in live]
    found: Sequence[Tensor | None] = grad(
        roots, inputs, given, retain_graph=True, create_graph=create_graph, allow_unused=not strict
    )
    return [input.new_zeros(input.shape) if each is None else each for input, each in zip(inputs, found, strict=True)]


def jacobian_blocks(output: Tensor, inputs: Sequence[Tensor], create_graph: bool, strict: bool) -> list[Tensor]:
    """For each input, the derivatives in the shape `output.shape + input.shape`. It takes a pass for each element."""
    count, rows = output.numel(), []
    for index in range(count):
        seed = output.new_zeros(count)
        seed[index] = 1
        rows.append(_input_gradients([output], [seed.view(output.shape)], inputs, create_graph, strict))
    return [
        (stack([row[number] for row in rows]) if rows else input.new_zeros(0)).view(output.shape + input.shape)
        for number, input in enumerate(inputs)
    ]


@GradMode(True)
def vjp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's value, and the product of `v` with its Jacobian."""
    variables, value = _evaluate("vjp", func, inputs, create_graph)
    outputs = _flat("vjp", "outputs", value)
    seeds = (None,) if v is None else _flat("vjp", "vector", v)
    if len(seeds) != len(outputs):
        raise RuntimeError(f"vjp: the function has {len(outputs)} outputs, and `v` must have a tensor for each")
    products = _input_gradients(outputs, seeds, variables, create_graph, strict)
    return _like(value, outputs if create_graph else [each.detach() for each in outputs]), _like(inputs, products)


@GradMode(True)
def jacobian(
    func: Callable[..., Any], inputs: Tensors, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """The derivative of each output by each input, indexed in that order. `vectorize` changes nothing."""
    variables, value = _evaluate("jacobian", func, inputs, create_graph)
    outputs = _flat("jacobian", "outputs", value)
    return _like(value, [_like(inputs, jacobian_blocks(each, variables, create_graph, strict)) for each in outputs])


def hessian(
    func: Callable[..., Any], inputs: Tensors, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """The second derivatives of a function whose value has one element."""

    def gradient(*variables: Tensor) -> Any:
        value = func(*variables)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise RuntimeError("hessian: the function must return a tensor of one element")
        return _like(inputs, _input_gradients([value], [None], variables, create_graph=True, strict=strict))

    return jacobian(gradient, inputs, create_graph, strict)
