"""Rectified Adam (Liu et al.)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import sqrt
from evenflow.optim._fused import (
    Closure,
    FusedOptimizer,
    State,
    Update,
    count_step,
    fused_step,
    settings,
)
from evenflow.optim.adam import decayed, moments
from evenflow.optim.optimizer import Group, ParamsT

_FEWEST_SAMPLES = 5  # the running variance is not used until it stands for more than this many


@Map
def _radam(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, beta1, beta2, eps, mean_bias, rectifier, mean, square = operands
    param, grad = decayed(param, grad, lr, decay, **flags)
    mean, square = moments(grad, mean, square, beta1, beta2)
    step = lr / mean_bias * mean
    return param - where(rectifier > 0, step * rectifier / (sqrt(square) + eps), step), mean, square


def _update(group: Group) -> Update:
    beta1, beta2, eps = map(float, (*group["betas"], group["eps"]))
    limit = 2 / (1 - beta2) - 1

    def numbers(state: State) -> Sequence[float]:
        steps = count_step(state)
        bias, rectifier = 1 - beta2**steps, 0.0
        if (samples := limit - 2 * steps * beta2**steps / bias) > _FEWEST_SAMPLES:
            rectifier = math.sqrt(bias * (samples - 4) * (samples - 2) * limit / ((limit - 4) * (limit - 2) * samples))
        return beta1, beta2, eps, 1 - beta1**steps, rectifier

    return Update(
        _radam, numbers, {"exp_avg": 0, "exp_avg_sq": 0}, {"decoupled": bool(group["decoupled_weight_decay"])}
    )


class RAdam(FusedOptimizer):
    """Adam that uses momentum alone at first, and then the running variance as that becomes reliable."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals(), "eps"))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)
