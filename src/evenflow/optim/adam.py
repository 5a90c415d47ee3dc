"""Adam (Kingma and Ba), and AdamW (Loshchilov and Hutter)."""

from __future__ import annotations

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
    effective_gradient,
    fused_step,
    settings,
)
from evenflow.optim.optimizer import Group, ParamsT


def decayed(
    param: Expr, grad: Expr, lr: Expr, decay: Expr, maximize: bool, decays: bool, decoupled: bool
) -> tuple[Expr, Expr]:
    """The parameter and the gradient to descend. Decoupled weight decay changes the first, and any other the second."""
    grad = effective_gradient(param, grad, decay, maximize, decays and not decoupled)
    return param * (1 - lr * decay) if decays and decoupled else param, grad


def moments(grad: Expr, mean: Expr, square: Expr, beta1: Expr, beta2: Expr) -> tuple[Expr, Expr]:
    """The running means of the gradient and of its square, after this step."""
    return mean + (1 - beta1) * (grad - mean), beta2 * square + (1 - beta2) * grad * grad


@Map
def _adam(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, beta1, beta2, eps, mean_bias, root_bias, mean, square, *peak = operands
    param, grad = decayed(param, grad, lr, decay, **flags)
    mean, square = moments(grad, mean, square, beta1, beta2)
    peak = [where(old > square, old, square) for old in peak]
    scale = sqrt(peak[0] if peak else square) * (1 / root_bias) + eps
    return param - lr / mean_bias * mean / scale, mean, square, *peak


def _update(group: Group) -> Update:
    beta1, beta2, eps = map(float, (*group["betas"], group["eps"]))

    def numbers(state: State) -> Sequence[float]:
        steps = count_step(state)
        return beta1, beta2, eps, 1 - beta1**steps, (1 - beta2**steps) ** 0.5

    slots = ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group["amsgrad"] else [])]
    return Update(_adam, numbers, dict.fromkeys(slots, 0), {"decoupled": bool(group["decoupled_weight_decay"])})


class Adam(FusedOptimizer):
    """Steps along the running mean of the gradient, divided by its running root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        betas = betas[0], betas[1]
        super().__init__(params, settings(locals(), "eps"))

    def step(self, closure: Closure = None) -> Any:
        return fused_step(self, closure, _update)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, and does not enter the running means."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True
