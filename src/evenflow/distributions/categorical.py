"""Choices among categories: as an index, as a one-hot vector, and counted."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops
from evenflow.core.dtypes import finfo
from evenflow.distributions import constraints
from evenflow.distributions._chances import Choices
from evenflow.distributions._counts import Binomial
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


def _draw(choices: Choices, sample_shape: Sequence[int]) -> Tensor:
    """Indices of the shape `sample_shape + batch_shape`."""
    rows = choices.probs.reshape(-1, choices._num_events)
    return rows.multinomial(math.prod(sample_shape), True).T.reshape((*sample_shape, *choices.batch_shape))


def _log_mass(choices: Choices, index: Tensor) -> Tensor:
    shape = ops.broadcast_shapes(index.shape, choices.batch_shape)
    return choices.logits.expand(*shape, -1).gather(-1, index.expand(shape).unsqueeze(-1)).squeeze(-1)


def _entropy(choices: Choices) -> Tensor:
    # An impossible category must add 0, and 0 * -inf is NaN.
    return -(choices.logits.clamp(min=finfo(choices.logits.dtype).min) * choices.probs).sum(-1)


class Categorical(Choices):
    """The index of a category. The weights in `probs` or `logits` need not be normalized."""

    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._init_choices(probs, logits, validate_args, draws_vectors=False)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _draw(self, sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _log_mass(self, self._checked(value).long())

    def entropy(self) -> Tensor:
        return _entropy(self)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.arange(self._num_events, device=self._param.device), expand)


class OneHotCategorical(Choices):
    """A category as a vector with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._init_choices(probs, logits, validate_args, draws_vectors=True)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return F.one_hot(self.probs.argmax(-1), self._num_events).to(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return F.one_hot(_draw(self, sample_shape), self._num_events).to(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        return _log_mass(self, self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return _entropy(self)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._param.new_ones(self._num_events).diag(), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A one-hot category whose `rsample` passes its gradient straight to `probs` (Bengio et al., 2013)."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Choices):
    """How often each category comes up in `total_count` choices. `log_prob` takes any smaller total too."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: `total_count` must be one int for the whole batch")
        self.total_count = total_count
        self._init_choices(probs, logits, validate_args, draws_vectors=True)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        picks = _draw(self, (self.total_count, *sample_shape)).movedim(0, -1)
        counts = self._unfilled(picks, sample_shape).zero_().scatter_add_(-1, picks, ops.ones_like(picks))
        return counts.to(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        orderings = (self._checked(value).sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orderings + (value * ops.where((value == 0) & self.logits.isinf(), 0, self.logits)).sum(-1)

    def entropy(self) -> Tensor:
        # The mean of `log_prob` needs that of log(count!), and each count alone is binomial.
        marginals = Binomial(self.total_count, self.probs, validate_args=False)
        counts = marginals.enumerate_support(expand=False)
        log_factorials = (marginals.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * _entropy(self) - math.lgamma(self.total_count + 1) + log_factorials
