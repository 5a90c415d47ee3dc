"""The von Mises distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops, special
from evenflow.distributions import constraints
from evenflow.distributions.distribution import Distribution
from evenflow.engine.tensor import Tensor


class VonMises(Distribution):
    """Angles with a density in proportion to `exp(concentration * cos(x - loc))`. Its moments are the circular ones."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self._init_scalar(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    def log_prob(self, value: Tensor) -> Tensor:
        drop = 2 * self.concentration * ((self._checked(value) - self.loc) / 2).sin().square()
        return -drop - (math.tau * special.i0e(self.concentration)).log()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Angles in [-pi, pi), by rejection from a wrapped Cauchy distribution (Best and Fisher, 1979)."""
        kappa = self.concentration.detach().double()
        pole = (1 + (1 + 4 * kappa.square()).sqrt()) / (2 * kappa)  # the paper's `r`, in a form that does not cancel
        angles = self._unfilled(kappa, sample_shape).fill_(math.nan)
        waiting = pole.isfinite().expand(angles.shape)
        while waiting.any():
            turn, level, side = self._unfilled(kappa, (3, *sample_shape)).uniform_()
            z = (math.pi * turn).cos()
            cosine = (1 + pole * z) / (pole + z)
            gap = kappa * (pole - cosine)
            accepted = (level <= gap * (1 - gap).exp()) | (gap == 0)  # 0 only if the peak is narrower than rounding
            angles = ops.where(accepted, cosine.acos().copysign(side - 0.5), angles)
            waiting = waiting & ~accepted
        return ((angles + self.loc.detach() + math.pi) % math.tau - math.pi).to(self.loc.dtype)
