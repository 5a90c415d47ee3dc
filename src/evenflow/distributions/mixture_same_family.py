"""Mixtures."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.distributions import constraints
from evenflow.distributions.categorical import Categorical
from evenflow.distributions.distribution import Distribution
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor


class MixtureSameFamily(Distribution):
    """A sample of one of the components, which lie along the last batch dimension and are chosen by a `Categorical`."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily: it takes a Categorical, and a distribution of the components")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        broadcasts = all(a == b or 1 in (a, b) for a, b in zip(weights[::-1], components[::-1], strict=False))
        if not broadcasts or weights[-1] != components[-1]:
            raise ValueError(
                f"MixtureSameFamily: weights of shape {list(weights)} do not fit components of {list(components)}"
            )
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        self._component_dim = -1 - len(component_distribution.event_shape)
        super().__init__(components[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def _over_events(self, tensor: Tensor) -> Tensor:
        return tensor[(..., *[None] * len(self.event_shape))]

    def _averaged(self, of_components: Tensor) -> Tensor:
        return (self._over_events(self.mixture_distribution.probs) * of_components).sum(self._component_dim)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._component_dim)
        return self._averaged(self.component_distribution.variance + offsets.square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            picks = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
            candidates = self.component_distribution.sample(sample_shape)
            index = self._over_events(picks.unsqueeze(-1)).expand(*picks.shape, 1, *self.event_shape)
            return candidates.gather(self._component_dim, index).squeeze(self._component_dim)

    def log_prob(self, x: Tensor) -> Tensor:
        log_probs = self.component_distribution.log_prob(self._checked(x).unsqueeze(self._component_dim))
        return (log_probs + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, x: Tensor) -> Tensor:
        levels = self.component_distribution.cdf(x.unsqueeze(self._component_dim))
        return (levels * self.mixture_distribution.probs).sum(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamily(\n  {self.mixture_distribution},\n  {self.component_distribution})"
