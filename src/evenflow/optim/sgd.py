"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.optim._fused import (
    Closure,
    FusedOptimizer,
    Update,
    effective_gradient,
    fused_step,
    settings,
)
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _sgd(
    param: Expr,
    grad: Expr,
    lr: Expr,
    decay: Expr,
    momentum: Expr,
    kept: Expr,
    share: Expr,
    *state: Expr,
    nesterov: bool,
    **flags: bool,
) -> Sequence[Expr]:
    grad = effective_gradient(param, grad, decay, **flags)
    if not state:
        return [param - lr * grad]
    velocity = kept * state[0] + share * grad
    return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity


def _update(group: Group) -> Update:
    momentum, share = float(group["momentum"]), 1 - float(group["dampening"])
    return Update(
        _sgd,
        # The first step's velocity is the gradient itself, with no dampening.
        lambda state: (momentum, 0.0, 1.0) if state.get("momentum_buffer") is None else (momentum, momentum, share),
        {"momentum_buffer": 0} if momentum else {},
        {"nesterov": bool(group["nesterov"])},
    )


class SGD(FusedOptimizer):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError(f"SGD: got {momentum=} and {dampening=}; `nesterov` needs momentum, and no dampening")
        super().__init__(params, settings(locals(), "momentum"))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)
