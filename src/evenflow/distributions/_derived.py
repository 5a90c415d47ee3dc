"""Named distributions that are transforms of simpler ones."""

from __future__ import annotations

import math

from evenflow import _functions as ops
from evenflow.core.dtypes import finfo
from evenflow.distributions import constraints
from evenflow.distributions._location_scale import Cauchy, LocationScale
from evenflow.distributions.gamma import Exponential, Gamma
from evenflow.distributions.normal import Normal
from evenflow.distributions.transformed_distribution import TransformedDistribution
from evenflow.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
    StickBreakingTransform,
)
from evenflow.distributions.uniform import Uniform
from evenflow.distributions.utils import broadcast_all, euler_constant
from evenflow.engine.tensor import Tensor


class LogNormal(TransformedDistribution):
    """The exponential of a normal variable with this `loc` and `scale`."""

    arg_constraints = LocationScale.arg_constraints
    support = constraints.positive
    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(Normal(self.loc, self.scale, validate_args=False), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * self.scale.square().expm1()

    def entropy(self) -> Tensor:
        return self.loc + self.base_dist.entropy()


class LogisticNormal(TransformedDistribution):
    """Normal vectors, mapped onto the simplex of one more element by `StickBreakingTransform`."""

    arg_constraints = LocationScale.arg_constraints
    support = constraints.simplex
    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = (each if each.ndim else each[None] for each in broadcast_all(loc, scale))
        super().__init__(Normal(self.loc, self.scale, validate_args=False), StickBreakingTransform(), validate_args)


class _Folded(TransformedDistribution):
    """The magnitude of a variable that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _unfolded: type[LocationScale]

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        base = self._unfolded(0, scale, validate_args=False)
        self.scale = base.scale
        super().__init__(base, AbsTransform(), validate_args)

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value if isinstance(value, Tensor) else self.scale.new_tensor(value))
        return ops.where(value >= 0, math.log(2) + self.base_dist.log_prob(value), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, prob: Tensor) -> Tensor:
        return self.base_dist.icdf((1 + prob) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The magnitude of a normal variable with mean 0."""

    _unfolded = Normal

    @property
    def mean(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.scale

    @property
    def variance(self) -> Tensor:
        return (1 - 2 / math.pi) * self.scale.square()


class HalfCauchy(_Folded):
    """The magnitude of a Cauchy variable with median 0."""

    _unfolded = Cauchy

    @property
    def mean(self) -> Tensor:
        return self.scale.new_full(self.batch_shape, math.inf)

    variance = mean


class Gumbel(TransformedDistribution):
    """The limit of the largest of many light-tailed variables."""

    arg_constraints = LocationScale.arg_constraints
    support = constraints.real

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits, log = finfo(self.loc.dtype), ExpTransform().inv
        level = Uniform(ops.full_like(self.loc, limits.tiny), 1 - limits.eps, validate_args=False)
        quantile = [log, AffineTransform(0, -1), log, AffineTransform(self.loc, -self.scale)]
        super().__init__(level, quantile, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_constant * self.scale

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - self._checked(value)) / self.scale).exp()).exp()

    def entropy(self) -> Tensor:
        return 1 + euler_constant + self.scale.log()


class Pareto(TransformedDistribution):
    """A power law: a sample exceeds `x >= scale` with the probability `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        base = Exponential(self.alpha, validate_args=False)
        super().__init__(base, [ExpTransform(), AffineTransform(0, self.scale)], validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return 1 + 1 / self.alpha + (self.scale / self.alpha).log()


class Weibull(TransformedDistribution):
    """A lifetime: a sample exceeds `x` with the probability `exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        base = Exponential(ops.ones_like(self.scale), validate_args=False)
        super().__init__(base, [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)], validate_args)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def entropy(self) -> Tensor:
        return 1 + euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log()


class Kumaraswamy(TransformedDistribution):
    """Like `Beta`, but with the simple cdf `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = a, b = broadcast_all(concentration1, concentration0)
        survival = Uniform(ops.zeros_like(a), 1, validate_args=False)
        super().__init__(
            survival, [PowerTransform(1 / b), AffineTransform(1, -1), PowerTransform(1 / a)], validate_args
        )

    def _moment(self, order: int) -> Tensor:
        a, b = 1 + order / self.concentration1, self.concentration0
        return (a.lgamma() + (b + 1).lgamma() - (a + b).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        harmonic = (b + 1).digamma() + euler_constant
        return 1 - 1 / b + (1 - 1 / a) * harmonic - (a * b).log()


class InverseGamma(TransformedDistribution):
    """The reciprocal of a gamma variable with this `concentration` and `rate`."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        base = Gamma(self.concentration, self.rate, validate_args=False)
        super().__init__(base, PowerTransform(self.rate.new_tensor(-1)), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.rate / (self.concentration - 1)).masked_fill(self.concentration <= 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        finite = (self.rate / (self.concentration - 1)).square() / (self.concentration - 2)
        return finite.masked_fill(self.concentration <= 2, math.inf)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - 2 * (self.concentration.digamma() - self.rate.log())
