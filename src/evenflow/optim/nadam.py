"""NAdam (Dozat)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.formula.primitives import sqrt
from evenflow.optim._fused import (
    Closure,
    FusedOptimizer,
    State,
    Update,
    advance,
    count_step,
    fused_step,
    settings,
)
from evenflow.optim.adam import decayed, moments
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _nadam(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, beta1, beta2, eps, root_bias, grad_share, mean_share, mean, square = operands
    param, grad = decayed(param, grad, lr, decay, **flags)
    mean, square = moments(grad, mean, square, beta1, beta2)
    return param - lr * (grad_share * grad + mean_share * mean) / (sqrt(square) / root_bias + eps), mean, square


def _update(group: Group) -> Update:
    beta1, beta2, eps, warming = map(float, (*group["betas"], group["eps"], group["momentum_decay"]))

    def numbers(state: State) -> Sequence[float]:
        steps = count_step(state)
        now, ahead = (beta1 * (1 - 0.96 ** (each * warming) / 2) for each in (steps, steps + 1))
        product = advance(state, "mu_product", 1, now.__mul__)
        shares = (1 - now) / (1 - product), ahead / (1 - product * ahead)
        return beta1, beta2, eps, math.sqrt(1 - beta2**steps), *shares

    return Update(
        _nadam, numbers, {"exp_avg": 0, "exp_avg_sq": 0}, {"decoupled": bool(group["decoupled_weight_decay"])}
    )


class NAdam(FusedOptimizer):
    """Adam with Nesterov's momentum, which warms up at the rate `momentum_decay`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals(), "eps", "momentum_decay"))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)
