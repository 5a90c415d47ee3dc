"""`hash_tensor`."""

from __future__ import annotations

import operator

from evenflow.core import dtypes
from evenflow.core.shapes import Dims, reduced_dims
from evenflow.engine.dispatch.registry import BOTH, op
from evenflow.engine.kernels import Reduction
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr
from evenflow.operators.reductions.sums import reduced_count


def _bits(value: Expr) -> Expr:
    return value.to(dtypes.float64).bitcast(dtypes.int64) if value.dtype.is_floating_point else value.to(dtypes.int64)


_XOR = Reduction("hash_tensor", _bits, operator.xor, [0])


@op(BOTH, accepts=dtypes.STANDARD)
def hash_tensor(input: Tensor, dim: Dims = (), *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or of the elements' bits, as uint64. Each element is first widened to int64 or float64."""
    if mode != 0:
        raise RuntimeError(f"hash_tensor: got mode {mode}; the only one is 0")
    dims = reduced_dims("hash_tensor", dim, input.ndim)
    if not reduced_count(input._meta.shape, dims):
        error = RuntimeError if dim in ((), []) else IndexError
        raise error(f"hash_tensor: the dimensions {list(dims)} of shape {list(input.shape)} hold nothing to hash")
    return _XOR.reduce(dims, input, keepdim=keepdim)[0].view(dtypes.uint64)
