"""Distributions over the whole numbers."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow import _functions as ops
from evenflow.core.dtypes import finfo
from evenflow.distributions import constraints
from evenflow.distributions._chances import Trials
from evenflow.distributions.exp_family import ExponentialFamily
from evenflow.distributions.gamma import Gamma
from evenflow.distributions.utils import broadcast_all
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


def _log_sequence(logits: Tensor, successes: Tensor, failures: Tensor) -> Tensor:
    """The log-probability of these outcomes in one particular order."""
    return successes * F.logsigmoid(logits) + failures * F.logsigmoid(-logits)


class Binomial(Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._init_scalar(validate_args, total_count=total_count, **self._given(probs, logits))
        self.total_count = self.total_count.type_as(self._param)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return ops.binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orderings = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orderings + _log_sequence(self.logits, value, failures)

    def entropy(self) -> Tensor:
        log_masses = self.log_prob(self.enumerate_support(expand=False))
        return -(log_masses.exp() * log_masses).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        most = int(self.total_count.max())
        if self.total_count.min() != most:
            raise NotImplementedError("Binomial: its values can be listed only if the batch has one `total_count`")
        return self._enumerated(ops.arange(most + 1, dtype=self._param.dtype, device=self._param.device), expand)


class NegativeBinomial(Trials):
    """The number of successes before `total_count` trials have failed."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._init_scalar(validate_args, total_count=total_count, **self._given(probs, logits))
        self.total_count = self.total_count.type_as(self._param)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.poisson(Gamma(self.total_count, (-self.logits).exp(), validate_args=False).sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        orderings = trials.lgamma() - self.total_count.lgamma() - (value + 1.0).lgamma()
        return orderings.masked_fill(trials == 0, 0) + _log_sequence(self.logits, value, self.total_count)


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._init_scalar(validate_args, **self._given(probs, logits))
        if self._validate_args and probs is not None:
            self._require("`probs`", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        survival = self._unfilled(self.probs, sample_shape).uniform_(finfo(self.probs.dtype).tiny, 1)
        return (survival.log() / (-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        never_fails = (self._checked(value) == 0) & (self.probs == 1)
        return value * ops.where(never_fails, 0, -self.probs).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return -_log_sequence(self.logits, self.probs, 1 - self.probs) / self.probs


class Poisson(ExponentialFamily):
    """The number of independent events in a time in which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self._init_scalar(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = broadcast_all(self.rate, self._checked(value))
        return value.xlogy(rate) - rate - (value + 1).lgamma()
