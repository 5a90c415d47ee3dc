"""Adam for sparse gradients."""

from __future__ import annotations

import math
from typing import Any

from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.optim._fused import Closure, State, evaluate, settings, slot
from evenflow.optim.optimizer import Group, Optimizer, ParamsT


def _update(param: Tensor, grad: Tensor, state: State, group: Group) -> None:
    if not grad.is_sparse:
        raise RuntimeError("SparseAdam: a gradient is dense; use Adam for that parameter")
    step = state["step"] = int(state.get("step", 0)) + 1
    grad = (-grad if group["maximize"] else grad).coalesce()
    where, values, moments = tuple(grad.indices()), grad.values(), []
    for name, beta, observed in zip(("exp_avg", "exp_avg_sq"), group["betas"], (values, values.square()), strict=True):
        average = slot(state, name, param)
        average[where] = moment = average[where].lerp(observed, 1 - beta)
        moments.append(moment)
    first, second = (1 - beta**step for beta in group["betas"])
    param[where] -= float(group["lr"]) * math.sqrt(second) / first * moments[0] / (moments[1].sqrt() + group["eps"])


class SparseAdam(Optimizer):
    """Adam on only those elements, and their moments, for which a sparse gradient has values."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, settings(locals(), "eps"))

    def step(self, closure: Closure = None) -> Any:
        loss = evaluate(closure)
        with no_grad():
            for group in self.param_groups:
                for param in group["params"]:
                    if param.grad is not None:
                        _update(param, param.grad, self.state[param], group)
        return loss
