"""Optimizers that divide each step by the size of past gradients: Adagrad, RMSprop and Adadelta."""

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
    count_step,
    counter,
    effective_gradient,
    fused_step,
    settings,
    slot,
)
from evenflow.optim.optimizer import Group, ParamsT, all_params


@Map
def _adagrad(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, slowdown, eps, total = operands
    grad = effective_gradient(param, grad, decay, **flags)
    total = total + grad * grad
    return param - lr / slowdown * grad / (sqrt(total) + eps), total


def _adagrad_update(group: Group, start: float) -> Update:
    lr_decay, eps = float(group["lr_decay"]), float(group["eps"])
    return Update(_adagrad, lambda state: (1 + (count_step(state) - 1) * lr_decay, eps), {"sum": start}, {})


class Adagrad(FusedOptimizer):
    """Divides the gradient by the root of the sum of its past squares (Duchi et al.)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings(locals(), "lr_decay", "initial_accumulator_value", "eps"))
        for param in all_params(self):
            self.state[param]["step"] = counter(0)
            slot(self.state[param], "sum", param, initial_accumulator_value)

    def step(self, closure: Closure = None) -> Any:
        start = self.defaults["initial_accumulator_value"]
        return fused_step(self, closure, lambda group: _adagrad_update(group, start))

    def share_memory(self) -> None:
        """Move the sums to memory that worker processes share."""
        for state in self.state.values():
            state["sum"].share_memory_()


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


def _rmsprop_update(group: Group) -> Update:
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
        return fused_step(self, closure, _rmsprop_update)


@Map
def _adadelta(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, rho, eps, square, step_square = operands
    grad = effective_gradient(param, grad, decay, **flags)
    square = rho * square + (1 - rho) * grad * grad
    step = sqrt((step_square + eps) / (square + eps)) * grad
    return param - lr * step, square, rho * step_square + (1 - rho) * step * step


def _adadelta_update(group: Group) -> Update:
    return Update(_adadelta, constant_numbers(group["rho"], group["eps"]), {"square_avg": 0, "acc_delta": 0}, {})


class Adadelta(FusedOptimizer):
    """Scales the gradient by the running size of past steps over that of past gradients (Zeiler)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"Adadelta: got {rho=}; it must lie between 0 and 1")
        super().__init__(params, settings(locals(), "eps"))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _adadelta_update)
