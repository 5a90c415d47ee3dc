"""The schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from evenflow.optim.lr_scheduler._base import LRScheduler, current_rates, per_group, require, set_rates
from evenflow.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has failed to improve for more than `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        require(factor < 1, self, "a number below 1", factor=factor)
        require(mode in ("min", "max"), self, "'min' or 'max'", mode=mode)
        require(threshold_mode in ("rel", "abs"), self, "'rel' or 'abs'", threshold_mode=threshold_mode)
        self.min_lrs = per_group(self, optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.optimizer, self.mode, self.factor, self.patience, self.eps = optimizer, mode, factor, patience, eps
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.last_epoch = 0
        self._reset()
        self._last_lr = current_rates(self)

    @property
    def in_cooldown(self) -> bool:
        """Whether bad epochs are not being counted, after a reduction."""
        return self.cooldown_counter > 0

    def _reset(self) -> None:
        self.best = self.mode_worse
        self.num_bad_epochs = self.cooldown_counter = 0

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < bar if self.mode == "min" else a > bar

    @property
    def mode_worse(self) -> float:
        """A value of the metric that any other improves on."""
        return math.inf if self.mode == "min" else -math.inf

    def _reduce_lr(self, epoch: int) -> None:
        rates = current_rates(self)
        if len(rates) != len(self.min_lrs):
            if self.default_min_lr is None:
                raise RuntimeError(f"ReduceLROnPlateau: `min_lrs` needs an entry for each of {len(rates)} groups")
            self.min_lrs = [self.default_min_lr] * len(rates)
        lower = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=True)]
        set_rates(self, [new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)])

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record this epoch's value of the metric, and reduce the rate if patience has run out."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        improved = self._is_better(float(metrics), self.best)
        self.best = float(metrics) if improved else self.best
        self.num_bad_epochs = 0 if improved or self.in_cooldown else self.num_bad_epochs + 1
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.num_bad_epochs, self.cooldown_counter = 0, self.cooldown
        self._last_lr = current_rates(self)
