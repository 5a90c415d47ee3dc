"""Optimizers that divide each step by the size of past gradients: Adagrad, RMSprop and Adadelta."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.formula.primitives import sqrt
from evenflow.optim._fused import FusedOptimizer, State, Update, effective_gradient
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _adagrad(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, slowdown, eps, total = operands
    grad = effective_gradient(param, grad, decay, **flags)
    total = total + grad * grad
    return param - lr / slowdown * grad / (sqrt(total) + eps), total


class Adagrad(FusedOptimizer):
    """Divides the gradient by the root of the sum of its past squares (Duchi et al.)."""

    _non_negative = ("lr_decay", "initial_accumulator_value", "eps")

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
        super().__init__(params, locals())
        for param in self._all_params():
            self._start(param, self.state[param], ["sum"])

    def _start(self, param: Tensor, state: State, slots: Sequence[str]) -> None:
        super()._start(param, state, slots)
        state["sum"].fill_(self.defaults["initial_accumulator_value"])

    def _update(self, group: Group) -> Update:
        lr_decay, eps = float(group["lr_decay"]), float(group["eps"])
        return Update(_adagrad, lambda steps: (1 + (steps - 1) * lr_decay, eps), ["sum"], {})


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


class RMSprop(FusedOptimizer):
    """Divides the gradient by its running root mean square, or if `centered` by its running deviation."""

    _non_negative = ("alpha", "eps", "momentum")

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
        super().__init__(params, locals())

    def _update(self, group: Group) -> Update:
        numbers = [float(group[key]) for key in ("alpha", "eps", "momentum")]
        coasts, centered = bool(group["momentum"]), bool(group["centered"])
        needed = {"square_avg": True, "momentum_buffer": coasts, "grad_avg": centered}
        slots = [slot for slot in needed if needed[slot]]
        return Update(_rmsprop, lambda steps: numbers, slots, {"coasts": coasts, "centered": centered})


@Map
def _adadelta(*operands: Expr, **flags: bool) -> Sequence[Expr]:
    param, grad, lr, decay, rho, eps, square, step_square = operands
    grad = effective_gradient(param, grad, decay, **flags)
    square = rho * square + (1 - rho) * grad * grad
    step = sqrt((step_square + eps) / (square + eps)) * grad
    return param - lr * step, square, rho * step_square + (1 - rho) * step * step


class Adadelta(FusedOptimizer):
    """Scales the gradient by the running size of past steps over that of past gradients (Zeiler)."""

    _non_negative = ("eps",)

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
        super().__init__(params, locals())

    def _update(self, group: Group) -> Update:
        numbers = float(group["rho"]), float(group["eps"])
        return Update(_adadelta, lambda steps: numbers, ["square_avg", "acc_delta"], {})
