"""Invertible functions that turn one distribution into another. Those of single numbers are defined here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflow import _functions as ops
from evenflow.core.dtypes import finfo
from evenflow.core.namespaces import adopt_exports as _adopt_exports
from evenflow.distributions import constraints
from evenflow.distributions._event_transforms import (
    CorrCholeskyTransform as CorrCholeskyTransform,
    LowerCholeskyTransform as LowerCholeskyTransform,
    PositiveDefiniteTransform as PositiveDefiniteTransform,
    ReshapeTransform as ReshapeTransform,
    SoftmaxTransform as SoftmaxTransform,
    StickBreakingTransform as StickBreakingTransform,
)
from evenflow.distributions._transform import (
    CatTransform as CatTransform,
    ComposeTransform as ComposeTransform,
    IndependentTransform as IndependentTransform,
    StackTransform as StackTransform,
    Transform as Transform,
    _InverseTransform as _InverseTransform,
    widened as _widened,
)
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.utils import _sum_rightmost, broadcast_all
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F

identity_transform = ComposeTransform([])


class _Rising(Transform):
    """An increasing function of the real numbers, without parameters."""

    domain = constraints.real
    bijective, sign, _compared = True, 1, ()


class ExpTransform(_Rising):
    """`y = exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit_interval(y: Tensor) -> Tensor:
    return y.clamp(finfo(y.dtype).tiny, 1 - finfo(y.dtype).eps)


class SigmoidTransform(_Rising):
    """`y = sigmoid(x)`, kept from rounding to 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class SoftplusTransform(_Rising):
    """`y = log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Rising):
    """`y = tanh(x)`. Use `cache_size=1`, since an output that rounds to 1 has no finite inverse."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x.logaddexp(-x))  # the slope is 1 / cosh(x) ** 2


class AbsTransform(Transform):
    """`y = abs(x)`. Its inverse gives the positive solution."""

    domain, codomain, _compared = constraints.real, constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(Transform):
    """A bijection whose parameters broadcast with its input."""

    bijective = True

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ops.broadcast_shapes(
            shape, *(getattr(getattr(self, name), "shape", ()) for name in self._compared or ())
        )

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    """`y = x ** exponent`."""

    domain, codomain, _compared = constraints.positive, constraints.positive, ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x * self.exponent).abs().log()


class AffineTransform(_Broadcasting):
    """`y = loc + scale * x`, on events of `event_dim` dimensions."""

    _compared = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        stretch = self.scale.abs().log() if isinstance(self.scale, Tensor) else x.new_tensor(math.log(abs(self.scale)))
        return _sum_rightmost(stretch.expand(ops.broadcast_shapes(x.shape, stretch.shape)), self.event_dim)


class CumulativeDistributionTransform(Transform):
    """`y = distribution.cdf(x)`, which makes that distribution's samples uniform."""

    bijective, sign, codomain = True, 1, constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


_adopt_exports(__name__)
