"""Matrix products in groups of uneven size, as mixtures of experts use them."""

from __future__ import annotations

import itertools

from evenflow.core import dtypes
from evenflow.core.dtypes import HALVES, DType
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.matmul import product, require_one_dtype
from evenflow.operators.shape.joining import cat, stack

_DTYPES = (*HALVES, dtypes.float32)


def _times(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for matrices or batches of them, which autocast leaves alone."""
    batch = "b" * (left.ndim - 2)
    return product(left, f"{batch}mk", right, f"{batch}kn", (*left.shape[:-1], right.shape[-1]), f"{batch}mn")


def _group_sizes(offs: Tensor, length: int) -> list[int]:
    """The size of each group, and last the size of what lies past them all."""
    if offs.dtype is not dtypes.int32 or offs.ndim != 1:
        raise RuntimeError(f"grouped_mm: got `offs` of {offs._meta}; it takes an int32 vector")
    ends = [length] * len(offs) if offs.is_meta else [min(end, length) for end in offs.tolist()]
    sizes = [end - start for start, end in itertools.pairwise([0, *ends, length])]
    if min(sizes) < 0:
        raise RuntimeError(f"grouped_mm: got `offs` {ends}; they are the ends of the groups, so they cannot decrease")
    return sizes


def _grouped_rows(rows: Tensor, matrices: Tensor, offs: Tensor) -> Tensor:
    if len(offs) != len(matrices):
        raise RuntimeError(f"grouped_mm: got {len(offs)} offsets for {len(matrices)} matrices; each needs one")
    *groups, rest = rows.split(_group_sizes(offs, len(rows)))
    pairs = list(zip(groups, matrices.unbind(), strict=True))
    # One empty product is kept if all are empty, so that the result still has a history.
    products = [_times(*pair) for pair in [pair for pair in pairs if len(pair[0])] or pairs[:1]]
    return cat([*products, rest.new_zeros(len(rest), matrices.shape[-1])])


@op(FUNCTIONAL, accepts=_DTYPES)
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: DType | None = None,
) -> Tensor:
    """One matrix product for each group. A 3-dim operand holds a matrix for each, and `offs` cuts a 2-dim one.

    `offs` are the ends of the groups: in the rows of `mat_a`, the columns of `mat_b`, or, if both are 2-dim, the inner
    dimension. Rows or columns of the result past the last group are 0.
    """
    shapes, ndims = f"{list(mat_a.shape)} and {list(mat_b.shape)}", (mat_a.ndim, mat_b.ndim)
    if not set(ndims) <= {2, 3} or mat_a.shape[-1] != mat_b.shape[-2] or (ndims == (3, 3) and len(mat_a) != len(mat_b)):
        raise RuntimeError(f"grouped_mm: got shapes {shapes}; it takes [m, k] or [g, m, k], and [k, n] or [g, k, n]")
    if (offs is None) != (ndims == (3, 3)):
        raise RuntimeError(f"grouped_mm: got shapes {shapes}; pass `offs` if, and only if, an operand is 2-dim")
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise NotImplementedError("grouped_mm: it takes no `bias` or other `out_dtype`; apply them to the result")
    require_one_dtype("grouped_mm", mat_a._meta, mat_b._meta)
    if offs is None:
        return _times(mat_a, mat_b)
    if ndims == (2, 3):
        return _grouped_rows(mat_a, mat_b, offs)
    if ndims == (3, 2):
        return _grouped_rows(mat_b.mT, mat_a.mT, offs).mT.contiguous()
    sizes = _group_sizes(offs, len(mat_b))
    return stack(list(map(_times, mat_a.split(sizes, 1)[:-1], mat_b.split(sizes)[:-1])))


@op(FUNCTION, accepts=_DTYPES)
def _grouped_mm(
    input: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: DType | None = None
) -> Tensor:
    """`nn.functional.grouped_mm`."""
    return grouped_mm(input, mat2, offs=offs, bias=bias, out_dtype=out_dtype)
