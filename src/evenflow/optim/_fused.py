"""What the built-in optimizers share: each updates a parameter and its state in one pass of one formula."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import CPU
from evenflow.engine.autograd.grad_mode import enable_grad
from evenflow.engine.kernels import Map
from evenflow.engine.overlap import require_distinct_elements
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.operators.creation.factories import zeros_like
from evenflow.operators.creation.interop import from_numpy
from evenflow.operators.shape.complex_views import view_as_real
from evenflow.optim.optimizer import Group, Optimizer, ParamsT

State = dict[str, Any]


class Update(NamedTuple):
    """A group's step: `kernel(param, grad, lr, weight_decay, *numbers, *state, maximize, decays, **options)`.

    The kernel returns the new parameter and the new state.
    """

    kernel: Map
    numbers: Callable[[float], Sequence[float]]  # the kernel's scalars, from the step count including this step
    slots: Sequence[str]  # the names of the state's tensors
    options: dict[str, Hashable]


def effective_gradient(param: Expr, grad: Expr, weight_decay: Expr, maximize: bool, decays: bool) -> Expr:
    """The gradient to descend: negated for `maximize`, and with the L2 penalty added."""
    grad = -grad if maximize else grad
    return grad + weight_decay * param if decays else grad


def _counter(steps: float) -> Tensor:
    wide = dtypes.defaults.dtype is dtypes.float64
    return from_numpy(np.array(steps, np.float64 if wide else np.float32))


def _require_matching_state(param: Tensor, state: Tensor) -> None:
    if dtypes.widened(param.dtype) is not dtypes.widened(state.dtype) or param.device is not state.device:
        raise RuntimeError(
            f"step: a parameter is {param._meta} and its state {state._meta}; convert the model before the first step"
        )


class FusedOptimizer(Optimizer):
    """`foreach`, `fused` and `capturable` choose among PyTorch's implementations. Here there is one."""

    _non_negative: ClassVar[Sequence[str]]  # the settings, besides `lr` and `weight_decay`, that cannot be below 0

    def __init__(self, params: ParamsT, arguments: dict[str, Any]) -> None:
        """`arguments` are the `locals()` of a constructor: all but the parameters are settings of a group."""
        name = type(self).__name__
        defaults = {key: value for key, value in arguments.items() if key not in ("self", "params", "__class__")}
        for key in ("lr", "weight_decay", *self._non_negative):
            if not float(defaults[key]) >= 0:
                raise ValueError(f"{name}: got {key}={defaults[key]}; it must be at least 0")
        if defaults["differentiable"]:
            raise NotImplementedError(f"{name}: got differentiable=True; autograd cannot follow a step")
        super().__init__(params, defaults)

    def _update(self, group: Group) -> Update:
        raise NotImplementedError

    def _start(self, param: Tensor, state: State, slots: Sequence[str]) -> None:
        """Create whatever state the parameter does not have yet."""
        state.setdefault("step", _counter(0))
        state.update({slot: zeros_like(param) for slot in slots if slot not in state})

    def _advance(self, param: Tensor, slots: Sequence[str]) -> tuple[float, list[Tensor]]:
        """Count a step. Returns the count and the state's tensors."""
        state = self.state[param]
        if len(state) <= len(slots):
            self._start(param, state, slots)
        if state["step"].device is not CPU:
            state["step"] = _counter(state["step"].item())
        count = state["step"].numpy()  # counting through NumPy launches no kernel
        count[()] = steps = count.item() + 1
        return steps, [state[slot] for slot in slots]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. A `closure` recomputes them first, and its loss is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        for group in self.param_groups:
            kernel, numbers, slots, options = self._update(group)
            lr, decay = float(group["lr"]), float(group["weight_decay"])
            options = {"maximize": bool(group["maximize"]), "decays": decay != 0, **options}
            for param in group["params"]:
                if param._grad is not None:
                    require_distinct_elements("step", param)
                    steps, state = self._advance(param, slots)
                    if state and state[0]._meta is not param._meta:
                        _require_matching_state(param, state[0])
                    grad = param._grad
                    if param._meta.dtype.is_complex:  # each part is a parameter of its own
                        param, grad, *state = (view_as_real(each.detach()) for each in (param, grad, *state))
                    operands = (param, grad, lr, decay, *numbers(steps), *state)
                    kernel.several(*operands, out=(param, *state), **options)  # type: ignore[arg-type]
        return loss

    def __setstate__(self, state: State) -> None:
        # Older checkpoints lack the newer settings, and count steps in a Python number.
        super().__setstate__(state)
        for group in self.param_groups:
            group.update({key: value for key, value in self.defaults.items() if key not in group})
        for entry in self.state.values():
            if "step" in entry:
                entry["step"] = _counter(float(entry["step"]))
