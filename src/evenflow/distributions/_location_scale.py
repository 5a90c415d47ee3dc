"""Distributions that are a standard one, stretched by `scale` and moved to `loc`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops
from evenflow.core.dtypes import finfo
from evenflow.distributions import constraints
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.gamma import Chi2
from evenflow.engine.tensor import Tensor


class LocationScale(Distribution):
    """A subclass describes the standard distribution, whose mode is 0, in the methods named `_standard_*`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self._init_scalar(validate_args, loc=loc, scale=scale)

    def _standard_sample(self, sample_shape: Sequence[int]) -> Tensor:
        raise self._lacks("rsample")

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _standard_cdf(self, z: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _standard_icdf(self, level: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def _standard_entropy(self) -> Tensor | float:
        raise self._lacks("entropy")

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self._standard_sample(sample_shape) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standard_log_prob(self._standardized(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standard_cdf(self._standardized(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self._standard_icdf(value) * self.scale

    def entropy(self) -> Tensor:
        return self._standard_entropy() + self.scale.log()


class Cauchy(LocationScale):
    """The ratio of two normal variables. Its tails are so heavy that it has no mean."""

    @property
    def mean(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.inf)

    def _standard_sample(self, sample_shape: Sequence[int]) -> Tensor:
        return self._unfilled(self.loc, sample_shape).cauchy_()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -math.log(math.pi) - z.square().log1p()

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return 0.5 + z.atan() / math.pi

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return ((level - 0.5) * math.pi).tan()

    def _standard_entropy(self) -> float:
        return math.log(4 * math.pi)


class Laplace(LocationScale):
    """A density that falls exponentially on both sides of `loc`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def _standard_sample(self, sample_shape: Sequence[int]) -> Tensor:
        signed = self._unfilled(self.loc, sample_shape).uniform_(finfo(self.loc.dtype).eps - 1, 1)
        return -signed.sign() * (-signed.abs()).log1p()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -math.log(2) - z.abs()

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (1 - z.sign() * (-z.abs()).expm1()) / 2

    def _standard_icdf(self, level: Tensor) -> Tensor:
        signed = 2 * level - 1
        return -signed.sign() * (-signed.abs()).log1p()

    def _standard_entropy(self) -> float:
        return 1 + math.log(2)


class StudentT(LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}
    df: Tensor

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self._init_scalar(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def _standard_sample(self, sample_shape: Sequence[int]) -> Tensor:
        normal = self._unfilled(self.df, sample_shape).normal_()
        return normal * (Chi2(self.df, validate_args=False).rsample(sample_shape) / self.df).rsqrt()

    def _log_area(self) -> Tensor:
        return (math.pi * self.df).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_area()

    def _standard_entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return power * (power.digamma() - (self.df / 2).digamma()) + self._log_area()


class GeneralizedPareto(LocationScale):
    """The excess over a high threshold `loc`. It is exponential if `concentration` is 0, and bounded below 0."""

    arg_constraints = {**LocationScale.arg_constraints, "concentration": constraints.real}
    concentration: Tensor

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self._init_scalar(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = ops.where(self.concentration < 0, self.loc - self.scale / self.concentration, math.inf)
        return constraints.interval(self.loc, end)

    @property
    def mean(self) -> Tensor:
        diverges = self.concentration >= 1
        return (self.loc + self.scale / (1 - self.concentration.masked_fill(diverges, 0))).masked_fill(
            diverges, math.nan
        )

    @property
    def variance(self) -> Tensor:
        diverges = self.concentration >= 0.5
        shape = self.concentration.masked_fill(diverges, 0)
        return ((self.scale / (1 - shape)).square() / (1 - 2 * shape)).masked_fill(diverges, math.nan)

    def log_survival_function(self, value: Tensor) -> Tensor:
        """The log-probability of a sample above `value`."""
        return -self._cumulative_hazard(self._standardized(value))

    def log_cdf(self, value: Tensor) -> Tensor:
        """The logarithm of `cdf`."""
        return self.cdf(value).log()

    def _nonzero_concentration(self) -> tuple[Tensor, Tensor]:
        """Where the concentration counts as 0, and the concentration with 1 in those places."""
        is_zero = self.concentration.abs() <= 1e-8
        return is_zero, self.concentration.masked_fill(is_zero, 1)

    def _cumulative_hazard(self, z: Tensor) -> Tensor:
        is_zero, shape = self._nonzero_concentration()
        return ops.where(is_zero, z, (shape * z).log1p() / shape)

    def _standard_sample(self, sample_shape: Sequence[int]) -> Tensor:
        return self._standard_icdf(self._unfilled(self.loc, sample_shape).uniform_())

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -(1 + self.concentration) * self._cumulative_hazard(z)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return -(-self._cumulative_hazard(z)).expm1()

    def _standard_icdf(self, level: Tensor) -> Tensor:
        (is_zero, shape), hazard = self._nonzero_concentration(), -(-level).log1p()
        return ops.where(is_zero, hazard, (shape * hazard).expm1() / shape)

    def _standard_entropy(self) -> Tensor:
        return 1 + self.concentration
