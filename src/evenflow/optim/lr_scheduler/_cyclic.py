"""The cyclical learning rates of Smith (2017)."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from evenflow.optim.lr_scheduler._base import LRScheduler, State, per_group, require, set_rates
from evenflow.optim.lr_scheduler._cycles import PerGroup, set_momentum, uses_beta1
from evenflow.optim.optimizer import Optimizer

_SCALE_MODES = {"triangular": "cycle", "triangular2": "cycle", "exp_range": "iterations"}


class CyclicLR(LRScheduler):
    """Moves the rate in straight lines from `base_lr` to `max_lr` and back, while momentum does the opposite.

    The height of the peak is constant ('triangular'), halves each cycle ('triangular2'), shrinks by `gamma` each step
    ('exp_range'), or is scaled by `scale_fn` of the cycle's number or, for `scale_mode='iterations'`, of the step's.
    """

    __module__ = "evenflow.optim.lr_scheduler"  # its public home, which pickles name

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        require(scale_fn is not None or mode in _SCALE_MODES, self, f"one of {list(_SCALE_MODES)}", mode=mode)
        lows, self.max_lrs = (
            per_group(self, optimizer, "base_lr", base_lr),
            per_group(self, optimizer, "max_lr", max_lr),
        )
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio, self.mode, self.gamma = step_size_up / self.total_size, mode, gamma
        self._scale_fn_custom, self.scale_mode = scale_fn, scale_mode if scale_fn else _SCALE_MODES[mode]
        self.optimizer, self.cycle_momentum = optimizer, cycle_momentum
        if cycle_momentum:
            self.use_beta1 = uses_beta1(self, optimizer)
            self.base_momentums = per_group(self, optimizer, "base_momentum", base_momentum)
            self.max_momentums = per_group(self, optimizer, "max_momentum", max_momentum)
        if last_epoch == -1:
            set_rates(self, lows)
            for number, group in enumerate(optimizer.param_groups if cycle_momentum else ()):
                group.update(max_momentum=self.max_momentums[number], base_momentum=self.base_momentums[number])
        super().__init__(optimizer, last_epoch)
        self.base_lrs = lows

    def scale_fn(self, x: float) -> float:
        """The share of its full height that the peak has in cycle `x`, or at step `x`."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return float(self.gamma**x)
        return 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Any]:
        """The rate of each group. It also sets each group's momentum."""
        cycle = math.floor(1 + self.last_epoch / self.total_size)
        progress = self.last_epoch % self.total_size / self.total_size
        height = progress / self.step_ratio if progress <= self.step_ratio else (1 - progress) / (1 - self.step_ratio)
        height *= self.scale_fn(cycle if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(
                self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=False
            ):
                set_momentum(group, high - (high - low) * height, self.use_beta1)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> State:
        """The state, with the attributes of a `scale_fn` that is an object. A function is not saved."""
        custom = self._scale_fn_custom
        saved = None if custom is None or inspect.isroutine(custom) else dict(vars(custom))
        return super().state_dict() | {"_scale_fn_custom": saved}

    def load_state_dict(self, state_dict: State) -> None:
        if state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(state_dict["_scale_fn_custom"])
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
