"""Probability distributions, with transforms, constraints and KL divergences."""

import sys as _sys

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.distributions import _kl_across, _kl_within, constraints as constraints, transforms as transforms  # noqa: F401
from evenflow.distributions._counts import (
    Binomial as Binomial,
    Geometric as Geometric,
    NegativeBinomial as NegativeBinomial,
    Poisson as Poisson,
)
from evenflow.distributions._derived import (
    Gumbel as Gumbel,
    HalfCauchy as HalfCauchy,
    HalfNormal as HalfNormal,
    InverseGamma as InverseGamma,
    Kumaraswamy as Kumaraswamy,
    LogisticNormal as LogisticNormal,
    LogNormal as LogNormal,
    Pareto as Pareto,
    Weibull as Weibull,
)
from evenflow.distributions._location_scale import (
    Cauchy as Cauchy,
    GeneralizedPareto as GeneralizedPareto,
    Laplace as Laplace,
    StudentT as StudentT,
)
from evenflow.distributions._matrices import LKJCholesky as LKJCholesky, Wishart as Wishart
from evenflow.distributions._relaxed import (
    RelaxedBernoulli as RelaxedBernoulli,
    RelaxedOneHotCategorical as RelaxedOneHotCategorical,
)
from evenflow.distributions.bernoulli import Bernoulli as Bernoulli, ContinuousBernoulli as ContinuousBernoulli
from evenflow.distributions.categorical import (
    Categorical as Categorical,
    Multinomial as Multinomial,
    OneHotCategorical as OneHotCategorical,
    OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough,
)
from evenflow.distributions.constraint_registry import biject_to as biject_to, transform_to as transform_to
from evenflow.distributions.dirichlet import Beta as Beta, Dirichlet as Dirichlet
from evenflow.distributions.distribution import Distribution as Distribution
from evenflow.distributions.exp_family import ExponentialFamily as ExponentialFamily
from evenflow.distributions.gamma import (
    Chi2 as Chi2,
    Exponential as Exponential,
    FisherSnedecor as FisherSnedecor,
    Gamma as Gamma,
)
from evenflow.distributions.independent import Independent as Independent
from evenflow.distributions.kl import kl_divergence as kl_divergence, register_kl as register_kl
from evenflow.distributions.mixture_same_family import MixtureSameFamily as MixtureSameFamily
from evenflow.distributions.multivariate_normal import (
    LowRankMultivariateNormal as LowRankMultivariateNormal,
    MultivariateNormal as MultivariateNormal,
)
from evenflow.distributions.normal import Normal as Normal
from evenflow.distributions.transformed_distribution import TransformedDistribution as TransformedDistribution
from evenflow.distributions.transforms import (
    AbsTransform as AbsTransform,
    AffineTransform as AffineTransform,
    CatTransform as CatTransform,
    ComposeTransform as ComposeTransform,
    CorrCholeskyTransform as CorrCholeskyTransform,
    CumulativeDistributionTransform as CumulativeDistributionTransform,
    ExpTransform as ExpTransform,
    IndependentTransform as IndependentTransform,
    LowerCholeskyTransform as LowerCholeskyTransform,
    PositiveDefiniteTransform as PositiveDefiniteTransform,
    PowerTransform as PowerTransform,
    ReshapeTransform as ReshapeTransform,
    SigmoidTransform as SigmoidTransform,
    SoftmaxTransform as SoftmaxTransform,
    SoftplusTransform as SoftplusTransform,
    StackTransform as StackTransform,
    StickBreakingTransform as StickBreakingTransform,
    TanhTransform as TanhTransform,
    Transform as Transform,
    identity_transform as identity_transform,
)
from evenflow.distributions.uniform import Uniform as Uniform
from evenflow.distributions.von_mises import VonMises as VonMises

# PyTorch has a module for each class. Here related classes share one, which answers to those names too.
_OTHER_NAMES = {
    "_counts": "binomial geometric negative_binomial poisson",
    "_derived": "gumbel half_cauchy half_normal inverse_gamma kumaraswamy log_normal logistic_normal pareto weibull",
    "_location_scale": "cauchy generalized_pareto laplace studentT",
    "_matrices": "lkj_cholesky wishart",
    "_relaxed": "relaxed_bernoulli relaxed_categorical",
    "bernoulli": "continuous_bernoulli",
    "categorical": "multinomial one_hot_categorical",
    "dirichlet": "beta",
    "gamma": "chi2 exponential fishersnedecor",
    "multivariate_normal": "lowrank_multivariate_normal",
}
for _home, _names in _OTHER_NAMES.items():
    for _name in _names.split():
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _sys.modules[f"{__name__}.{_home}"]

_serve_lazily(__name__)
_adopt_exports(__name__)
