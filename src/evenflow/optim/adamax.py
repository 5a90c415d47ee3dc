"""Adamax (Kingma and Ba, section 7.1)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.optim._fused import (
    Closure,
    FusedOptimizer,
    Update,
    count_step,
    effective_gradient,
    fused_step,
    settings,
)
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _adamax(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, beta1, beta2, eps, bias, mean, peak = operands
    grad = effective_gradient(param, grad, decay, **flags)
    mean = mean + (1 - beta1) * (grad - mean)
    faded, size = beta2 * peak, abs(grad) + eps
    peak = where(faded > size, faded, size)
    return param - lr / bias * mean / peak, mean, peak


def _update(group: Group) -> Update:
    beta1, beta2, eps = map(float, (*group["betas"], group["eps"]))
    slots = {"exp_avg": 0, "exp_inf": 0}
    return Update(_adamax, lambda state: (beta1, beta2, eps, 1 - beta1 ** count_step(state)), slots, {})


class Adamax(FusedOptimizer):
    """Adam that divides by a fading maximum of the gradient's size."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals(), "eps"))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)
