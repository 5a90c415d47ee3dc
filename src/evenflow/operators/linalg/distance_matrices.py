"""`cdist` and `pdist`: the distances between all pairs of rows."""

from __future__ import annotations

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.shapes import broadcast
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.norms import vector_norm
from evenflow.operators.shape.diagonals import triu_indices

# For each mode, the number of rows above which Euclidean distances come from a matrix product.
_MATMUL_ABOVE_ROWS = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": float("inf"),
}


def _lengths(name: str, differences: Tensor, p: float) -> Tensor:
    if not p >= 0:
        raise RuntimeError(f"{name}: got p={p}; it must not be negative")
    require_dtype(name, differences.dtype, (dtypes.float32, dtypes.float64))
    return vector_norm(differences, p if differences.shape[-1] else 1, -1)


def _euclidean(x1: Tensor, x2: Tensor) -> Tensor:
    """Euclidean distances from a matrix product. It is fast, but inaccurate for rows much nearer each other than 0."""
    squares = (x1 * x1).sum(-1).unsqueeze(-1) + (x2 * x2).sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
    # The square root has no derivative at 0, so those entries are masked.
    coincide = squares <= 0
    return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0)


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
    return _lengths("cdist", x1.unsqueeze(-2) - x2.unsqueeze(-3), p)


@op(FUNCTION | FUNCTIONAL, accepts=FLOATS, refusal=RuntimeError)
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The upper triangle of `cdist(input, input)`, without the diagonal, as a vector."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist: got {input.ndim} dimensions; it takes a matrix")
    first, second = triu_indices(len(input), len(input), 1, device=input.device)
    return _lengths("pdist", input[first] - input[second], p)
