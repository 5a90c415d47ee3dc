"""Distributions whose log-density is linear in some statistics of the value."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow import autograd
from evenflow.distributions.distribution import Distribution
from evenflow.engine.autograd.grad_mode import enable_grad
from evenflow.engine.tensor import Tensor


class ExponentialFamily(Distribution):
    """A density `exp(<t(x), theta> - A(theta) + k(x))`.

    A subclass that gives `_natural_params` (theta), `_log_normalizer` (A) and `_mean_carrier_measure` (the mean of k)
    gets its entropy and its KL divergence from them.
    """

    @property
    def _natural_params(self) -> Sequence[Tensor]:
        raise self._lacks("_natural_params")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        raise self._lacks("entropy")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    def _tangent_at(self, point: Sequence[Tensor]) -> Tensor:
        """The value at `point` of the plane that touches A at theta. Its slopes are the means of the statistics."""
        with enable_grad():
            theta = [each.clone().requires_grad_() for each in self._natural_params]
            height = self._log_normalizer(*theta)
            slopes = autograd.grad(height.sum(), theta, create_graph=True)
        for slope, start, end in zip(slopes, theta, point, strict=True):
            rise, event_dims = slope * (end - start), start.ndim - len(self.batch_shape)
            height = height + (rise.flatten(-event_dims).sum(-1) if event_dims else rise)
        return height

    def entropy(self) -> Tensor:
        carrier = self._mean_carrier_measure
        return self._tangent_at([each.new_zeros(()) for each in self._natural_params]) - carrier
