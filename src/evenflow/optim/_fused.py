"""What the built-in optimizers share: each updates a parameter and its state in one pass of one formula."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import CPU
from evenflow.engine.autograd.grad_mode import enable_grad
from evenflow.engine.kernels import Map
from evenflow.engine.overlap import require_distinct_elements
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.operators.creation.factories import full_like
from evenflow.operators.creation.interop import from_numpy
from evenflow.operators.shape.complex_views import view_as_real
from evenflow.optim.optimizer import Group, Optimizer

State = dict[str, Any]
Closure = Callable[[], Any] | None


class Update(NamedTuple):
    """A group's step: `kernel(param, grad, lr, weight_decay, *numbers, *state, maximize, decays, **options)`.

    The kernel returns the new parameter and the new state.
    """

    kernel: Map
    numbers: Callable[[State], Sequence[float]]  # advances a parameter's counters, and returns the kernel's scalars
    slots: Mapping[str, float]  # the names of the state's tensors, with the value that each starts from
    options: dict[str, Hashable]


def effective_gradient(param: Expr, grad: Expr, weight_decay: Expr, maximize: bool, decays: bool) -> Expr:
    """The gradient to descend: negated for `maximize`, and with the L2 penalty added."""
    grad = -grad if maximize else grad
    return grad + weight_decay * param if decays else grad


def counter(value: float) -> Tensor:
    """A number in an optimizer's state, which PyTorch keeps as a tensor on the host."""
    wide = dtypes.defaults.dtype is dtypes.float64
    return from_numpy(np.array(value, np.float64 if wide else np.float32))


def advance(state: State, name: str, start: float, change: Callable[[float], float]) -> float:
    """Apply `change` to a `counter` of the state, in place. Returns its new value."""
    if name not in state or state[name].device is not CPU or state[name].dtype.itemsize < 4:
        state[name] = counter(float(state.get(name, start)))
    number = state[name].numpy()  # NumPy launches no kernel
    number[()] = change(number.item())
    return float(number.item())


def count_step(state: State) -> float:
    """Add this step to the state's count. Returns the count."""
    return advance(state, "step", 0, (1.0).__add__)


def constant_numbers(*values: float) -> Callable[[State], Sequence[float]]:
    """`Update.numbers` for a kernel whose scalars do not depend on the count of steps."""
    numbers = tuple(map(float, values))

    def count(state: State) -> Sequence[float]:
        count_step(state)
        return numbers

    return count


def settings(arguments: dict[str, Any], *non_negative: str) -> Group:
    """The checked defaults of a group, from the `locals()` of an optimizer's constructor."""
    name = type(arguments["self"]).__name__
    defaults = {key: value for key, value in arguments.items() if key not in ("self", "params", "__class__")}
    if isinstance(defaults["lr"], Tensor) and defaults["lr"].numel() != 1:
        raise ValueError(f"{name}: got an `lr` of shape {list(defaults['lr'].shape)}; it takes one number")
    for key in ("lr", "weight_decay", *non_negative):
        if not float(defaults.get(key, 0)) >= 0:
            raise ValueError(f"{name}: got {key}={defaults[key]}; it must be at least 0")
    if "betas" in defaults and not all(0 <= defaults["betas"][number] < 1 for number in (0, 1)):
        raise ValueError(f"{name}: got betas={defaults['betas']}; each must be at least 0 and below 1")
    if defaults.get("differentiable"):
        raise NotImplementedError(f"{name}: got differentiable=True; autograd cannot follow a step")
    return defaults


def evaluate(closure: Closure) -> Any:
    return None if closure is None else enable_grad()(closure)()


def real_params(optimizer: Optimizer, group: Group) -> list[tuple[Tensor, Tensor, State]]:
    """Each parameter that has a gradient, with that and its state, for an optimizer that takes no complex ones."""
    found = [(param, param.grad, optimizer.state[param]) for param in group["params"] if param.grad is not None]
    if any(param.dtype.is_complex for param, _, _ in found):
        raise RuntimeError(f"{type(optimizer).__name__}: got a complex parameter; it takes real ones")
    return found


def slot(state: State, name: str, param: Tensor, start: float = 0) -> Tensor:
    """A tensor of the state that is shaped like the parameter. It is made if it is missing."""
    if state.get(name) is None:
        state[name] = full_like(param, complex(start, start) if param.dtype.is_complex else start)
    return state[name]  # type: ignore[no-any-return]


def _require_matching_state(param: Tensor, state: Tensor) -> None:
    if dtypes.widened(param.dtype) is not dtypes.widened(state.dtype) or param.device is not state.device:
        raise RuntimeError(
            f"step: a parameter is {param._meta} and its state {state._meta}; convert the model before the first step"
        )


def fused_step(optimizer: Optimizer, closure: Closure, update_for: Callable[[Group], Update]) -> Any:
    """Take a step with each group's `Update`. Returns the closure's loss."""
    loss = evaluate(closure)
    for group in optimizer.param_groups:
        kernel, numbers, slots, options = update_for(group)
        lr, decay = float(group["lr"]), float(group.get("weight_decay", 0))
        options = {"maximize": bool(group["maximize"]), "decays": decay != 0, **options}
        params = [param for param in group["params"] if param._grad is not None]
        states: list[dict[str, Any]] = [optimizer.state[param] if slots else {} for param in params]
        # All scalars come first, so that both steps of a parameter that is listed twice see its earlier state.
        for param, state, scalars in zip(params, states, list(map(numbers, states)), strict=True):
            require_distinct_elements("step", param)
            held = [slot(state, name, param, start) for name, start in slots.items()]
            if held and held[0]._meta is not param._meta:
                _require_matching_state(param, held[0])
            grad = param._grad.to_dense() if param._grad._is_sparse else param._grad
            if param.dtype.is_complex:  # the real and imaginary parts are parameters of their own
                param, grad, *held = (view_as_real(each.detach()) for each in (param, grad, *held))
            kernel.several(param, grad, lr, decay, *scalars, *held, out=(param, *held), **options)  # type: ignore[arg-type]
    return loss


class FusedOptimizer(Optimizer):
    """`foreach`, `fused` and `capturable` choose among PyTorch's implementations. Here there is one."""

    def __setstate__(self, state: State) -> None:
        # Older checkpoints lack the newer settings, and count steps in a Python number.
        super().__setstate__(state)
        for group in self.param_groups:
            group.update({key: value for key, value in self.defaults.items() if key not in group})
        for entry in self.state.values():
            for name in ("step", "eta", "mu", "mu_product"):
                if isinstance(entry, dict) and isinstance(entry.get(name), int | float):
                    entry[name] = counter(entry[name])
