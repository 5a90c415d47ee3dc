"""Bases of the distributions that take either `probs` or `logits`, and derive the other on first use."""

from __future__ import annotations

from evenflow.core.shapes import Size
from evenflow.distributions import constraints
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from evenflow.engine.tensor import Tensor


class _Chances(Distribution):
    _is_binary: bool
    _is_logits: bool

    def _given(self, probs: Tensor | float | None, logits: Tensor | float | None) -> dict[str, Tensor | float]:
        """The one of the two that is not None, under its name."""
        given = {name: value for name, value in (("probs", probs), ("logits", logits)) if value is not None}
        if len(given) != 1:
            raise ValueError(f"{type(self).__name__}: give exactly one of `probs` and `logits`")
        self._is_logits = probs is None
        return given

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of a success, or the log-probabilities of the categories."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def _param(self) -> Tensor:
        return self.logits if self._is_logits else self.probs

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._param.shape


class Trials(_Chances):
    """A distribution that is built on trials which succeed or fail."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _is_binary = True


class Choices(_Chances):
    """A distribution that is built on choices among the categories of the last dimension."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False

    def _init_choices(
        self, probs: Tensor | None, logits: Tensor | None, validate_args: bool | None, *, draws_vectors: bool
    ) -> None:
        ((name, weights),) = self._given(probs, logits).items()
        if not isinstance(weights, Tensor) or not weights.ndim:
            raise (ValueError if isinstance(weights, Tensor) else AttributeError)(
                f"{type(self).__name__}: `{name}` must be a tensor with a dimension for the categories"
            )
        normalized = weights - weights.logsumexp(-1, True) if self._is_logits else weights / weights.sum(-1, True)
        vars(self)[name], self._num_events = normalized, weights.shape[-1]
        Distribution.__init__(self, weights.shape[:-1], weights.shape[-1:] if draws_vectors else (), validate_args)
