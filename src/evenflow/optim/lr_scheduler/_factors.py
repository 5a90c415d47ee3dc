"""Schedules that multiply the rate by a factor."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evenflow.optim.lr_scheduler._base import LRScheduler, State, per_group, require
from evenflow.optim.optimizer import Optimizer

Factor = Callable[[int], float]


class _ByFunction(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group(self, optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _times_factors(self, rates: Sequence[Any]) -> list[Any]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(rates, self.lr_lambdas, strict=True)]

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
        return self._times_factors(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """The previous rate, times a function of the epoch."""

    def get_lr(self) -> list[Any]:
        return self._rates() if self._is_initial else self._times_factors(self._rates())


class _Curve(LRScheduler):
    """The initial rate times `_factor(epoch)`. A step changes the present rate in proportion, so schedules chain."""

    _steps_on_resuming = False

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """The ratio of this epoch's factor to the previous epoch's."""
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1.0

    def get_lr(self) -> list[Any]:
        if self.last_epoch and self._is_initial and not self._steps_on_resuming:
            return self._rates()
        change = self._change(self.last_epoch) if self.last_epoch else self._factor(0)
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Curve):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    _steps_on_resuming = True

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return 1 if epoch % self.step_size else self.gamma


class MultiStepLR(_Curve):
    """Multiplies the rate by `gamma` at each milestone."""

    _steps_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(milestone <= epoch for milestone in self.milestones.elements())

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]


class ExponentialLR(_Curve):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def get_lr(self) -> list[Any]:
        return self._rates() if self._is_initial else [rate * self.gamma for rate in self._rates()]


class ConstantLR(_Curve):
    """Holds the rate at `factor` times its value for the first `total_iters` epochs."""

    _steps_on_resuming = True

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require(0 <= factor <= 1, self, "a number from 0 to 1", factor=factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0

    def _change(self, epoch: int) -> float:
        return 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_Curve):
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

    def _factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * _progress(epoch, self.total_iters)


class PolynomialLR(_Curve):
    """Brings the rate to 0 over `total_iters` epochs, as a power of the share that is left."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return float((1 - _progress(epoch, self.total_iters)) ** self.power)


def _progress(epoch: int, total: int) -> float:
    return min(epoch / total, 1.0) if total else 0.0
