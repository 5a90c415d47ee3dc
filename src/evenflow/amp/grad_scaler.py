"""Scaling the loss, so that small gradients survive in float16."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenflow.amp.autocast_mode import is_present
from evenflow.core import dtypes
from evenflow.core.containers import with_items
from evenflow.engine.tensor import Tensor
from evenflow.optim import Optimizer

_ATTRIBUTES_BY_KEY = {
    "scale": "_scale",
    "growth_factor": "_growth_factor",
    "backoff_factor": "_backoff_factor",
    "growth_interval": "_growth_interval",
    "_growth_tracker": "_good_steps",
}


@dataclass
class _Unscaled:
    """An optimizer's progress since the last `update`."""

    overflowed: bool
    has_stepped: bool = False


class GradScaler:
    """Multiplies the loss by a scale and divides the gradients by it. A step whose gradients overflowed is skipped
    and shrinks the scale; `growth_interval` good steps in a row raise it. When disabled, it changes nothing.
    """

    _has_scaled = False

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and is_present(device)
        if enabled and not self._enabled:
            warnings.warn(f"GradScaler is off, because {device} is not available", stacklevel=2)
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise AssertionError("GradScaler: `growth_factor` must be above 1, and `backoff_factor` below it")
        self._scale, self._good_steps = float(np.float32(init_scale)), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._unscaled: dict[Optimizer, _Unscaled] = {}

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of a list of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            self._has_scaled = True
            return outputs * outputs.new_full((), self._scale, dtype=dtypes.float32)
        if isinstance(outputs, str) or not isinstance(outputs, Sequence):
            raise ValueError(f"scale: got {type(outputs).__name__}; it takes a tensor, or a list or tuple of them")
        return with_items(outputs, [self.scale(output) for output in outputs])

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, to clip or inspect them before `step`."""
        if not self._enabled:
            return
        if not self._has_scaled:
            raise AssertionError("unscale_: no loss was scaled; call `scaler.scale(loss).backward()` first")
        if optimizer in self._unscaled:
            raise RuntimeError("unscale_: this optimizer's gradients were already unscaled since the last update()")
        grads = [p.grad.data for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("unscale_: float16 gradients would underflow; keep the parameters in float32")
        # Launch every kernel before reading any result, so that a GPU is synchronised only once.
        are_finite = [grad.isfinite().all() for grad in grads]
        self._unscaled[optimizer] = _Unscaled(overflowed=not all(are_finite))
        for grad in grads:
            grad.div_(self._scale)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step()` on unscaled gradients, unless one of them is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("step: a closure cannot be used with GradScaler")
        if optimizer not in self._unscaled:
            self.unscale_(optimizer)
        progress = self._unscaled[optimizer]
        if progress.has_stepped:
            raise RuntimeError("step: this optimizer has already stepped since the last update()")
        progress.has_stepped = True
        return None if progress.overflowed else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration: adjust the scale, or set it."""
        if not self._enabled:
            return
        scale = self._adjusted_scale() if new_scale is None else float(new_scale)
        if scale <= dtypes.finfo(dtypes.float32).max:
            self._scale = float(np.float32(scale))
        self._unscaled.clear()

    def _adjusted_scale(self) -> float:
        if not self._unscaled:
            raise AssertionError("update: no step() or unscale_() has checked the gradients since the last update()")
        if any(progress.overflowed for progress in self._unscaled.values()):
            self._good_steps = 0
            return self._scale * self._backoff_factor
        self._good_steps = 0 if self._good_steps + 1 == self._growth_interval else self._good_steps + 1
        return self._scale if self._good_steps else self._scale * self._growth_factor

    def get_scale(self) -> float:
        """The current scale, which is 1 when disabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What multiplies the scale after `growth_interval` good steps."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Choose what `get_growth_factor` returns."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What multiplies the scale after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Choose what `get_backoff_factor` returns."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many good steps in a row raise the scale."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Choose what `get_growth_interval` returns."""
        self._growth_interval = new_interval

    def is_enabled(self) -> bool:
        """Whether scaling is on."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """The scale and its schedule, under PyTorch's keys. Empty when disabled."""
        return {key: getattr(self, name) for key, name in _ATTRIBUTES_BY_KEY.items() if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        if self._enabled and not state_dict:
            raise RuntimeError("load_state_dict: the state is empty, as that of a disabled GradScaler is")
        if self._enabled:
            vars(self).update({name: state_dict[key] for key, name in _ATTRIBUTES_BY_KEY.items()})
