"""Checks of gradients against finite differences. The default tolerances suit float64."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.autograd.functional import jacobian_blocks
from evenflow.core import dtypes
from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.backward import grad
from evenflow.engine.tensor import Tensor
from evenflow.operators.shape.complex_views import view_as_real


class GradcheckError(RuntimeError):
    """A gradient differs from its estimate."""


def _tensors(values: Any) -> list[Tensor]:
    return [
        each for each in as_tuple(values, Tensor) if isinstance(each, Tensor) and each.dtype in dtypes.DIFFERENTIABLE
    ]


def _as_real(tensor: Tensor) -> Tensor:
    """A complex function is checked as a real one of both parts, which is what PyTorch's gradients describe."""
    return view_as_real(tensor) if tensor.is_complex() else tensor


def _variables(arguments: Sequence[Any]) -> list[Tensor]:
    return [tensor for argument in arguments for tensor in _tensors(argument) if tensor.requires_grad]


def _estimates(
    evaluate: Callable[[], list[Tensor]], variable: Tensor, outputs: list[Tensor], eps: float
) -> list[Tensor]:
    """The Jacobian of each output by central differences. The variable is nudged in place, and then restored."""
    elements = _as_real(variable.data)
    blocks = [output.new_zeros(output.shape + elements.shape, dtype=dtypes.float64) for output in outputs]
    for index in itertools.product(*map(range, elements.shape)):
        original = elements[index].item()
        try:
            for step in (eps, -eps):
                elements[index] = original + step
                for block, output in zip(blocks, evaluate(), strict=True):
                    block[..., *index].add_(output.detach(), alpha=1 if step > 0 else -1)
        finally:
            elements[index] = original
    return [block / (2 * eps) for block in blocks]


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_batched_grad: bool = False,
    check_forward_ad: bool = False,
    fast_mode: bool = False,
) -> bool:
    """Whether the gradients of `func(*inputs)` match finite differences, and repeat to within `nondet_tol`.

    The whole Jacobian is compared, `fast_mode` or not. No `backward` is ever called without a gradient here, so
    `check_undefined_grad` has nothing to check.
    """
    if check_batched_grad or check_forward_ad:
        raise NotImplementedError("gradcheck: there are no batched or forward-mode gradients; leave those checks off")
    arguments = as_tuple(inputs, Tensor)
    if not (variables := _variables(arguments)):
        raise ValueError("gradcheck: no input requires grad; at least one must")
    if any(variable.dtype.to_real() is not dtypes.float64 for variable in variables):
        warnings.warn("gradcheck: an input is not float64, so rounding may well fail the check", stacklevel=2)
    if any(variable._meta.repeats_elements for variable in variables):
        raise RuntimeError("gradcheck: an input is expanded, so its elements cannot vary alone; make it contiguous")

    def evaluate() -> list[Tensor]:
        return [_as_real(each) for each in _tensors(func(*arguments))]

    outputs = evaluate()
    estimates = [_estimates(evaluate, variable, outputs, eps) for variable in variables]
    # Evaluate again, in case the calls in between have invalidated the first graph.
    outputs = evaluate()
    is_constant = not any(output.requires_grad for output in outputs)
    for row, output in enumerate(outputs):
        if not (output.requires_grad or is_constant):
            continue
        first, second = (jacobian_blocks(output, variables, create_graph=False, strict=False) for _ in range(2))
        for column, (computed, again) in enumerate(zip(map(_as_real, first), map(_as_real, second), strict=True)):
            estimate = estimates[column][row]
            if not ((computed - estimate).abs() <= atol + rtol * estimate.abs()).all():
                fault = f"differs from its estimate\ncomputed: {computed}\nestimate: {estimate}"
            elif ((computed - again).abs() > nondet_tol).any():
                fault = f"differs between two passes by more than nondet_tol={nondet_tol}"
            else:
                continue
            if raise_exception:
                raise GradcheckError(f"gradcheck: the Jacobian of output {row} by variable {column} {fault}")
            return False
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck` of the gradients of `func`, by its inputs and by `grad_outputs`. The options are `gradcheck`'s."""
    arguments = as_tuple(inputs, Tensor)

    def differentiable_outputs(*given: Any) -> list[Tensor]:
        return _variables([func(*given)])

    if grad_outputs is None:
        generator = np.random.default_rng(0)
        grad_outputs = [
            output.new_tensor(generator.uniform(-1, 1, output.shape)).requires_grad_()
            for output in differentiable_outputs(*arguments)
        ]

    def gradients(*given: Any) -> tuple[Tensor, ...]:
        own, seeds = given[: len(arguments)], given[len(arguments) :]
        return grad(differentiable_outputs(*own), _variables(own), seeds, create_graph=True, allow_unused=True)

    return gradcheck(gradients, (*arguments, *as_tuple(grad_outputs, Tensor)), **options)
