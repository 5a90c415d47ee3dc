"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.operators.creation.factories import zeros_like
from evenflow.optim._fused import FusedOptimizer, Update, effective_gradient
from evenflow.optim.optimizer import Group, ParamsT


@Map
def _sgd(
    param: Expr,
    grad: Expr,
    lr: Expr,
    decay: Expr,
    momentum: Expr,
    share: Expr,
    *state: Expr,
    nesterov: bool,
    **flags: bool,
) -> Sequence[Expr]:
    grad = effective_gradient(param, grad, decay, **flags)
    if not state:
        return [param - lr * grad]
    velocity = momentum * state[0] + share * grad
    return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity


class SGD(FusedOptimizer):
    """Stochastic gradient descent, with optional momentum."""

    _non_negative = ("momentum",)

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
        super().__init__(params, locals())

    def _update(self, group: Group) -> Update:
        momentum, share = float(group["momentum"]), 1 - float(group["dampening"])
        return Update(
            _sgd,
            lambda steps: (momentum, share if steps > 1 else 1.0),
            ["momentum_buffer"] if momentum else [],
            {"nesterov": bool(group["nesterov"])},
        )

    def _advance(self, param: Tensor, slots: Sequence[str]) -> tuple[float, list[Tensor]]:
        # The state holds no count. All that matters is whether this step is the first, which is not dampened.
        if not slots:
            return 1, []
        state = self.state[param]
        if state.get("momentum_buffer") is None:
            state["momentum_buffer"] = zeros_like(param)
            return 1, [state["momentum_buffer"]]
        return 2, [state["momentum_buffer"]]
