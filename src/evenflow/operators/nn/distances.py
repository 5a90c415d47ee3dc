"""`normalize`, `cosine_similarity` and `pairwise_distance`."""

from __future__ import annotations

from evenflow.core.dtypes import COMPLEX, FLOATS
from evenflow.core.promotion import promote_types
from evenflow.core.shapes import Dims, broadcast
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.pointwise.clamping import floored


@op(FUNCTIONAL, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def normalize(input: Tensor, p: float = 2.0, dim: Dims | None = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    return input / input.norm(p, dim, keepdim=True).clamp_min(eps)


@op(FUNCTION | FUNCTIONAL)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length below `eps` counts as `eps`."""
    dtype, shape = promote_types(x1.dtype, x2.dtype), broadcast("cosine_similarity", x1.shape, x2.shape)
    require_dtype("cosine_similarity", dtype, FLOATS, RuntimeError)
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: got eps={eps}; it must not be negative")
    a, b = (x / floored(x.norm(2, dim, True), eps) for x in (x1.to(dtype).expand(shape), x2.to(dtype).expand(shape)))
    return (a * b).sum(dim)


@op(FUNCTION | FUNCTIONAL)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)
