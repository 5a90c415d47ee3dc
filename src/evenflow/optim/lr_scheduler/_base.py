"""The base of all schedulers, and those that combine others.

Attributes have PyTorch's names, because they are the keys of the `state_dict`.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evenflow.engine.tensor import Tensor
from evenflow.optim.optimizer import Optimizer

State = dict[str, Any]


def require(holds: bool, scheduler: object, expected: str, **got: object) -> None:
    if not holds:
        settings = ", ".join(f"{name}={value!r}" for name, value in got.items())
        raise ValueError(f"{type(scheduler).__name__}: got {settings}; it takes {expected}")


def groups_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler takes an Optimizer, not {type(optimizer).__name__}")
    return optimizer.param_groups


def per_group(scheduler: object, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """A list with a value for each group, from a setting that is given once or for each group."""
    count = len(groups_of(optimizer))
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    require(len(values) == count, scheduler, f"one value, or one for each of {count} groups", **{name: value})
    return values


def _copy_rate(rate: Any) -> Any:
    return rate.clone() if isinstance(rate, Tensor) else rate


def current_rates(scheduler: LRScheduler) -> list[Any]:
    return [_copy_rate(group["lr"]) for group in scheduler.optimizer.param_groups]


def set_rates(scheduler: LRScheduler, rates: Iterable[Any]) -> None:
    for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=False):
        group["lr"] = group["lr"].fill_(float(rate)) if isinstance(group["lr"], Tensor) else rate
    scheduler._last_lr = current_rates(scheduler)


def within_step(scheduler: LRScheduler, get_rates: Callable[[], list[Any]]) -> list[Any]:
    scheduler._get_lr_called_within_step = True
    try:
        return get_rates()
    finally:
        scheduler._get_lr_called_within_step = False


class LRScheduler:
    """Sets the learning rate of each group at each step. A subclass defines `get_lr`."""

    _is_initial = False  # whether this step is the constructor's
    _get_lr_called_within_step = False  # subclasses written for PyTorch warn if it is not
    _last_lr: list[Any]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        for number, group in enumerate(groups_of(optimizer)):
            if last_epoch == -1:
                group.setdefault("initial_lr", _copy_rate(group["lr"]))
            if "initial_lr" not in group:
                raise KeyError(f"{type(self).__name__}: cannot resume, as group {number} has no 'initial_lr'")
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs = [_copy_rate(group["initial_lr"]) for group in optimizer.param_groups]
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[Any]:
        """The rate of each group at `last_epoch`. It may build on the groups' present rates."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr method")

    def get_last_lr(self) -> list[Any]:
        """The rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go on to the next epoch, or jump to the given one."""
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        # `get_lr` may build on the last epoch's rates, so a jump uses the closed form if there is one.
        get_rates = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        set_rates(self, within_step(self, get_rates))

    def state_dict(self) -> State:
        """Every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: State) -> None:
        """Restore a `state_dict`. The current rates are not in it: they are in the optimizer's."""
        vars(self).update(state_dict)


class _Combination(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        require(len(schedulers) > 0, self, "at least one", schedulers=schedulers)
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, list(schedulers)
        # A scheduler that follows a metric (`ReduceLROnPlateau`) has no `base_lrs`.
        fits = all(each.optimizer is self.optimizer and hasattr(each, "base_lrs") for each in schedulers)
        require(fits, self, "those of one optimizer, and no ReduceLROnPlateau", schedulers=schedulers)
        self.base_lrs = schedulers[0].base_lrs
        self._last_lr = current_rates(self)

    def state_dict(self) -> State:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: State) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combination):
    """Steps all its schedulers at each step, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = current_rates(self)


class SequentialLR(_Combination):
    """Follows one scheduler after another. Each starts from its own epoch 0 at its milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        require(len(milestones) == len(schedulers) - 1, self, "one between each two schedulers", milestones=milestones)
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        # Each scheduler's constructor has taken a step, but only that of the one in charge should count.
        set_rates(self, [group["initial_lr"] for group in optimizer.param_groups])
        _rewind(self)
        first = schedulers[bisect.bisect_right(milestones, 0)]
        first._initial_step()
        self._last_lr = current_rates(self)

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones and not isinstance(current, _Combination):
            current._update_lr(0)
        else:
            current.step()
        self._last_lr = current_rates(self)


def _rewind(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, _Combination):
        for each in scheduler._schedulers:
            _rewind(each)
    else:
        scheduler.last_epoch -= 1
