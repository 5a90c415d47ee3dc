"""KL divergences between families.

Each is `-E[log q(x)] - entropy(p)`, and the form of q's density says which expectations under p that takes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from evenflow import _functions as ops
from evenflow.distributions._counts import Binomial, Poisson
from evenflow.distributions._derived import Gumbel, Pareto
from evenflow.distributions._location_scale import Laplace
from evenflow.distributions.bernoulli import Bernoulli, ContinuousBernoulli
from evenflow.distributions.dirichlet import Beta
from evenflow.distributions.gamma import Exponential, Gamma
from evenflow.distributions.kl import register_kl
from evenflow.distributions.normal import Normal
from evenflow.distributions.uniform import Uniform
from evenflow.distributions.utils import euler_constant
from evenflow.engine.tensor import Tensor

Expectation = Callable[[Any, Any], Any]


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _mean_log(p: Any) -> Any:
    """E[log x]."""
    if isinstance(p, Beta):
        return p._dirichlet._mean_log()[..., 0]
    if isinstance(p, Exponential):
        return -euler_constant - p.rate.log()
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return _mean_log_between(p.low, p.high)


def _log_laplace_transform(p: Any, rate: Tensor) -> Any:
    """log E[exp(-rate * x)]."""
    if isinstance(p, Normal):
        return (rate * p.scale).square() / 2 - rate * p.loc
    if isinstance(p, Uniform):
        return (-(-rate * p._width).expm1() / (rate * p._width)).log() - rate * p.low
    return -(p.concentration if isinstance(p, Gamma) else 1) * (rate / p.rate).log1p()


def _bounds(distribution: Any) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _mean_log_density(family: type, *under: type) -> Callable[[Expectation], Expectation]:
    """Register the divergence to `family` from each class in `under`, given a function for E[log q(x)]."""

    def decorate(expectation: Expectation) -> Expectation:
        def divergence(p: Any, q: Any) -> Any:
            (p_low, p_high), (q_low, q_high) = _bounds(p), _bounds(q)
            result = -expectation(p, q) - p.entropy()
            escapes = ops.as_tensor((p_low < q_low) | (p_high > q_high), device=result.device)
            return result.masked_fill(escapes, math.inf)

        for each in under:
            register_kl(each, family)(divergence)
        return expectation

    return decorate


@_mean_log_density(Normal, Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform)
def _normal(p: Any, q: Normal) -> Any:
    return -((p.variance + (p.mean - q.loc).square()) / q.variance + math.log(math.tau)) / 2 - q.scale.log()


@_mean_log_density(Exponential, Beta, ContinuousBernoulli, Gamma, Pareto, Uniform)
def _exponential(p: Any, q: Exponential) -> Any:
    return q.rate.log() - q.rate * p.mean


@_mean_log_density(Gamma, Beta, Exponential, Pareto, Uniform)
def _gamma(p: Any, q: Gamma) -> Any:
    shape = q.concentration
    return (shape - 1) * _mean_log(p) - q.rate * p.mean + shape * q.rate.log() - shape.lgamma()


@_mean_log_density(Gumbel, Exponential, Gamma, Normal, Uniform)
def _gumbel(p: Any, q: Gumbel) -> Any:
    return (q.loc - p.mean) / q.scale - (q.loc / q.scale + _log_laplace_transform(p, 1 / q.scale)).exp() - q.scale.log()


@_mean_log_density(Laplace, Normal)
def _laplace(p: Normal, q: Laplace) -> Any:
    z = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
    mean_distance = math.sqrt(2) * p.scale * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))
    return -mean_distance / q.scale - (2 * q.scale).log()


@_mean_log_density(Pareto, Pareto, Uniform)
def _pareto(p: Any, q: Pareto) -> Any:
    return q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean_log(p)


@_mean_log_density(Uniform, Beta, ContinuousBernoulli, Uniform)
def _uniform(p: Any, q: Uniform) -> Any:
    return -q.entropy()


@_mean_log_density(Beta, Uniform)
def _beta(p: Uniform, q: Beta) -> Any:
    of_complement = (q.concentration0 - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    return (q.concentration1 - 1) * _mean_log(p) + of_complement - q._dirichlet._log_area()


@_mean_log_density(ContinuousBernoulli, Beta, ContinuousBernoulli, Uniform)
def _continuous_bernoulli(p: Any, q: ContinuousBernoulli) -> Any:
    return q.logits * (p.mean - 0.5) - q._cumulant(0)


@register_kl(Bernoulli, Poisson)
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs * q.rate.log() - p.entropy()


def _infinite(p: Any, q: Any) -> Any:
    return p.mean.new_full(ops.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


# Whatever their parameters, the classes on the left take values that those on the right do not.
_BOUNDED = (Beta, ContinuousBernoulli, Uniform)
for _wider, _narrower in (
    ((Normal, Laplace, Gumbel), (*_BOUNDED, Exponential, Gamma, Pareto)),
    ((Exponential, Gamma), (*_BOUNDED, Pareto)),
    ((Pareto,), _BOUNDED),
    ((Beta, ContinuousBernoulli), (Pareto,)),
    ((Poisson,), (Bernoulli, Binomial)),
):
    for _pair in itertools.product(_wider, _narrower):
        register_kl(*_pair)(_infinite)
