"""Norms of vectors and matrices."""

from __future__ import annotations

import math
import operator

from evenflow.core import dtypes
from evenflow.core.dtypes import COMPLEX, FLOATS, DType
from evenflow.core.promotion import promote_types
from evenflow.core.scalars import as_number
from evenflow.core.shapes import Dims, Shape, reduced_dims, wrap_dim, wrap_dims
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.publishing import published
from evenflow.engine.dispatch.registry import BOTH, IN_PLACE, LINALG, op
from evenflow.engine.kernels import Map, Reduction
from evenflow.engine.tensor import Tensor
from evenflow.formula.primitives import libm, maximum, minimum, sqrt
from evenflow.operators.reductions.sums import reduced_count, restored

Order = float | str | None

_REDUCTIONS = {
    0: Reduction("norm", lambda value: (value != 0).to(value.dtype), operator.add, [0]),
    1: Reduction("norm", abs, operator.add, [0]),
    2: Reduction("norm", lambda value: value * value, operator.add, [0], lambda total, count: sqrt(total)),
    math.inf: Reduction("norm", abs, maximum, [0]),
    -math.inf: Reduction("norm", abs, minimum, [math.inf]),
}
_SUM_OF_POWERS = Reduction("norm", lambda value, order: libm("pow", abs(value), order), operator.add, [0])
_root = Map(lambda total, order: libm("pow", total, 1 / order))


def _norm_gradient(grad: Tensor, input: Tensor, result: Tensor, order: float, dims: Shape) -> Tensor:
    grad, result = restored(grad, input.shape, dims), restored(result, input.shape, dims)
    if order == 0:
        return input.new_zeros(input.shape)
    if order == 1:
        return input.sign() * grad
    if math.isinf(order):
        ties = (input.abs() == result) | (input != input)
        return input.sign() * ties * (grad / ties.sum(dims, keepdim=True))
    # There is no derivative where the norm or an element is 0, so the gradient is 0 there.
    ratio = input / result.where(result != 0, math.inf)
    if order == 2:
        return ratio * grad
    return ratio.sign() * ratio.abs().where(ratio != 0, 1) ** (order - 1) * grad


@differentiable(input=_norm_gradient)
def _norm(input: Tensor, order: float, dims: Shape, keepdim: bool) -> Tensor:
    if order in _REDUCTIONS:
        return _REDUCTIONS[order].reduce(dims, input, keepdim=keepdim)[0]
    (total,) = _SUM_OF_POWERS.reduce(dims, input, order, keepdim=keepdim, dtype=dtypes.widened(input.dtype))
    return _root(total, order, dtype=input.dtype)


def _in_dtype(name: str, input: Tensor, dtype: DType | None) -> Tensor:
    if dtype is None:
        return input
    if promote_types(input.dtype, dtype) is not dtype or dtype.category is not input.dtype.category:
        raise RuntimeError(f"{name}: got {input.dtype.name} and `dtype` {dtype.name}; that may only add precision")
    return input.to(dtype)


@op(LINALG, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. Order 0 counts the elements that are not 0, and infinities take extremes."""
    order, dims = as_number(ord.item() if isinstance(ord, Tensor) else ord), reduced_dims("vector_norm", dim, x.ndim)
    if order is None:
        raise TypeError(f"vector_norm: `ord` must be a number, not {type(ord).__name__}")
    count = reduced_count(x._meta.shape, dims)
    if not count and (order < 0 or order == math.inf):
        raise RuntimeError(f"vector_norm: order {order} has no answer for the empty dimensions of {list(x.shape)}")
    x = _in_dtype("vector_norm", x, dtype)
    # The norm of one element is its magnitude, which cannot overflow.
    return _norm(
        x.abs() if x._meta.dtype.is_complex else x, 1.0 if count == 1 and order else float(order), dims, keepdim
    )


@op(LINALG, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def matrix_norm(
    input: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The Frobenius or nuclear norm, or the largest singular value (2), sum of a column (1) or sum of a row (inf).

    A negative order takes the smallest. The singular values are computed on the host.
    """
    if input.ndim < 2 or len(dims := wrap_dims("matrix_norm", dim, input.ndim)) != 2:
        raise RuntimeError(f"matrix_norm: got `dim` {dim} for shape {list(input.shape)}; it takes two dimensions")
    if ord == "fro":
        return vector_norm(input, 2, dims, keepdim, dtype=dtype)
    if ord in ("nuc", 2, -2):
        values: Tensor = published(LINALG, "svdvals")(_in_dtype("matrix_norm", input, dtype).movedim(dims, (-2, -1)))
        result = values.amin(-1) if ord == -2 else values.amax(-1) if ord == 2 and values.shape[-1] else values.sum(-1)
        return result.unsqueeze(min(dims)).unsqueeze(max(dims)) if keepdim else result
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"matrix_norm: got order {ord!r}; it takes 'fro', 'nuc', ±1, ±2 or ±inf")
    summed, across = dims if abs(ord) == 1 else dims[::-1]
    sums = vector_norm(input, 1, summed, keepdim=True, dtype=dtype)
    if ord < 0:
        return sums.amin(dims, keepdim)
    return sums.amax(dims, keepdim) if input.shape[across] else sums.sum(dims, keepdim)


@op(LINALG, accepts=FLOATS + COMPLEX, refusal=RuntimeError, name="norm")
def linalg_norm(
    input: Tensor, ord: Order = None, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`vector_norm` over one dimension, and `matrix_norm` over two. By default, the 2-norm of all elements."""
    count = input.ndim if dim is None else len(wrap_dims("norm", dim, input.ndim))
    if count not in (1, 2) and (ord is not None or dim is not None):
        raise RuntimeError(f"norm: got {count} dimensions to reduce; it takes 1 or 2, and vector_norm any number")
    if ord is not None and (isinstance(ord, str) or count == 2):
        return matrix_norm(input, ord, (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@op(BOTH, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def norm(
    input: Tensor, p: Order = "fro", dim: Dims | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """The `p`-norm over some dimensions, or over all, taken as one vector."""
    if not isinstance(p, str):
        return vector_norm(input, 2 if p is None else p, dim, keepdim, dtype=dtype)
    if p == "fro" and (dim is None or len(wrap_dims("norm", dim, input.ndim)) <= 2):
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    return matrix_norm(input, p, tuple(range(input.ndim)) if dim is None else dim, keepdim, dtype=dtype)


@op(BOTH)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return vector_norm(input - other, p)


@op(BOTH | IN_PLACE, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose `p`-norm exceeds `maxnorm`."""
    if p <= 0 or maxnorm < 0 or input.ndim < 2:
        raise RuntimeError(
            f"renorm: got p={p}, maxnorm={maxnorm} and {input.ndim} dimensions; it takes > 0, >= 0 and >= 2"
        )
    others = [other for other in range(input.ndim) if other != wrap_dim("renorm", dim, input.ndim)]
    norms = vector_norm(input, p, others, keepdim=True, dtype=dtypes.widened(input.dtype))
    scales = (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)
    return (input * scales).to(input.dtype).contiguous()
