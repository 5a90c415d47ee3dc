"""Vandermonde matrices."""

from __future__ import annotations

from evenflow.core import dtypes
from evenflow.engine.dispatch.registry import FUNCTION, LINALG, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.shape.joining import cat


def _powers(x: Tensor, count: int) -> Tensor:
    """The powers 0 to `count - 1`, along a new last dimension. Integers become int64."""
    higher = x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0)).cumprod(-1)
    return cat([higher.new_ones(*x.shape, min(count, 1)), higher], -1)


@op(
    LINALG,
    accepts=(*dtypes.INTEGERS, dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128),
    name="vander",
)
def linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """For each vector, the matrix whose `N` columns are its powers from 0 up. By default it is square."""
    x = x if x.ndim else x.unsqueeze(0)
    N = x.shape[-1] if N is None else N
    if N < 2:
        raise RuntimeError(f"vander: got N={N}; it takes at least 2 columns")
    return _powers(x, N)


@op(FUNCTION)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose `N` columns are the powers of a vector, down to 0 unless `increasing`."""
    if x.ndim != 1 or (N is not None and N < 0):
        raise RuntimeError(f"vander: got shape {list(x.shape)} and N={N}; it takes a vector and N >= 0")
    powers = _powers(x, len(x) if N is None else N)
    return powers if increasing else powers.flip(-1)
