"""Transforms of whole vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow import _functions as ops, linalg
from evenflow.core.dtypes import finfo
from evenflow.core.shapes import Size
from evenflow.distributions import constraints
from evenflow.distributions._transform import Transform
from evenflow.distributions.utils import tril_matrix_to_vec, vec_to_tril_matrix
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F


class ReshapeTransform(Transform):
    """Gives events of `in_shape` the shape `out_shape`."""

    bijective = True

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"ReshapeTransform: {list(in_shape)} and {list(out_shape)} differ in size")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain, self.codomain = (constraints.independent(constraints.real, len(s)) for s in (in_shape, out_shape))

    def _batch_of(self, shape: Sequence[int], event: Size) -> Sequence[int]:
        self._require_dims(shape, len(event))
        if tuple(shape[len(shape) - len(event) :]) != event:
            raise ValueError(f"ReshapeTransform: got shape {list(shape)}; it must end in {list(event)}")
        return shape[: len(shape) - len(event)]

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*self._batch_of(shape, self.in_shape), *self.out_shape))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*self._batch_of(shape, self.out_shape), *self.in_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._batch_of(x.shape, self.in_shape))


class SoftmaxTransform(Transform):
    """`y = softmax(x)`. It is not one-to-one, so it suits optimizing but gives no density."""

    domain, codomain, _compared = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        self._require_dims(shape, 1)
        return shape

    inverse_shape = forward_shape


def _sums_before(terms: Tensor) -> Tensor:
    """For each place of the last dimension, and for one more, the sum of the terms before it."""
    return F.pad(terms.cumsum(-1), (1, 0))


def _sums_after(terms: Tensor) -> Tensor:
    """For each place of the last dimension, the sum of the terms after it."""
    return _sums_before(terms.flip(-1))[..., :-1].flip(-1)


class StickBreakingTransform(Transform):
    """A bijection onto the simplex of one more element. Each input is the log-odds of a share of what is left."""

    domain, codomain, _compared = constraints.real_vector, constraints.simplex, ()
    bijective = True

    @staticmethod
    def _centre(x: Tensor) -> Tensor:
        """The offsets that send zeros to equal shares."""
        return ops.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        odds = x - self._centre(x)
        return (F.pad(F.logsigmoid(odds), (0, 1)) + _sums_before(F.logsigmoid(-odds))).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        odds = (y.log() - _sums_after(y).clamp(min=finfo(y.dtype).tiny).log())[..., :-1]
        return odds + self._centre(odds)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        # The Jacobian is triangular, and its diagonal multiplies up to the product of all the shares.
        odds = x - self._centre(x)
        return (F.logsigmoid(odds) + F.logsigmoid(-odds).cumsum(-1)).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        self._require_dims(shape, 1)
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        self._require_dims(shape, 1)
        return Size((*shape[:-1], shape[-1] - 1))


def _log_sech(x: Tensor) -> Tensor:
    return math.log(2) - x.logaddexp(-x)


class CorrCholeskyTransform(Transform):
    """A bijection from vectors onto the Cholesky factors of correlation matrices.

    The inputs fill the triangle below the diagonal. Along each row, an element is `tanh(input)` of the length left.
    """

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        triangle = vec_to_tril_matrix(x, -1)
        lengths_left = _sums_before(_log_sech(triangle).tril(-1))[..., :-1].exp()
        return (triangle.tanh() + x.new_ones(triangle.shape[-1]).diag()) * lengths_left

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / tril_matrix_to_vec(_sums_after(y.square()), -1).sqrt()).asinh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor, intermediates: object = None) -> Tensor:
        shrinking = _log_sech(vec_to_tril_matrix(x, -1))
        return (2 * shrinking + _sums_before(shrinking)[..., :-1]).tril(-1).sum((-2, -1))

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        self._require_dims(shape, 1)
        size = math.isqrt(2 * shape[-1]) + 1
        if math.comb(size, 2) != shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: {shape[-1]} elements fill no triangle")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        self._require_dims(shape, 2)
        if shape[-2] != shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: got shape {list(shape)}; the matrices must be square")
        return Size((*shape[:-2], math.comb(shape[-1], 2)))


class LowerCholeskyTransform(Transform):
    """The lower triangle of each matrix, with the exponential of its diagonal."""

    domain, codomain, _compared = constraints.independent(constraints.real, 2), constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    domain, codomain, _compared = constraints.independent(constraints.real, 2), constraints.positive_definite, ()

    def _call(self, x: Tensor) -> Tensor:
        root = LowerCholeskyTransform()(x)
        return root @ root.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(linalg.cholesky(y))
