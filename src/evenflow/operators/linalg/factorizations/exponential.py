"""The matrix exponential, by a Padé approximant with scaling and squaring (Higham, 2005)."""

from __future__ import annotations

import itertools
import math

import numpy as np

from evenflow.core.dtypes import HALVES
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH, LINALG, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.factorizations.matrices import (
    LAPACK_DTYPES,
    batch_meta,
    compute,
    require_square,
    where_finite,
)
from evenflow.operators.shape.joining import cat
from evenflow.runtime.interface import Array

_DEGREE = 9
_REACH = 2.0  # up to this 1-norm, the approximant of that degree is exact in double precision
_COEFFICIENTS = [math.comb(_DEGREE, n) / math.perm(2 * _DEGREE, n) for n in range(_DEGREE + 1)]


def _exponential(a: Array) -> list[Array]:
    size = a.shape[-1]
    # Each entry is divided first, so that the norm cannot overflow.
    mean_norm = (abs(a / (2 * max(size, 1)))).sum(-2).max(-1, initial=0)
    halvings = np.ceil(np.log2(mean_norm) + math.log2(2 * max(size, 1) / _REACH)).clip(0)
    a *= (0.5**halvings)[..., None, None]
    even_powers = [np.eye(size), *itertools.accumulate([a @ a] * (_DEGREE // 2), np.matmul)]
    even, odd = (sum(map(np.multiply, _COEFFICIENTS[first::2], even_powers)) for first in (0, 1))
    odd = a @ odd
    result = np.linalg.solve(even - odd, even + odd)
    for done in range(int(halvings.max(initial=0))):
        unfinished = result[halvings > done]
        result[halvings > done] = unfinished @ unfinished
    return [result]


def _exponential_gradient(grad: Tensor, A: Tensor) -> Tensor:
    # The exponential of [[X, E], [0, X]] holds, in place of E, the derivative at X in the direction E.
    size = A.shape[-1]
    blocks = cat([cat([A.mH, grad], -1), cat([A.new_zeros(A.shape), A.mH], -1)], -2)
    return _linalg_matrix_exp(blocks)[..., :size, size:]


@differentiable(A=_exponential_gradient)
def _linalg_matrix_exp(A: Tensor) -> Tensor:
    return compute("matrix_exp", lambda a: where_finite(_exponential, a), [A], batch_meta(A, *A.shape[-2:]))[0]


@op(BOTH | LINALG, accepts=(*HALVES, *LAPACK_DTYPES), on_host=True)
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix: the sum of its powers over their factorials."""
    require_square("matrix_exp", input)
    return _linalg_matrix_exp(input)
