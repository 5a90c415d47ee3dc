"""Differentiable stand-ins for discrete choices (Maddison et al., 2017; Jang et al., 2017).

They approach the discrete ones as `temperature` falls to 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflow.distributions import constraints
from evenflow.distributions._chances import Choices, Trials
from evenflow.distributions.transformed_distribution import TransformedDistribution
from evenflow.distributions.transforms import ExpTransform, SigmoidTransform
from evenflow.distributions.utils import clamp_probs, probs_to_logits
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


def _log(temperature: Tensor | float) -> Tensor | float:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(Trials):
    """The log-odds of a `RelaxedBernoulli` sample."""

    support = constraints.real
    has_rsample = True
    _unbatched = ("temperature",)

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._init_scalar(validate_args, **self._given(probs, logits))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = probs_to_logits(self._unfilled(self._param, sample_shape).uniform_(), is_binary=True)
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return F.logsigmoid(noise) + F.logsigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(Choices):
    """The logarithm of a `RelaxedOneHotCategorical` sample."""

    support = constraints.real_vector
    has_rsample = True
    _unbatched = ("temperature",)

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._init_choices(probs, logits, validate_args, draws_vectors=True)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        waits = -clamp_probs(self._unfilled(self._param, sample_shape).uniform_()).log()
        return ((self.logits - waits.log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        shares = (self.logits - self._checked(value) * self.temperature).log_softmax(-1)
        return shares.sum(-1) + math.lgamma(self._num_events) + (self._num_events - 1) * _log(self.temperature)


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature: Any = property(lambda self: self.base_dist.temperature, doc="How soft the samples are.")
    probs: Any = property(lambda self: self.base_dist.probs, doc="The probabilities of the discrete choice.")
    logits: Any = property(lambda self: self.base_dist.logits, doc="The logits of the discrete choice.")

    def _validate_parameters(self) -> None:
        """The base distribution has validated the one that was given."""


class RelaxedBernoulli(_Relaxed):
    """A number between 0 and 1 that stands in for a `Bernoulli` sample."""

    arg_constraints = Trials.arg_constraints
    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """A point of the simplex that stands in for a `OneHotCategorical` sample: the Gumbel-softmax."""

    arg_constraints = Choices.arg_constraints
    support = constraints.simplex

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            ExpRelaxedCategorical(temperature, probs, logits, validate_args), ExpTransform(), validate_args
        )
