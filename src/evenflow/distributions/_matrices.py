"""Distributions of covariance and correlation matrices."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

from evenflow import _functions as ops, linalg
from evenflow.core.dtypes import finfo
from evenflow.distributions import constraints
from evenflow.distributions._covariance import Covariance, log_det_of_root
from evenflow.distributions.dirichlet import Beta
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.exp_family import ExponentialFamily
from evenflow.distributions.gamma import Chi2
from evenflow.distributions.utils import broadcast_all, vec_to_tril_matrix
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


def _steps(count: int, like: Tensor) -> Tensor:
    return ops.arange(count, dtype=like.dtype, device=like.device)


class Wishart(Covariance, ExponentialFamily):
    """The sum of the outer products of `df` normal vectors with mean 0 and the given covariance."""

    arg_constraints = {**Covariance.arg_constraints, "df": constraints.positive}
    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        df, self._size = df if isinstance(df, Tensor) else matrix.new_tensor(df), matrix.shape[-1]
        self.df = df.expand(ops.broadcast_shapes(df.shape, matrix.shape[:-2]))
        self._require("`df`", df, constraints.greater_than(self._size - 1))
        self._init_covariance(name, matrix, self.df.shape, matrix.shape[-2:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        spare = self.df - self._size - 1
        return spare.masked_fill(spare <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        products = diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def _row_dfs(self) -> Tensor:
        """The degrees of freedom of the diagonal of a sample's Cholesky factor, by Bartlett's decomposition."""
        return self.df.unsqueeze(-1) - _steps(self._size, self.df)

    def _draw(self, sample_shape: Sequence[int]) -> Tensor:
        diagonal = Chi2(self._row_dfs(), validate_args=False).rsample(sample_shape).sqrt()
        below = diagonal.new_empty((*diagonal.shape[:-1], math.comb(self._size, 2))).normal_()
        root = self._unbroadcasted_scale_tril @ (diagonal.diag_embed() + vec_to_tril_matrix(below, -1))
        return root @ root.mT

    def rsample(self, sample_shape: Sequence[int] = (), max_try_correction: int | None = None) -> Tensor:
        """Samples. One that rounding has made singular is drawn again, up to `max_try_correction` (10) times."""
        samples = self._draw(sample_shape)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            if (is_regular := self.support.check(samples.detach())).all():
                return samples
            samples = ops.where(is_regular[..., None, None], samples, self._draw(sample_shape))
        if not self.support.check(samples.detach()).all():
            warnings.warn("Wishart: a sample is singular; use a larger `df`, or float64", stacklevel=2)
        return samples

    def _log_det_of_doubled_scale(self) -> Tensor:
        return self._size * math.log(2) + 2 * log_det_of_root(self._unbroadcasted_scale_tril)

    def _mean_log_det(self) -> Tensor:
        return (self._row_dfs() / 2).digamma().sum(-1) + self._log_det_of_doubled_scale()

    def _log_density(self, matrix: Tensor, log_det: Tensor) -> Tensor:
        """It is linear in both arguments, so their means give its mean."""
        log_area = self.df / 2 * self._log_det_of_doubled_scale() + (self.df / 2).mvlgamma(self._size)
        return ((self.df - self._size - 1) * log_det - (self.precision_matrix * matrix).sum((-2, -1))) / 2 - log_area

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(self._checked(value), linalg.slogdet(value)[1])

    def entropy(self) -> Tensor:
        return -self._log_density(self.mean, self._mean_log_det())


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix whose density is in proportion to `det ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: got dim {dim}; it must be at least 2")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _rows(self) -> Beta:
        """The squared length of the part left of the diagonal, for each row after the first."""
        row = _steps(self.dim, self.concentration)[1:]
        return Beta(row / 2, self.concentration.unsqueeze(-1) + (self.dim - 1 - row) / 2, validate_args=False)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = F.pad(self._rows().sample(sample_shape), (1, 0))
        directions = F.normalize(self._unfilled(shares, sample_shape).normal_().tril(-1), dim=-1)
        diagonal = (1 - shares).clamp(min=finfo(shares.dtype).tiny).sqrt()
        return shares.sqrt().unsqueeze(-1) * directions + diagonal.diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        rows = self._rows()
        a, b = rows.concentration1, rows.concentration0
        log_areas = a * math.log(math.pi) + b.lgamma() - (a + b).lgamma()
        return (2 * (b - 1) * self._checked(value).diagonal(0, -2, -1)[..., 1:].log() - log_areas).sum(-1)
