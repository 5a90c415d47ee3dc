"""Limited-memory BFGS: algorithms 7.4 and 7.5 of Nocedal and Wright.

The state is kept under the first parameter, with PyTorch's keys: `d` and `t` are the last direction and step length,
`old_stps` the past steps, `old_dirs` the changes that they made to the gradient, and `ro` their inverse products.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from evenflow import _functions as ops
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.optim._fused import Closure, State, evaluate, settings
from evenflow.optim._line_search import Trial, WolfeSearch
from evenflow.optim.optimizer import Optimizer, ParamsT

_LEAST_CURVATURE = 1e-10  # a step with less would make the estimate of the Hessian indefinite


def _real(tensor: Tensor) -> Tensor:
    return ops.view_as_real(tensor) if tensor.dtype.is_complex else tensor


def _flat_gradient(params: list[Tensor]) -> Tensor:
    grads = (ops.zeros_like(param) if param.grad is None else param.grad.to_dense() for param in params)
    return ops.cat([_real(grad).reshape(-1) for grad in grads])


def _move(params: list[Tensor], direction: Tensor, length: float) -> None:
    parts = list(map(_real, params))
    for part, change in zip(parts, direction.split([part.numel() for part in parts]), strict=True):
        part.add_(change.view(part.shape), alpha=length)


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _remember(state: State, grad: Tensor, history_size: int) -> None:
    """Add the last step, and the change that it made to the gradient, to the history."""
    step, change = state["d"] * state["t"], grad - state["prev_flat_grad"]
    if (curvature := change.dot(step)) > _LEAST_CURVATURE:
        for key, entry in (("old_stps", step), ("old_dirs", change), ("ro", 1 / curvature)):
            state[key] = [*state[key], entry][-history_size:]
        state["H_diag"] = curvature / change.dot(change)


def _direction(state: State, grad: Tensor) -> Tensor:
    """The negated gradient times the estimate of the inverse Hessian, by the two-loop recursion."""
    history = list(zip(state["old_stps"], state["old_dirs"], map(float, state["ro"]), strict=True))
    direction, weights = -grad, []
    for step, change, inverse in reversed(history):
        weights.append(inverse * float(step.dot(direction)))
        direction.sub_(change, alpha=weights[-1])
    direction.mul_(state["H_diag"])
    for step, change, inverse in history:
        direction.add_(step, alpha=weights.pop() - inverse * float(change.dot(direction)))
    return direction


def _trial(params: list[Tensor], closure: Callable[[], Any], direction: Tensor, length: float) -> Trial:
    """The objective after a step, which is then taken back."""
    before = [param.clone() for param in params]
    _move(params, direction, length)
    loss, grad = float(evaluate(closure)), _flat_gradient(params)
    for param, saved in zip(params, before, strict=True):
        param.copy_(saved)
    return Trial(length, loss, float(grad.dot(direction)), grad)


class LBFGS(Optimizer):
    """A quasi-Newton method on all parameters as one vector. One `step` takes up to `max_iter` iterations.

    `line_search_fn` is 'strong_wolfe', or None for steps of length `lr`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, settings(locals()))
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS: got {len(self.param_groups)} groups of parameters; it takes one")
        self._params = self.param_groups[0]["params"]

    @no_grad()
    def step(self, closure: Closure = None) -> Any:
        """Minimise what `closure` returns after it has computed the gradients. Returns its first loss."""
        if closure is None:
            raise TypeError("LBFGS.step: it needs a closure that computes the loss and its gradients")
        (group,) = self.param_groups
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"LBFGS: got line_search_fn={group['line_search_fn']!r}; it takes 'strong_wolfe' or None"
            )
        params, lr, tolerance = group["params"], float(group["lr"]), group["tolerance_change"]
        state, first_loss = self.state[params[0]], evaluate(closure)
        loss, grad, calls = float(first_loss), _flat_gradient(params), 1
        state.update(func_evals=state.get("func_evals", 0) + 1, n_iter=state.get("n_iter", 0))
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            if state["n_iter"]:
                _remember(state, grad, group["history_size"])
                length = lr
            else:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
                length = lr * min(1, 1 / float(grad.abs().sum()))
            direction = _direction(state, grad)
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            start, reach, new_calls = Trial(0, loss, float(grad.dot(direction)), grad), _largest(direction), 0
            if start.slope > -tolerance:
                break
            if group["line_search_fn"]:
                objective = functools.partial(_trial, params, closure, direction)
                search = WolfeSearch(objective, start, reach, group["max_eval"] - calls)
                length, loss, _, grad = search.run(length)
                state["t"], new_calls = length, search.trials
            _move(params, direction, length)
            if remaining and not group["line_search_fn"]:  # after the last iteration, the next `step` evaluates
                loss, grad, new_calls = float(evaluate(closure)), _flat_gradient(params), 1
            calls += new_calls
            state["func_evals"] += new_calls
            if calls >= group["max_eval"] or reach * abs(length) <= tolerance or abs(loss - start.loss) < tolerance:
                break
        return first_loss
