"""The gamma distribution, its special cases, and the ratio of two."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops
from evenflow.core.dtypes import finfo
from evenflow.distributions import constraints
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.exp_family import ExponentialFamily
from evenflow.distributions.utils import broadcast_all
from evenflow.engine.tensor import Tensor


def _kept_positive(sample: Tensor) -> Tensor:
    """The sample with the smallest normal number in place of any that underflowed. Its gradient is unchanged."""
    return sample + (finfo(sample.dtype).tiny - sample.detach()).clamp(min=0)


class Gamma(ExponentialFamily):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self._init_scalar(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = ops._standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return _kept_positive(standard / self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(ops.as_tensor(value, dtype=self.rate.dtype, device=self.rate.device))
        log_area = self.concentration.lgamma() - self.concentration.xlogy(self.rate)
        return (self.concentration - 1).xlogy(value) - self.rate * value - log_area

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape + shape.lgamma() - (shape - 1) * shape.digamma() - self.rate.log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal variables."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration


class Exponential(ExponentialFamily):
    """The time until an event that happens at a constant `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self._init_scalar(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    stddev = mean

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._unfilled(self.rate, sample_shape).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two chi-squared variables, each divided by its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None) -> None:
        self._init_scalar(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return self.df2 / (self.df2 - 2).masked_fill(self.df2 <= 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((1 - 2 / self.df1) / (1 + 2 / self.df2)).masked_fill(self.df1 <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        spare = (self.df2 - 4).masked_fill(self.df2 <= 4, math.nan)
        return 2 * self.mean.square() * (self.df1 + self.df2 - 2) / (self.df1 * spare)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        above, below = (Gamma(df / 2, df, validate_args=False).rsample(sample_shape) for df in (self.df1, self.df2))
        return _kept_positive(above / below)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = broadcast_all(self.df1 / 2, self.df2 / 2, self._checked(value) * self.df1 / self.df2)
        log_area = a.lgamma() + b.lgamma() - (a + b).lgamma()
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_area
