"""Softmax and related ops. Each makes three passes: the maximum, the sum of the exponentials, and the result."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, DType
from evenflow.core.meta import packed_meta
from evenflow.core.shapes import Shape, reduced_dims
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import BOTH, FUNCTIONAL, SPECIAL, op, require_dtype
from evenflow.engine.kernels import Map, Reduction
from evenflow.engine.normalizing import Normalization
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.elementary import exp, log
from evenflow.formula.expr import Expr, where


def higher(a: Expr, b: Expr) -> Expr:
    """The larger of two, in one instruction. It may drop a NaN, which still reaches the result through the sum."""
    return where(a > b, a, b)


_MAXIMUM = Reduction("softmax", lambda x: x, higher, [dtypes.lowest])
_TOTAL = Reduction(
    "softmax", lambda x, largest: exp(x - largest), operator.add, [0], lambda total, _: (1 / total, log(total))
)
_SUM = Reduction("softmax", lambda grad, result: grad, operator.add, [0])
DOT = Reduction("softmax", lambda grad, result: grad * result, operator.add, [0])


_probabilities = Normalization([_MAXIMUM, _TOTAL], lambda x, largest, reciprocal, _: exp(x - largest) * reciprocal)
_log_probabilities = Normalization([_MAXIMUM, _TOTAL], lambda x, largest, _, log_total: x - largest - log_total)
_softmax_backward = Normalization([DOT], lambda grad, result, dot: result * (grad - dot))
_log_softmax_backward = Normalization([_SUM], lambda grad, result, total: grad - exp(result) * total)
log_probability = Map(lambda x, largest, log_total: x - largest - log_total)


def normalisers(input: Tensor, dims: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The largest value along `dims`, and the reciprocal and logarithm of the sum of `exp(input - largest)`."""
    wide = dtypes.widened(input.dtype)
    (largest,) = _MAXIMUM.reduce(dims, input, keepdim=True, dtype=wide)
    reciprocal, log_total = _TOTAL.reduce(dims, input, largest, keepdim=True, dtype=wide)
    return largest, reciprocal, log_total


def _contiguous_like(input: Tensor) -> Tensor:
    return allocate(packed_meta(input.dtype, input._meta.shape, input.device))


def _along(kernel: Normalization, dims: Shape, *operands: Tensor) -> Tensor:
    kernel(dims, result := _contiguous_like(operands[0]), *operands)
    return result


def softmax_gradient(grad: Tensor, result: Tensor, dims: Shape) -> Tensor:
    if MODE.enabled:
        return result * (grad - (grad * result).sum(dims, keepdim=True))
    return _along(_softmax_backward, dims, grad, result)


@differentiable(input=softmax_gradient)
def _softmax(input: Tensor, dims: Shape) -> Tensor:
    return _along(_probabilities, dims, input)


def _log_softmax_gradient(grad: Tensor, result: Tensor, dims: Shape) -> Tensor:
    if MODE.enabled:
        return grad - result.exp() * grad.sum(dims, keepdim=True)
    return _along(_log_softmax_backward, dims, grad, result)


@differentiable(input=_log_softmax_gradient)
def _log_softmax(input: Tensor, dims: Shape) -> Tensor:
    return _along(_log_probabilities, dims, input)


def _applied(primitive: Callable[[Tensor, Shape], Tensor], input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    name = primitive.__name__.lstrip("_")
    dims = reduced_dims(name, operator.index(dim), input.ndim)
    input = input if dtype is None else input.to(dtype)
    if input.dtype not in FLOATS and not input._meta.numel:
        return _contiguous_like(input)
    require_dtype(name, input.dtype, FLOATS)
    return primitive(input, dims)


@op(BOTH | SPECIAL)
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The exponentials, scaled to add up to 1 along `dim`. The input is first cast to `dtype`."""
    return _applied(_softmax, input, dim, dtype)


@op(BOTH | SPECIAL)
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _applied(_log_softmax, input, dim, dtype)


def _dim_or_guess(name: str, input: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warnings.warn(f"{name}: leaving out `dim` is deprecated; pass dim={dim}", stacklevel=4)
    return dim


@op(FUNCTIONAL, name="softmax")
def functional_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The exponentials, scaled to add up to 1 along `dim`."""
    return softmax(input, _dim_or_guess("softmax", input, dim), dtype)


@op(FUNCTIONAL, name="log_softmax")
def functional_log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return log_softmax(input, _dim_or_guess("log_softmax", input, dim), dtype)


@op(FUNCTIONAL)
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """The `softmax` of the negated input."""
    return softmax(-input, _dim_or_guess("softmin", input, dim), dtype)


@op(FUNCTIONAL, accepts=FLOATS)
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A relaxed sample of the classes. With `hard` it is one-hot, and has the relaxed sample's gradient.

    `eps` has no effect, as in PyTorch.
    """
    relaxed = softmax((logits - _contiguous_like(logits).exponential_().log()) / tau, dim)
    if not hard:
        return relaxed
    one_hot = relaxed.new_zeros(relaxed.shape).scatter_(dim, relaxed.argmax(dim, keepdim=True), 1.0)
    return one_hot - relaxed.detach() + relaxed
