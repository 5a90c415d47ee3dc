"""Adafactor (Shazeer and Stern), with `lr` as the cap on the relative step."""

from __future__ import annotations

import math
from typing import Any

from evenflow import linalg
from evenflow.core.dtypes import finfo
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.optim._fused import Closure, FusedOptimizer, State, count_step, evaluate, real_params, settings, slot
from evenflow.optim.optimizer import ParamsT


def _root_mean_square(tensor: Tensor) -> float:
    return float(linalg.vector_norm(tensor)) / math.sqrt(tensor.numel() or 1)


def _mean_squares(grad: Tensor, state: State, share: float, floor: float) -> Tensor:
    """The running mean of each element's square. For a matrix, only the means over rows and columns are kept."""
    squares = grad * grad
    if grad.ndim < 2:
        return slot(state, "variance", grad).lerp_(squares, share)
    means = {"row_var": squares.mean(-1, keepdim=True), "col_var": squares.mean(-2, keepdim=True)}
    rows, columns = (slot(state, name, mean).lerp_(mean, share) for name, mean in means.items())
    return rows * columns / rows.mean(-2, keepdim=True).clamp(min=floor)


class Adafactor(FusedOptimizer):
    """Divides the gradient by its running root mean square, stored in factors, and steps in proportion to the weights.

    `eps` holds the floors of the divisor (by default the dtype's epsilon) and of the weights' size. An update whose
    root mean square exceeds `d` is scaled down.
    """

    __module__ = "evenflow.optim"  # its public home, which pickles name

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if not (beta2_decay <= 0 and d >= 1 and (eps[0] or 0) >= 0 and eps[1] >= 0):
            raise ValueError(f"Adafactor: got {beta2_decay=}, {d=} and {eps=}; they must be <= 0, >= 1 and >= 0")
        super().__init__(params, settings(locals()))

    @no_grad()
    def step(self, closure: Closure = None) -> Any:
        loss = evaluate(closure)
        for group in self.param_groups:
            lr, (eps, least_size) = float(group["lr"]), group["eps"]
            for param, grad, state in real_params(self, group):
                steps, floor = count_step(state), finfo(param.dtype).eps if eps is None else eps
                size = max(least_size, _root_mean_square(param)) * min(lr, steps**-0.5)
                squares = _mean_squares(grad, state, steps ** group["beta2_decay"], floor)
                update = grad * squares.clamp(min=floor * floor).rsqrt()
                size /= max(1, _root_mean_square(update) / group["d"])
                param.mul_(1 - lr * group["weight_decay"]).add_(update, alpha=size if group["maximize"] else -size)
        return loss
