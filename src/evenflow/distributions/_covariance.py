"""The base of the distributions that take a covariance in any of three forms, and derive the others on first use."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow import linalg
from evenflow.distributions import constraints
from evenflow.distributions.distribution import Distribution
from evenflow.distributions.utils import lazy_property
from evenflow.engine.tensor import Tensor


def log_det_of_root(root: Tensor) -> Tensor:
    return root.diagonal(0, -2, -1).log().sum(-1)


class Covariance(Distribution):
    arg_constraints = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _unbatched = ("_unbroadcasted_scale_tril",)

    def _given(self, *forms: Tensor | None) -> tuple[str, Tensor]:
        """The name and the value of the one form that is not None."""
        given = [(name, form) for name, form in zip(Covariance.arg_constraints, forms, strict=True) if form is not None]
        if len(given) != 1 or given[0][1].ndim < 2:
            names = ", ".join(Covariance.arg_constraints)
            raise ValueError(f"{type(self).__name__}: give exactly one of {names}, with at least two dimensions")
        return given[0]

    def _init_covariance(
        self, name: str, matrix: Tensor, batch_shape: Sequence[int], event_shape: Sequence[int], validate: bool | None
    ) -> None:
        vars(self)[name] = matrix  # a matrix that the whole batch shares is validated once
        Distribution.__init__(self, batch_shape, event_shape, validate)
        vars(self)[name] = self._batched(matrix)
        if name == "precision_matrix":
            # The Cholesky factor of the reversed precision, reversed and transposed, is the inverse of ours.
            inverse = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            matrix = linalg.solve_triangular(inverse, matrix.new_ones(matrix.shape[-1]).diag(), upper=False)
        self._unbroadcasted_scale_tril = linalg.cholesky(matrix) if name == "covariance_matrix" else matrix

    def _batched(self, matrices: Tensor) -> Tensor:
        return matrices.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._batched(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._batched(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return self._batched(self._unbroadcasted_scale_tril.cholesky_inverse())
