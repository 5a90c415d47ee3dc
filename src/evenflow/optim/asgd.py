"""Averaged stochastic gradient descent (Polyak and Juditsky)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.optim._fused import (
    Closure,
    FusedOptimizer,
    State,
    Update,
    advance,
    count_step,
    effective_gradient,
    fused_step,
    settings,
)
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _asgd(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, _, decay, shrinkage, rate, share, average = operands
    param = param * (1 - shrinkage * rate) - rate * effective_gradient(param, grad, decay, **flags)
    return param, where(share < 1, average + share * (param - average), param)


def _update(group: Group) -> Update:
    lr, shrinkage, power, start = (float(group[key]) for key in ("lr", "lambd", "alpha", "t0"))

    def numbers(state: State) -> Sequence[float]:
        # The state holds the rate and the average's share for the next step.
        steps, rate, share = count_step(state), float(state.get("eta", lr)), float(state.get("mu", 1))
        advance(state, "eta", lr, lambda _: lr / (1 + shrinkage * lr * steps) ** power)
        advance(state, "mu", 1, lambda _: 1 / max(1, steps - start))
        return shrinkage, rate, share

    return Update(_asgd, numbers, {"ax": 0}, {})


class ASGD(FusedOptimizer):
    """SGD at a falling rate, whose state `ax` is the average of the parameters since step `t0`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)
