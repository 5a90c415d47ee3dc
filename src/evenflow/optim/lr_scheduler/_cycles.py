"""Schedules that sweep the rate between two values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflow.optim.lr_scheduler._base import LRScheduler, current_rates, per_group, require, set_rates, within_step
from evenflow.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


def _cosine(progress: float) -> float:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


def _between(low: Any, high: Any, share: float) -> Any:
    return low + (high - low) * share


def uses_beta1(scheduler: LRScheduler, optimizer: Optimizer) -> bool:
    """Whether the momentum to cycle is the first of `betas`, and not `momentum`."""
    has_momentum = "betas" in optimizer.defaults or "momentum" in optimizer.defaults
    require(has_momentum, scheduler, "False, as the optimizer has no momentum", cycle_momentum=True)
    return "betas" in optimizer.defaults


def set_momentum(group: dict[str, Any], momentum: float, is_beta1: bool) -> None:
    group.update({"betas": (momentum, *group["betas"][1:])} if is_beta1 else {"momentum": momentum})


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine down to `eta_min` over `T_max` epochs, and then back up."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return current_rates(self)
        now, before = (_cosine(epoch / self.T_max) for epoch in (self.last_epoch, self.last_epoch - 1))
        if before:
            return [_between(self.eta_min, rate, now / before) for rate in current_rates(self)]
        # The rate was at `eta_min`, so the ratio above would divide by zero. Add the rise instead.
        return [
            rate + (base - self.eta_min) * now for rate, base in zip(current_rates(self), self.base_lrs, strict=True)
        ]

    def _get_closed_form_lr(self) -> list[Any]:
        return [_between(self.eta_min, base, _cosine(self.last_epoch / self.T_max)) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows half a cosine down to `eta_min` again and again: first over `T_0` epochs, then `T_mult` times as many."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        are_counts = all(isinstance(each, int) and each > 0 for each in (T_0, T_mult))
        require(are_counts, self, "positive integers", T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_between(self.eta_min, base, _cosine(self.T_cur / self.T_i)) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or to the given one, which may be a fraction."""
        if epoch is None and self.last_epoch < 0:  # the first step, which `SequentialLR` takes a second time
            epoch = 0
        if epoch is None:
            self.T_cur, self.last_epoch = self.T_cur + 1, self.last_epoch + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            require(epoch >= 0, self, "an epoch of at least 0", epoch=epoch)
            self.last_epoch, self.T_i = math.floor(epoch), self.T_0
            self.T_cur = epoch % self.T_0 if self.T_mult == 1 else epoch
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        set_rates(self, within_step(self, self.get_lr))


# The group's settings at each turn of the cycle: its rate, and its momentum.
_START, _PEAK, _END = ("initial_lr", "max_momentum"), ("max_lr", "base_momentum"), ("min_lr", "max_momentum")


def _phase(end_step: float, start: tuple[str, str], end: tuple[str, str]) -> dict[str, Any]:
    return {
        "end_step": end_step,
        "start_lr": start[0],
        "end_lr": end[0],
        "start_momentum": start[1],
        "end_momentum": end[1],
    }


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and lowers it far below its start, while momentum does the opposite (Smith)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        are_counts = all(isinstance(count, int) and count > 0 for count in counts)
        require(
            are_counts, self, "positive integers for `total_steps`, or `epochs` and `steps_per_epoch`", steps=counts
        )
        require(0 <= pct_start <= 1, self, "a number from 0 to 1", pct_start=pct_start)
        require(anneal_strategy in ("cos", "linear"), self, "'cos' or 'linear'", anneal_strategy=anneal_strategy)
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy
        rise = pct_start * self.total_steps - 1
        self._schedule_phases = [
            _phase(rise, _START, _PEAK),
            *([_phase(2 * rise, _PEAK, _START)] if three_phase else []),
            _phase(self.total_steps - 1, _START if three_phase else _PEAK, _END),
        ]
        peaks = per_group(self, optimizer, "max_lr", max_lr)
        starts = [peak / div_factor for peak in peaks]
        settings = {"initial_lr": starts, "max_lr": peaks, "min_lr": [start / final_div_factor for start in starts]}
        self.cycle_momentum, self.use_beta1 = cycle_momentum, cycle_momentum and uses_beta1(self, optimizer)
        if cycle_momentum:
            for name, value in (("max_momentum", max_momentum), ("base_momentum", base_momentum)):
                settings[name] = per_group(self, optimizer, name, value)
        if last_epoch == -1:
            for number, group in enumerate(optimizer.param_groups):
                group.update({name: values[number] for name, values in settings.items()})
        super().__init__(optimizer, last_epoch)

    def __annealed(self, group: dict[str, Any], setting: str) -> Any:
        *early, phase = self._schedule_phases
        start = 0
        for each in early:
            if self.last_epoch <= each["end_step"]:
                phase = each
                break
            start = each["end_step"]
        progress = (self.last_epoch - start) / (phase["end_step"] - start)
        left = _cosine(progress) if self._anneal_func_type == "cos" else 1 - progress
        return _between(group[phase[f"end_{setting}"]], group[phase[f"start_{setting}"]], left)

    def get_lr(self) -> list[Any]:
        """The rate of each group. It also sets each group's momentum."""
        require(self.last_epoch <= self.total_steps, self, f"at most {self.total_steps} steps", steps=self.last_epoch)
        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                set_momentum(group, self.__annealed(group, "momentum"), self.use_beta1)
        return [self.__annealed(group, "lr") for group in self.optimizer.param_groups]
