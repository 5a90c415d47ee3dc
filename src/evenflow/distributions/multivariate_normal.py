"""Normal distributions of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops, linalg
from evenflow.distributions import constraints
from evenflow.distributions._covariance import Covariance, log_det_of_root
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.utils import lazy_property
from evenflow.engine.tensor import Tensor


def _batch_mv(matrices: Tensor, vectors: Tensor) -> Tensor:
    return ops.einsum("...ij,...j->...i", matrices, vectors)


def _batch_mahalanobis(root: Tensor, vectors: Tensor) -> Tensor:
    """The squared length of each `root^-1 @ vector`, for lower triangular roots."""
    # Samples become the columns of one right-hand side, so that the root is not repeated for each.
    samples = vectors.shape[: max(vectors.ndim - root.ndim + 1, 0)]
    columns = vectors.reshape(math.prod(samples), *vectors.shape[len(samples) :]).movedim(0, -1)
    lengths = linalg.solve_triangular(root, columns, upper=False).square().sum(-2)
    return lengths.movedim(-1, 0).reshape((*samples, *lengths.shape[:-1]))


class _Gaussian(Distribution):
    """What follows from the covariance's determinant and quadratic form, however the covariance is stored."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor

    def _half_log_det(self) -> Tensor:
        raise NotImplementedError

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        """The squared length of each offset, measured by the inverse of the covariance."""
        raise NotImplementedError

    def _precision_diagonal(self) -> Tensor:
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._mahalanobis(self._checked(value) - self.loc)
        return -(distance + self.event_shape[0] * math.log(math.tau)) / 2 - self._half_log_det()

    def entropy(self) -> Tensor:
        return (self.event_shape[0] * (1 + math.log(math.tau)) / 2 + self._half_log_det()).expand(self.batch_shape)


class MultivariateNormal(Covariance, _Gaussian):
    """Normal vectors with mean `loc`. Give the covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, **Covariance.arg_constraints}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not loc.ndim:
            raise ValueError("MultivariateNormal: `loc` must have at least one dimension")
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        batch_shape = ops.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        self._init_covariance(name, matrix, batch_shape, loc.shape[-1:], validate_args)

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + _batch_mv(self._unbroadcasted_scale_tril, self._unfilled(self.loc, sample_shape).normal_())

    def _half_log_det(self) -> Tensor:
        return log_det_of_root(self._unbroadcasted_scale_tril)

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        return _batch_mahalanobis(self._unbroadcasted_scale_tril, offsets)

    def _precision_diagonal(self) -> Tensor:
        return self.precision_matrix.diagonal(0, -2, -1)


class LowRankMultivariateNormal(_Gaussian):
    """Normal vectors whose covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Only the three matrix properties build a full matrix. The rest is linear in the size, by Woodbury's identity.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _unbatched = ("_factor", "_diagonal", "_correction", "_capacitance_root")

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        event_shape = loc.shape[-1:]
        shapes = f"{list(loc.shape)}, {list(cov_factor.shape)} and {list(cov_diag.shape)}"
        if not loc.ndim or not event_shape == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError(f"LowRankMultivariateNormal: got {shapes}; they must end in [n], [n, rank] and [n]")
        try:
            shape = ops.broadcast_shapes(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        except RuntimeError:
            raise ValueError(f"LowRankMultivariateNormal: the batches of {shapes} do not broadcast") from None
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand(*shape, -1)
        super().__init__(shape[:-1], event_shape, validate_args)
        self._factor, self._diagonal = cov_factor, cov_diag
        scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        self._capacitance_root = linalg.cholesky(scaled @ cov_factor + loc.new_ones(cov_factor.shape[-1]).diag())
        # The precision is diag(1 / cov_diag) - correction.mT @ correction.
        self._correction = linalg.solve_triangular(self._capacitance_root, scaled, upper=False)

    @property
    def variance(self) -> Tensor:
        return (self._factor.square().sum(-1) + self._diagonal).expand(self._extended_shape())

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return (self._factor @ self._factor.mT + self._diagonal.diag_embed()).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        precision = self._diagonal.reciprocal().diag_embed() - self._correction.mT @ self._correction
        return precision.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return linalg.cholesky(self.covariance_matrix)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shared = self.loc.new_empty((*sample_shape, *self.batch_shape, self._factor.shape[-1])).normal_()
        own = self._unfilled(self.loc, sample_shape).normal_()
        return self.loc + _batch_mv(self._factor, shared) + self._diagonal.sqrt() * own

    def _half_log_det(self) -> Tensor:
        return log_det_of_root(self._capacitance_root) + self._diagonal.log().sum(-1) / 2

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        return (offsets.square() / self._diagonal).sum(-1) - _batch_mv(self._correction, offsets).square().sum(-1)

    def _precision_diagonal(self) -> Tensor:
        return self._diagonal.reciprocal() - self._correction.square().sum(-2)
