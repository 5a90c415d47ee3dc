"""Schedules that multiply the rate by a factor."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evenflow.optim.lr_scheduler._base import (
    LRScheduler,
    State,
    current_rates,
    per_group,
    require,
)
from evenflow.optim.optimizer import Optimizer

Factor = Callable[[int], float]


def _times_factors(scheduler: _ByFunction, rates: Sequence[Any]) -> list[Any]:
    return [rate * factor(scheduler.last_epoch) for rate, factor in zip(rates, scheduler.lr_lambdas, strict=False)]


class _ByFunction(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group(self, optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> State:
        """The state, with the attributes of callable objects. Functions are not saved."""
        saved = [None if inspect.isfunction(each) else dict(vars(each)) for each in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": saved}

    def load_state_dict(self, state_dict: State) -> None:
        for factor, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            vars(factor).update(attributes or {})
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class LambdaLR(_ByFunction):
    """The initial rate, times a function of the epoch."""

    def get_lr(self) -> list[Any]:
        return _times_factors(self, self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """The previous rate, times a function of the epoch."""

    def get_lr(self) -> list[Any]:
        return current_rates(self) if self._is_initial else _times_factors(self, current_rates(self))


def _scaled(scheduler: LRScheduler, change: float) -> list[Any]:
    """The present rates times `change`. A step changes them in proportion, so that schedules can be chained."""
    return [rate * change for rate in current_rates(scheduler)]


def _from_start(scheduler: LRScheduler, factor: float) -> list[Any]:
    return [rate * factor for rate in scheduler.base_lrs]


def _along(scheduler: LinearLR | PolynomialLR, factor: Factor) -> list[Any]:
    """The present rates, moved one epoch along a curve of factors that ends at `total_iters`."""
    epoch = scheduler.last_epoch
    if scheduler._is_initial or epoch > scheduler.total_iters or not factor(epoch - 1):
        return current_rates(scheduler)
    return _scaled(scheduler, factor(epoch) / factor(epoch - 1))


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return _scaled(self, self.gamma if self.last_epoch and not self.last_epoch % self.step_size else 1)

    def _get_closed_form_lr(self) -> list[Any]:
        return _from_start(self, self.gamma ** (self.last_epoch // self.step_size))


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return _scaled(self, self.gamma ** self.milestones[self.last_epoch])

    def _get_closed_form_lr(self) -> list[Any]:
        return _from_start(self, self.gamma ** sum(each <= self.last_epoch for each in self.milestones.elements()))


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return _scaled(self, 1 if self._is_initial else self.gamma)

    def _get_closed_form_lr(self) -> list[Any]:
        return _from_start(self, self.gamma**self.last_epoch)


class ConstantLR(LRScheduler):
    """Holds the rate at `factor` times its value for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require(0 <= factor <= 1, self, "a number from 0 to 1", factor=factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if not self.last_epoch:
            return _scaled(self, self.factor)
        return _scaled(self, 1 / self.factor if self.last_epoch == self.total_iters else 1)

    def _get_closed_form_lr(self) -> list[Any]:
        return _from_start(self, self.factor if self.last_epoch < self.total_iters else 1)


class LinearLR(LRScheduler):
    """Moves the rate's factor in a straight line from `start_factor` to `end_factor`, over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(0 < start_factor <= 1, self, "a number above 0, up to 1", start_factor=start_factor)
        require(0 <= end_factor <= 1, self, "a number from 0 to 1", end_factor=end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def __factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * _progress(epoch, self.total_iters)

    def get_lr(self) -> list[Any]:
        return _along(self, self.__factor) if self.last_epoch else _scaled(self, self.start_factor)

    def _get_closed_form_lr(self) -> list[Any]:
        return _from_start(self, self.__factor(self.last_epoch))


class PolynomialLR(LRScheduler):
    """Brings the rate to 0 over `total_iters` epochs, as a power of the share that is left."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def __factor(self, epoch: int) -> float:
        return float((1 - _progress(epoch, self.total_iters)) ** self.power)

    def get_lr(self) -> list[Any]:
        return _along(self, self.__factor)

    def _get_closed_form_lr(self) -> list[Any]:
        return _from_start(self, self.__factor(self.last_epoch))


def _progress(epoch: int, total: int) -> float:
    return min(epoch, total) / total if total else 0.0
