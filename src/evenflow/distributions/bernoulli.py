"""One trial, and its continuous counterpart."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops
from evenflow.distributions import constraints
from evenflow.distributions._chances import Trials
from evenflow.distributions.exp_family import ExponentialFamily
from evenflow.distributions.utils import broadcast_all
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


class Bernoulli(Trials, ExponentialFamily):
    """1 with the probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._init_scalar(validate_args, **self._given(probs, logits))

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._param.new_tensor([0, 1]), expand)


# log(sinh(t / 2) / (t / 2)) is the sum of `coefficient * t**power`. Near 0 that replaces formulas which cancel.
_SERIES = {2: 1 / 24, 4: -1 / 2880, 6: 1 / 181440, 8: -1 / 9676800, 10: 1 / 479001600, 12: -691 / 15692092416000}
_SERIES_RADIUS = 0.3


class ContinuousBernoulli(Trials, ExponentialFamily):
    """A density on [0, 1] in proportion to `exp(logits * x)`. Samples are uniform where `probs` is within `lims`."""

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._lims = lims
        self._init_scalar(validate_args, **self._given(probs, logits))

    def _cumulant(self, order: int) -> Tensor:
        """The log-normalizer less `logits / 2`, differentiated `order` times."""
        is_small = self.logits.abs() < _SERIES_RADIUS
        near, far = self.logits.masked_fill(~is_small, 0), self.logits.masked_fill(is_small, 1)
        series = sum(each * math.perm(power, order) * near ** (power - order) for power, each in _SERIES.items())
        size = far.abs()
        if order == 0:
            closed = size / 2 + (-(-size).expm1() / size).log()
        elif order == 1:
            closed = 0.5 / (far / 2).tanh() - 1 / far
        else:
            closed = far**-2 - (-size).exp() / (-size).expm1() ** 2
        return ops.where(is_small, series, closed)

    @property
    def mean(self) -> Tensor:
        return 0.5 + self._cumulant(1)

    @property
    def variance(self) -> Tensor:
        return self._cumulant(2)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._unfilled(self._param, sample_shape).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * (self._checked(value) - 0.5) - self._cumulant(0)

    def entropy(self) -> Tensor:
        return self._cumulant(0) - self.logits * self._cumulant(1)

    def _falling_slope(self) -> tuple[Tensor, Tensor]:
        """Where it counts as uniform, and elsewhere `-abs(logits)`. A rising density is the mirror image of that."""
        is_flat = (self.probs > self._lims[0]) & (self.probs <= self._lims[1])
        return is_flat, -self.logits.masked_fill(is_flat, 1).abs()

    def cdf(self, value: Tensor) -> Tensor:
        value, (is_flat, slope) = self._checked(value).clamp(0, 1), self._falling_slope()
        mirroring = (self.logits.clamp(min=0) * (value - 1)).exp()
        return ops.where(is_flat, value, mirroring * (slope * value).expm1() / slope.expm1())

    def icdf(self, value: Tensor) -> Tensor:
        (is_flat, slope), rises = self._falling_slope(), self.logits > 0
        point = ((ops.where(rises, 1 - value, value) * slope.expm1()).log1p() / slope).clamp(max=1)
        return ops.where(is_flat, value, ops.where(rises, 1 - point, point))
