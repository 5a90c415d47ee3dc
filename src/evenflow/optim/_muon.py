"""Muon (Jordan et al.): momentum, orthogonalised by a Newton-Schulz iteration."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.optim._fused import Closure, FusedOptimizer, evaluate, real_params, settings, slot
from evenflow.optim.optimizer import ParamsT, all_params

# The factor of the rate for a matrix of some rows and columns. The second is that of Liu et al. (2025).
_RATE_FACTORS: dict[str, Callable[[int, int], float]] = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


def _orthogonalised(matrix: Tensor, coefficients: Sequence[float], steps: int, eps: float) -> Tensor:
    """The matrix in bfloat16, with each singular value moved near 1 by repeating `a x + b x**3 + c x**5`."""
    if len(matrix) > matrix.shape[1]:  # the Gram matrix of the shorter side is the smaller
        return _orthogonalised(matrix.t(), coefficients, steps, eps).t()
    (a, b, c), x = coefficients, matrix.bfloat16()
    x = x / x.norm().clamp(min=eps)
    for _ in range(steps):
        gram = x @ x.t()
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(FusedOptimizer):
    """Steps each matrix along the orthogonal matrix nearest to its momentum. It takes no other parameters."""

    __module__ = "evenflow.optim"  # its public home, which pickles name

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, *_RATE_FACTORS):
            raise ValueError(f"Muon: got {adjust_lr_fn=}; it takes one of {list(_RATE_FACTORS)}")
        super().__init__(params, settings(locals(), "momentum"))
        if shapes := [list(param.shape) for param in all_params(self) if param.ndim != 2]:
            raise ValueError(f"Muon: got a parameter of shape {shapes[0]}; it takes only matrices")

    @no_grad()
    def step(self, closure: Closure = None) -> Any:
        loss = evaluate(closure)
        for group in self.param_groups:
            lr, momentum = float(group["lr"]), group["momentum"]
            for param, grad, state in real_params(self, group):
                mean = slot(state, "momentum_buffer", param).lerp_(grad, 1 - momentum)
                ahead = grad.lerp(mean, momentum) if group["nesterov"] else mean
                update = _orthogonalised(ahead, group["ns_coefficients"], group["ns_steps"], group["eps"])
                factor = _RATE_FACTORS[group["adjust_lr_fn"] or "original"](*param.shape)
                param.mul_(1 - lr * group["weight_decay"]).add_(update, alpha=-lr * factor)
        return loss
