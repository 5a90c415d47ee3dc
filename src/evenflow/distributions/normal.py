"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops
from evenflow.distributions._location_scale import LocationScale
from evenflow.distributions.exp_family import ExponentialFamily
from evenflow.engine.tensor import Tensor


class Normal(LocationScale, ExponentialFamily):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.normal(self.loc.detach().expand(self._extended_shape(sample_shape)), self.scale.detach())

    def _standard_sample(self, sample_shape: Sequence[int]) -> Tensor:
        return self._unfilled(self.loc, sample_shape).normal_()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * z.square() - math.log(math.tau) / 2

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (-z * math.sqrt(0.5)).erfc() / 2

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return (2 * level - 1).erfinv() * math.sqrt(2)

    def _standard_entropy(self) -> float:
        return (1 + math.log(math.tau)) / 2
