"""Batches of distributions, seen as one distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from evenflow.distributions import constraints
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.utils import _sum_rightmost
from evenflow.engine.tensor import Tensor

D = TypeVar("D", bound=Distribution)


class Independent(Distribution, Generic[D]):
    """A distribution whose last `reinterpreted_batch_ndims` batch dimensions have become part of the event."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(self, base_distribution: D, reinterpreted_batch_ndims: int, validate_args: bool | None = None) -> None:
        batch = base_distribution.batch_shape
        if (kept := len(batch) - reinterpreted_batch_ndims) < 0:
            raise ValueError(f"Independent: batch_shape {list(batch)} lacks {reinterpreted_batch_ndims} dimensions")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        super().__init__(batch[:kept], (*batch[kept:], *base_distribution.event_shape), validate_args)

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample, doc="Whether `rsample` works.")
    has_enumerate_support: Any = property(
        lambda self: not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support,
        doc="Whether `enumerate_support` works.",
    )

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        base, dims = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(base, dims) if dims else base

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"
