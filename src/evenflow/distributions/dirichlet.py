"""Distributions of proportions."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow import _functions as ops
from evenflow.distributions import constraints
from evenflow.distributions.exp_family import ExponentialFamily
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


class Dirichlet(ExponentialFamily):
    """Vectors that sum to 1, with a density in proportion to the product of `x ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: `concentration` must have a dimension for the categories")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _log_area(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total.digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        # If every concentration is below 1, each corner is a mode, and the first stands for them.
        corner = F.one_hot(excess.argmax(-1), self.event_shape[0]).to(excess)
        return ops.where((self.concentration < 1).all(-1, keepdim=True), corner, excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops._sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_area()

    def entropy(self) -> Tensor:
        return self._log_area() - ((self.concentration - 1) * self._mean_log()).sum(-1)


class Beta(ExponentialFamily):
    """A density on [0, 1] in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._init_scalar(validate_args, concentration1=concentration1, concentration0=concentration0)
        self._dirichlet = Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(ops.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
