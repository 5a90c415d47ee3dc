"""Resilient backpropagation (Riedmiller and Braun)."""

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
    constant_numbers,
    effective_gradient,
    fused_step,
    settings,
)
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _rprop(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, _, decay, shrink, grow, least, most, previous, size = operands
    grad = effective_gradient(param, grad, decay, **flags)
    agreement = grad * previous
    size = where(agreement > 0, size * grow, where(agreement < 0, size * shrink, size))
    size = where(size < least, least, where(size > most, most, size))
    grad = where(agreement < 0, 0, grad)  # after an overshoot, wait one step
    return where(grad > 0, param - size, where(grad < 0, param + size, param)), grad, size


def _update(group: Group) -> Update:
    numbers = constant_numbers(*group["etas"], *group["step_sizes"])
    return Update(_rprop, numbers, {"prev": 0, "step_size": float(group["lr"])}, {})


class Rprop(FusedOptimizer):
    """Steps against the gradient's sign, by a size for each element that grows while the sign stays the same."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: got {etas=}; the first must lie between 0 and 1, and the second above 1")
        super().__init__(params, settings(locals()))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)
