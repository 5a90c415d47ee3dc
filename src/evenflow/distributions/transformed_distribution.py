"""The distribution of a function of another's samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.distributions import constraints
from evenflow.distributions._transform import ComposeTransform, Transform, widened
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.independent import Independent
from evenflow.distributions.utils import _sum_rightmost
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor


class TransformedDistribution(Distribution):
    """The samples of `base_distribution`, passed through one transform or a list of them."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"{type(self).__name__}: got {transforms!r}; it takes a transform or a list of them")
        base, chain = base_distribution, ComposeTransform(self.transforms)
        takes, gives, base_dims = chain.domain.event_dim, chain.codomain.event_dim, len(base.event_shape)
        base_shape = (*base.batch_shape, *base.event_shape)
        chain._require_dims(base_shape, takes)
        shape = chain.forward_shape(base_shape)
        # Where the transforms' parameters broadcast the batch, each member needs a base sample of its own.
        if (needed := tuple(chain.inverse_shape(shape))) != base_shape:
            base = base.expand(needed[: len(needed) - base_dims])
        self.base_dist = Independent(base, takes - base_dims) if takes > base_dims else base
        batch_dims = len(shape) - gives - max(base_dims - takes, 0)
        super().__init__(shape[:batch_dims], shape[batch_dims:], validate_args)

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample, doc="Whether `rsample` works.")

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return (
            widened(self.transforms[-1].codomain, len(self.event_shape)) if self.transforms else self.base_dist.support
        )

    @property
    def _chain(self) -> ComposeTransform:
        return ComposeTransform(self.transforms)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._chain(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._chain(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        value, event_dim, stretches = self._checked(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            source, summed = transform.inv(value), event_dim - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(source, value), summed))
            value, event_dim = source, summed + transform.domain.event_dim
        log_prob = _sum_rightmost(self.base_dist.log_prob(value), event_dim - len(self.base_dist.event_shape))
        return log_prob - sum(stretches)

    def _oriented(self, level: Tensor) -> Tensor:
        """`level`, or `1 - level` where the transforms reverse the order."""
        sign = self._chain.sign
        return level if isinstance(sign, int) and sign == 1 else sign * level + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Tensor:
        source = self._chain.inv(value)
        if self._validate_args:
            self.base_dist._validate_sample(source)
        return self._oriented(self.base_dist.cdf(source))

    def icdf(self, value: Tensor) -> Tensor:
        return self._chain(self.base_dist.icdf(self._oriented(value)))
