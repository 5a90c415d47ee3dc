"""`cdist` and `pdist`: the distances between all pairs of rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.shapes import broadcast
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.fused_rules import Fused
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.kernels import Map, Reduction
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import libm, maximum, sqrt
from evenflow.operators.creation.ranges import arange
from evenflow.operators.pointwise.masking import blend
from evenflow.operators.shape.joining import cat

# For each mode, the number of rows above which Euclidean distances come from a matrix product.
_MATMUL_ABOVE_ROWS = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": float("inf"),
}
_BLOCKS, _SMALLEST_BLOCK = 32, 1 << 16  # `pdist` cuts its square of pairs into blocks of rows, of no fewer pairs


def _kind(p: float) -> float | None:
    """The order if it has a formula of its own, and None for the others, which share one kernel."""
    return p if p in (0, 1, 2, math.inf) else None


def _term(a: Expr, b: Expr, p: Expr, *, kind: float | None) -> Expr:
    gap = abs(a - b)
    if kind is None:
        return libm("pow", gap, p)
    return where(gap > 0, 1, gap) if kind == 0 else gap * gap if kind == 2 else gap


def _pull(grad: Expr, distance: Expr, a: Expr, b: Expr, p: Expr, *, kind: float | None) -> Expr:
    """One pair's share of the gradient of `a`. It is 0 where the distance has no derivative."""
    gap = a - b
    if kind == 2:
        return gap * where(distance == 0, 0, grad / distance)
    signed = grad * ((gap > 0).to(gap.dtype) - (gap < 0).to(gap.dtype))
    if kind is None:
        return where((gap == 0) | (distance == 0), 0, signed * libm("pow", abs(gap) / distance, p - 1))
    return signed if kind == 1 else where(abs(gap) == distance, signed, 0)


_TOTAL = Reduction("cdist", _term, operator.add, [0])
_LARGEST = Reduction("cdist", _term, maximum, [0])
_PULLS = Reduction("cdist", _pull, operator.add, [0])


def _gradient(grad: Tensor, distances: Tensor, x1: Tensor, x2: Tensor, p: float) -> Tensor:
    """The gradient of `x1`."""
    if p == 0:
        return x1.new_zeros(x1.shape)
    grad, distances, a, b = grad.unsqueeze(-1), distances.unsqueeze(-1), x1.unsqueeze(-2), x2.unsqueeze(-3)
    if not MODE.enabled:
        return _PULLS.reduce((grad.ndim - 2,), grad, distances, a, b, p, kind=_kind(p))[0]
    # `_pull` again, in ops that autograd records. Only this holds all the differences at once.
    gap = a - b
    ratio = gap / distances.where(distances != 0, math.inf)
    if p == math.inf:
        return (grad * gap.sign() * (gap.abs() == distances)).sum(-2)
    return (grad * (ratio if p == 2 else gap.sign() * ratio.abs().where(ratio != 0, 1) ** (p - 1))).sum(-2)


@differentiable(
    x1=lambda grad, result, x1, x2, p: _gradient(grad, result, x1, x2, p),
    x2=lambda grad, result, x1, x2, p: _gradient(grad.mT, result.mT, x2, x1, p),
)
def _distances(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    last, reduction = (max(x1.ndim, x2.ndim),), _LARGEST if p == math.inf else _TOTAL
    (total,) = reduction.reduce(last, x1.unsqueeze(-2), x2.unsqueeze(-3), p, kind=_kind(p))
    return total if p in (0, 1, math.inf) else total.pow_(1 / p)


def _require_order(name: str, input: Tensor, p: float) -> None:
    if not p >= 0:
        raise RuntimeError(f"{name}: got p={p}; it must not be negative")
    require_dtype(name, input.dtype, (dtypes.float32, dtypes.float64))


_from_products = Map(lambda product, a_squared, b_squared: sqrt(maximum(a_squared + b_squared - 2 * product, 0)))
_per_distance = Fused(lambda grad, distance: blend(distance == 0, 0, grad / blend(distance == 0, 1, distance)))


def _euclidean_gradients(grad: Tensor, result: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    shares = _per_distance(grad, result)
    return x1 * shares.sum(-1, keepdim=True) - shares @ x2, x2 * shares.mT.sum(-1, keepdim=True) - shares.mT @ x1


@differentiable({("x1", "x2"): _euclidean_gradients})
def _euclidean(x1: Tensor, x2: Tensor) -> Tensor:
    """Euclidean distances from a matrix product. It is fast, but inaccurate for rows much nearer each other than 0."""
    products = x1 @ x2.mT
    return _from_products(products, (x1 * x1).sum(-1).unsqueeze(-1), (x2 * x2).sum(-1).unsqueeze(-2), out=products)


def _row_blocks(input: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each block's rows, a column of their indices, and the indices of all rows."""
    count, indices = len(input), arange(len(input), device=input.device)
    step = max(count // _BLOCKS, _SMALLEST_BLOCK // count, 1)
    for start in range(0, count, step):
        yield slice(start, start + step), indices[start : start + step, None], indices


@Map
def _pair_index(row: Expr, column: Expr, count: Expr) -> Expr:
    """Where `pdist` puts the distance of two rows. A row and itself get 0."""
    low, high = where(row < column, row, column), maximum(row, column)
    return where(row == column, 0, ((low * (2 * count - low - 1)) >> 1) + high - low - 1)


def _condensed_gradient(grad: Tensor, result: Tensor, input: Tensor, p: float) -> Tensor:
    if not len(result):
        return input.new_zeros(input.shape)
    parts = []
    for block, rows, columns in _row_blocks(input):
        pairs = _pair_index(rows, columns, len(input))
        shares, distances = (each[pairs].where(rows != columns, 0) for each in (grad, result))
        parts.append(_gradient(shares, distances, input[block], input, p))
    return cat(parts)


@differentiable(input=_condensed_gradient)
def _condensed(input: Tensor, p: float) -> Tensor:
    result, filled = input.new_empty(math.comb(len(input), 2)), 0
    for block, rows, columns in _row_blocks(input) if len(result) and not input.is_meta else ():
        later = slice(block.start, None)
        part = _distances(input[block], input[later], p).masked_select(rows < columns[later])
        result[filled : filled + len(part)] = part
        filled += len(part)
    return result


@op(FUNCTION, accepts=FLOATS, refusal=RuntimeError)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance between each row of `x1` and each row of `x2`. Leading dimensions broadcast."""
    if compute_mode not in _MATMUL_ABOVE_ROWS:
        raise ValueError(f"cdist: got compute_mode {compute_mode!r}; it takes {', '.join(_MATMUL_ABOVE_ROWS)}")
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or x1.dtype is not x2.dtype:
        raise RuntimeError(f"cdist: got {x1._meta} and {x2._meta}; it takes matrices of one dtype and one width")
    broadcast("cdist", x1.shape[:-2], x2.shape[:-2])
    if p == 2 and max(x1.shape[-2], x2.shape[-2]) > _MATMUL_ABOVE_ROWS[compute_mode]:
        return _euclidean(x1, x2)
    _require_order("cdist", x1, p)
    return _distances(x1, x2, float(p))


@op(FUNCTION | FUNCTIONAL, accepts=FLOATS, refusal=RuntimeError)
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The upper triangle of `cdist(input, input)`, without the diagonal, as a vector."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist: got {input.ndim} dimensions; it takes a matrix")
    _require_order("pdist", input, p)
    return _condensed(input, float(p))
