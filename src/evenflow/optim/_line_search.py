"""A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright.

The safeguards on each new step have the constants of Schmidt's minFunc, as PyTorch's do, so both try the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from evenflow.engine.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_MARGIN = 0.1  # the share of a bracket, at each end, in which a trial teaches little
_NARROWEST = 1e-9


class Trial(NamedTuple):
    """The objective at one length of step along the direction."""

    length: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(first: Trial, second: Trial, least: float, most: float) -> float:
    """Where, between two bounds, the cubic through two trials is lowest (equation 3.59)."""
    left, right = sorted((first, second), key=lambda trial: trial.length)
    width = right.length - left.length
    try:
        d1 = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        d2 = math.sqrt(d1 * d1 - left.slope * right.slope)
        lowest = right.length - width * (right.slope + d2 - d1) / (right.slope - left.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        lowest = math.nan
    return (least + most) / 2 if math.isnan(lowest) else min(max(lowest, least), most)


class WolfeSearch:
    """One search from `start`. `trials` counts the evaluations, of which all but the first come out of `budget`."""

    def __init__(self, objective: Callable[[float], Trial], start: Trial, reach: float, budget: int) -> None:
        """`reach` is the largest change that a step of length 1 makes to a parameter."""
        self._objective, self._start, self._reach, self._budget = objective, start, reach, budget
        self.trials = 0

    def _try(self, length: float) -> Trial:
        self.trials += 1
        return self._objective(length)

    def _is_too_high(self, trial: Trial) -> bool:
        return trial.loss > self._start.loss + _DECREASE * trial.length * self._start.slope

    def _is_flat(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self._start.slope

    def run(self, length: float) -> Trial:
        """A trial that meets both conditions, or else the best. The step grows until it passes a minimum."""
        last, trial = self._start, self._try(length)
        while self.trials <= self._budget:
            if self._is_too_high(trial) or (self.trials > 2 and trial.loss >= last.loss):
                return self._zoom(last, trial)
            if self._is_flat(trial):
                return trial
            if trial.slope >= 0:
                return self._zoom(last, trial)
            least = trial.length + (trial.length - last.length) / 100
            last, trial = trial, self._try(_cubic_minimum(last, trial, least, 10 * trial.length))
        return self._zoom(self._start, trial)

    def _zoom(self, first: Trial, second: Trial) -> Trial:
        low, high = (first, second) if first.loss <= second.loss else (second, first)
        was_near_an_end = False
        while self.trials <= self._budget and abs(high.length - low.length) * self._reach >= _NARROWEST:
            least, most = sorted((low.length, high.length))
            length, margin = _cubic_minimum(low, high, least, most), _MARGIN * (most - least)
            inner = min(max(length, least + margin), most - margin)
            if was_near_an_end or length in (least, most):  # one trial near an end is allowed, but not two in a row
                length = inner
            was_near_an_end = length != inner
            trial = self._try(length)
            if self._is_too_high(trial) or trial.loss >= low.loss:
                low, high = (low, trial) if low.loss <= trial.loss else (trial, low)
            elif self._is_flat(trial):
                return trial
            else:
                low, high = trial, low if trial.slope * (high.length - low.length) >= 0 else high
        return low
