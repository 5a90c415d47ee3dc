"""RMSprop (Tieleman and Hinton)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.formula.primitives import sqrt
from evenflow.optim._fused import (
    Closure,
    FusedOptimizer,
    Update,
    constant_numbers,
    effective_gradient,
    fused_step,
    settings,
)
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _rmsprop(*operands: Expr, coasts: bool, centered: bool, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, alpha, eps, momentum, square, *rest = operands
    grad = effective_gradient(param, grad, decay, **flags)
    spread = square = alpha * square + (1 - alpha) * grad * grad
    if centered:
        mean = rest[-1] = rest[-1] + (1 - alpha) * (grad - rest[-1])
        spread = square - mean * mean
    step = grad / (sqrt(spread) + eps)
    if coasts:
        step = rest[0] = momentum * rest[0] + step
    return param - lr * step, square, *rest


def _update(group: Group) -> Update:
    coasts, centered = bool(group["momentum"]), bool(group["centered"])
    needed = {"square_avg": True, "momentum_buffer": coasts, "grad_avg": centered}
    numbers = constant_numbers(group["alpha"], group["eps"], group["momentum"])
    slots = {name: 0 for name in needed if needed[name]}
    return Update(_rmsprop, numbers, slots, {"coasts": coasts, "centered": centered})


class RMSprop(FusedOptimizer):
    """Divides the gradient by its running root mean square, or if `centered` by its running deviation."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals(), "alpha", "eps", "momentum"))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)
