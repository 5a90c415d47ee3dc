"""Averaging a model's weights over training: equally (Izmailov et al.) or exponentially."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evenflow import _functions as ops
from evenflow.core import dtypes
from evenflow.core.devices import DeviceLike
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.batchnorm import _BatchNorm
from evenflow.nn.modules.module import Module
from evenflow.optim.lr_scheduler._base import LRScheduler, current_rates, per_group, require
from evenflow.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Both take the averages, the new values, and how many models are in the averages. The second writes to the averages.
_Average = Callable[[Tensor, Tensor, Any], Tensor]
_Averages = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> _Average:
    """An `avg_fn` that weighs all models the same."""
    return no_grad()(lambda average, new, count: average + (new - average) / (count + 1))


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An `avg_fn` that keeps the share `decay` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"got {decay=}; it must lie between 0 and 1")
    return no_grad()(lambda average, new, count: decay * average + (1 - decay) * new)


def _in_place(single: _Average, share: Callable[[Any], float]) -> _Averages:
    @no_grad()
    def update(averages: Sequence[Tensor], news: Sequence[Tensor], count: Any) -> None:
        weight = share(count)
        for average, new in zip(averages, news, strict=True):
            if average.dtype.is_floating_point or average.dtype.is_complex:
                average.lerp_(new, weight)
            else:
                average.copy_(single(average, new, count))

    return update


def get_swa_multi_avg_fn() -> _Averages:
    """`get_swa_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_swa_avg_fn(), lambda count: 1 / (int(count) + 1))


def get_ema_multi_avg_fn(decay: float = 0.999) -> _Averages:
    """`get_ema_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_ema_avg_fn(decay), lambda count: 1 - decay)


class AveragedModel(Module):
    """Holds, as `module`, a copy of a model whose parameters are the average of those that it was updated with.

    Buffers are averaged too with `use_buffers`, and copied otherwise.
    """

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _Averages | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give `avg_fn` or `multi_avg_fn`, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", ops.zeros((), dtype=dtypes.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Add the model's present values to the average."""
        params, buffers = (
            [(ours.detach(), theirs.detach().to(ours.device)) for ours, theirs in zip(*lists, strict=False)]
            for lists in ((self.module.parameters(), model.parameters()), (self.module.buffers(), model.buffers()))
        )
        averaged, copied = (params + buffers, []) if self.use_buffers else (params, buffers)
        if not self.n_averaged:
            averaged, copied = [], params + buffers
        for ours, theirs in copied:
            ours.copy_(theirs)
        groups: dict[object, list[tuple[Tensor, Tensor]]] = {}
        for pair in averaged:
            groups.setdefault((pair[0].device, pair[0].dtype), []).append(pair)
        for pairs in groups.values():
            count = self.n_averaged.to(pairs[0][0].device)
            if self.multi_avg_fn:
                self.multi_avg_fn([ours for ours, _ in pairs], [theirs for _, theirs in pairs], count)
            else:
                for ours, theirs in pairs:
                    ours.copy_((self.avg_fn or get_swa_avg_fn())(ours, theirs, count))
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Compute the batch norms' running statistics over all batches. A tuple or list holds the input first."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None  # every batch weighs the same
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        model.train(was_training)
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class SWALR(LRScheduler):
    """Moves the rate to `swa_lr` over `anneal_epochs`, along half a cosine or a straight line, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        require(anneal_strategy in ("cos", "linear"), self, "'cos' or 'linear'", anneal_strategy=anneal_strategy)
        require(isinstance(anneal_epochs, int) and anneal_epochs >= 0, self, "a count", anneal_epochs=anneal_epochs)
        for rate, group in zip(per_group(self, optimizer, "swa_lr", swa_lr), optimizer.param_groups, strict=True):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def __way_left(self, steps: int) -> float:
        left = 1 - min(max(steps, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 0
        return left if self._anneal_strategy == "linear" else (1 - math.cos(math.pi * left)) / 2

    def get_lr(self) -> list[Any]:
        now, before = self.__way_left(self._step_count - 1), self.__way_left(self._step_count - 2)
        targets = [group["swa_lr"] for group in self.optimizer.param_groups]
        kept = now / before if before else 0
        return [target + (rate - target) * kept for rate, target in zip(current_rates(self), targets, strict=True)]
