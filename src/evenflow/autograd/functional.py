"""Jacobians, Hessians and their products for whole functions. Inputs and outputs are a tensor or a tuple of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.backward import grad
from evenflow.engine.autograd.forward_mode import tangents_of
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
def jvp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's value, and the product of its Jacobian with `v`."""
    variables, value = _evaluate("jvp", func, inputs, create_graph)
    outputs = _flat("jvp", "outputs", value)
    tangents = (
        [each.new_ones(each.shape) for each in variables if each.numel() == 1]
        if v is None
        else _flat("jvp", "vector", v)
    )
    if [each.shape for each in tangents] != [each.shape for each in variables]:
        raise RuntimeError("jvp: `v` must have a tensor in the shape of each input; only a scalar implies one")
    found = tangents_of(outputs, variables, tangents, create_graph)
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp: an output does not depend on the inputs; strict=False gives it zeros")
    products = [
        output.new_zeros(output.shape) if each is None else each for output, each in zip(outputs, found, strict=True)
    ]
    return _like(value, outputs if create_graph else [each.detach() for each in outputs]), _like(value, products)


@GradMode(True)
def jacobian(
    func: Callable[..., Any],
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each output by each input, indexed in that order. The last two arguments change nothing."""
    if strategy not in ("forward-mode", "reverse-mode"):
        raise AssertionError(f"jacobian: got the strategy {strategy!r}; it takes 'forward-mode' or 'reverse-mode'")
    variables, value = _evaluate("jacobian", func, inputs, create_graph)
    outputs = _flat("jacobian", "outputs", value)
    return _like(value, [_like(inputs, jacobian_blocks(each, variables, create_graph, strict)) for each in outputs])


def _gradient_function(
    op: str, func: Callable[..., Any], inputs: Tensors, strict: bool, values: list[Tensor]
) -> Callable[..., Any]:
    """The gradient of a scalar function, as a differentiable function. Each call appends the value to `values`."""

    def gradient(*variables: Tensor) -> Any:
        values.append(value := func(*variables))
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise RuntimeError(f"{op}: the function must return a tensor of one element")
        return _like(inputs, _input_gradients([value], [None], variables, create_graph=True, strict=strict))

    return gradient


def hessian(
    func: Callable[..., Any],
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a function whose value has one element."""
    gradient = _gradient_function("hessian", func, inputs, strict, [])
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The value of a scalar function, and the product of `v` with its Hessian."""
    values: list[Tensor] = []
    _, products = vjp(_gradient_function("vhp", func, inputs, strict, values), inputs, v, create_graph, strict)
    return values[0] if create_graph else values[0].detach(), products


def hvp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The value of a scalar function, and the product of its Hessian with `v`."""
    values: list[Tensor] = []
    _, products = jvp(_gradient_function("hvp", func, inputs, strict, values), inputs, v, create_graph, strict)
    return values[0] if create_graph else values[0].detach(), products
