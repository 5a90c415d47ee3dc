"""Adadelta (Zeiler)."""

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
def _adadelta(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, rho, eps, square, step_square = operands
    grad = effective_gradient(param, grad, decay, **flags)
    square = rho * square + (1 - rho) * grad * grad
    step = sqrt((step_square + eps) / (square + eps)) * grad
    return param - lr * step, square, rho * step_square + (1 - rho) * step * step


def _update(group: Group) -> Update:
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
        return fused_step(self, closure, _update)
