"""KL divergences between two distributions of one family."""

from __future__ import annotations

import math
from typing import Any

from evenflow.distributions._chances import Choices
from evenflow.distributions._counts import Binomial, Geometric, Poisson
from evenflow.distributions._derived import Gumbel, HalfNormal
from evenflow.distributions._location_scale import Cauchy, Laplace
from evenflow.distributions._matrices import Wishart
from evenflow.distributions.bernoulli import Bernoulli
from evenflow.distributions.categorical import Categorical, OneHotCategorical
from evenflow.distributions.dirichlet import Beta, Dirichlet
from evenflow.distributions.exp_family import ExponentialFamily
from evenflow.distributions.gamma import Exponential, Gamma
from evenflow.distributions.independent import Independent
from evenflow.distributions.kl import kl_divergence, register_kl
from evenflow.distributions.multivariate_normal import LowRankMultivariateNormal, MultivariateNormal
from evenflow.distributions.normal import Normal
from evenflow.distributions.transformed_distribution import TransformedDistribution
from evenflow.distributions.utils import _sum_rightmost, euler_constant
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


def _outcome_term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log(p / q)`, which is 0 for an outcome that `p` rules out, and infinite for one that only `q` does."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Any, q: Any) -> Tensor:
    success = _outcome_term(p.probs, q.probs, F.logsigmoid(p.logits) - F.logsigmoid(q.logits))
    return success + _outcome_term(1 - p.probs, 1 - q.probs, F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: there is no closed form if q has the larger `total_count`")
    per_trial = p.probs * (p.logits - q.logits) + F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits)
    return (p.total_count * per_trial).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate / q.rate) + q.rate - p.rate


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Choices, q: Choices) -> Tensor:
    return _outcome_term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + shift.square() - 1) / 2 - ratio.log()


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-distance / p.scale).exp() + distance / q.scale - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return shift + ((1 + ratio).lgamma() - shift).expm1() + euler_constant * (ratio - 1) - ratio.log()


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + (b.lgamma() - a.lgamma()) + a * (ratio - 1) - b * ratio.log()


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_area() - p._log_area() + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _gaussians(p: MultivariateNormal | LowRankMultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the events differ in shape: {list(p.event_shape)} and {list(q.event_shape)}")
    offsets = p.loc - q.loc
    # The trace of `q.precision @ p.covariance` adds up over the columns of p's factor, and its diagonal part.
    factor = p.scale_tril if isinstance(p, MultivariateNormal) else p.cov_factor
    trace = q._mahalanobis(factor.expand(*offsets.shape, -1).movedim(-1, 0)).sum(0)
    if isinstance(p, LowRankMultivariateNormal):
        trace = trace + (p.cov_diag * q._precision_diagonal()).sum(-1)
    return (trace + q._mahalanobis(offsets) - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Wishart, Wishart)
def _wisharts(p: Wishart, q: Wishart) -> Tensor:
    return -q._log_density(p.mean, p._mean_log_det()) - p.entropy()


@register_kl(Independent, Independent)
def _independents(p: Independent[Any], q: Independent[Any]) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the two must have the same `reinterpreted_batch_ndims`")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: the two must have the same transforms and the same event_shape")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _by_log_normalizer(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise NotImplementedError(f"kl_divergence: there is no rule for {type(p).__name__} and {type(q).__name__}")
    return q._log_normalizer(*q._natural_params) - p._tangent_at(q._natural_params)
