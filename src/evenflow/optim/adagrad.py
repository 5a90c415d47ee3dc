"""Adagrad (Duchi et al.)."""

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


def _update(group: Group, start: float) -> Update:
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
        return fused_step(self, closure, lambda group: _update(group, start))

    def share_memory(self) -> None:
        """Move the sums to memory that worker processes share."""
        for state in self.state.values():
            state["sum"].share_memory_()
