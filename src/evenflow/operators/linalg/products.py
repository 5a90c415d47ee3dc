"""Inner, outer and cross products, and chains of matrix products."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.core.dtypes import COMPLEX, DIFFERENTIABLE, FLOATS
from evenflow.core.promotion import promote_types
from evenflow.core.scalars import Scalar
from evenflow.core.shapes import Shape, broadcast, wrap_dim, wrap_dims
from evenflow.engine.dispatch.publishing import published
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, FUNCTIONAL, IN_PLACE, LINALG, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.matmul import FACTORS, product, require_one_dtype, scaled
from evenflow.operators.shape.diagonals import eye
from evenflow.operators.shape.joining import listed_tensors
from evenflow.operators.shape.rearranging import packed_copy


def _summed_over(name: str, a: Tensor, b: Tensor, a_dims: Shape, b_dims: Shape) -> Tensor:
    require_one_dtype(name, a._meta, b._meta)
    if len(a_dims) != len(b_dims):
        raise RuntimeError(f"{name}: got dimensions {list(a_dims)} and {list(b_dims)}; they must pair up")
    broadcast(name, [a.shape[dim] for dim in a_dims], [b.shape[dim] for dim in b_dims])
    partners = dict(zip(b_dims, a_dims, strict=True))
    left, right = tuple(range(a.ndim)), tuple(partners.get(dim, a.ndim + dim) for dim in range(b.ndim))
    kept = {label: size for label, size in zip(left + right, a.shape + b.shape, strict=True) if label not in a_dims}
    return product(a, left, b, right, tuple(kept.values()), tuple(kept))


@op(FUNCTION, accepts=FACTORS, overflows=True)
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists of dimensions."""
    given = (dims.item() if dims.numel() == 1 else dims.tolist()) if isinstance(dims, Tensor) else dims
    if not isinstance(given, Sequence):
        if not 0 <= (count := operator.index(given)) <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: cannot sum over {count} dimensions of {list(a.shape)} and {list(b.shape)}")
        given = range(-count, 0), range(count)
    a_dims, b_dims = given
    return _summed_over(
        "tensordot", a, b, wrap_dims("tensordot", a_dims, a.ndim), wrap_dims("tensordot", b_dims, b.ndim)
    )


@op(BOTH, overflows=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimension of both. With a 0-dim tensor, just multiply."""
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner: shapes {list(input.shape)} and {list(other.shape)} must end in the same size")
    return _summed_over("inner", input, other, (input.ndim - 1,), (other.ndim - 1,))


@op(LINALG, accepts=FLOATS + COMPLEX, refusal=RuntimeError)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products along a dimension of two tensors that broadcast, with `x` conjugated."""
    require_one_dtype("vecdot", x._meta, y._meta)
    return x.vdot(y) if x.ndim == y.ndim == 1 else (x.conj() * y).sum(dim)


@op(BOTH, aliases=["ger"])
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of two vectors' elements."""
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(f"outer: got shapes {list(input.shape)} and {list(vec2.shape)}; it takes two vectors")
    return input.unsqueeze(1) * vec2


@op(BOTH | IN_PLACE)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    dtype = functools.reduce(promote_types, (input.dtype, vec1.dtype, vec2.dtype))
    for factor in (beta, alpha):
        if isinstance(factor, float if dtype is dtypes.bool_ else bool if dtype in DIFFERENTIABLE else bool | float):
            raise RuntimeError(f"addr: a {type(factor).__name__} cannot scale a {dtype.name} result")
    products = outer(vec1.to(dtype), vec2.to(dtype))
    return scaled("addr", input.to(dtype).expand(products.shape), beta) + scaled("addr", products, alpha)


@op(BOTH)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `element * other` for each element of `input`."""
    a, b = ((1,) * (max(input.ndim, other.ndim) - each.ndim) + tuple(each.shape) for each in (input, other))
    blocks = input.reshape([n for size in a for n in (size, 1)]) * other.reshape([n for size in b for n in (1, size)])
    return blocks.reshape(list(map(operator.mul, a, b)))


@op(LINALG, accepts=FACTORS, name="cross")
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the 3-vectors along a dimension. The other dimensions broadcast."""
    require_one_dtype("cross", input._meta, other._meta)
    if input.ndim == other.ndim:
        dim = wrap_dim("cross", dim, input.ndim)
    if input.ndim != other.ndim or not input.shape[dim:][:1] == other.shape[dim:][:1] == (3,):
        raise RuntimeError(
            f"cross: got shapes {list(input.shape)} and {list(other.shape)}; "
            f"they must have equally many dimensions, and size 3 in dimension {dim}"
        )
    return (input * other.roll(-1, dim) - input.roll(-1, dim) * other).roll(-1, dim).contiguous()


@op(BOTH, accepts=FACTORS)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first dimension of size 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: shape {list(input.shape)} has no dimension of size 3")
    return linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)


@op(FUNCTION | FUNCTIONAL, accepts=FACTORS, overflows=True)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[n] @ input2 + bias[n]` for each output feature `n`, over any leading dimensions."""
    if (
        weight.ndim != 3
        or input1.shape[:-1] != input2.shape[:-1]
        or input1.shape[-1:] + input2.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        shapes = [list(each.shape) for each in (input1, input2, weight, bias) if each is not None]
        raise RuntimeError(f"bilinear: got shapes {shapes}; it takes [..., i], [..., j], [n, i, j] and a bias of [n]")
    halfway = _summed_over("bilinear", input1, weight, (input1.ndim - 1,), (1,))
    result = (halfway @ input2.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias


@op(LINALG, overflows=True)
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of a chain of matrices, in the order that takes the least work. Either end may be a vector."""
    chain = listed_tensors("multi_dot", tensors)
    if len(chain) < 2 or not {chain[0].ndim, chain[-1].ndim} <= {1, 2} or any(m.ndim != 2 for m in chain[1:-1]):
        shapes = [list(each.shape) for each in chain]
        raise RuntimeError(f"multi_dot: got shapes {shapes}; it takes two or more matrices, or vectors at the ends")
    sizes = [chain[0].shape[:-1].numel(), *(each.shape[0] for each in chain[1:]), chain[-1].shape[1:].numel()]
    # For each subchain, `best` holds the least number of multiplications and the split that gives it.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for start, end in enumerate(range(length, len(chain) + 1)):
            best[start, end] = min(
                (best[start, split][0] + best[split, end][0] + sizes[start] * sizes[split] * sizes[end], split)
                for split in range(start + 1, end)
            )

    def multiplied(start: int, end: int) -> Tensor:
        split = best[start, end][1]
        return chain[start] if split == start else multiplied(start, split) @ multiplied(split, end)

    return multiplied(0, len(chain))


@op(FUNCTION, overflows=True)
def chain_matmul(*matrices: Tensor) -> Tensor:
    """`linalg.multi_dot` of one or more matrices."""
    chain = listed_tensors("chain_matmul", matrices)
    if any(each.ndim != 2 for each in chain):
        raise RuntimeError(f"chain_matmul: got shapes {[list(each.shape) for each in chain]}; it takes matrices")
    return chain[0].clone() if len(chain) == 1 else multi_dot(chain)


@op(LINALG, name="diagonal")
def linalg_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`diagonal`, by default of the last two dimensions."""
    return A.diagonal(offset, dim1, dim2)


@op(BOTH | LINALG, overflows=True)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of each square matrix, or of `-n` copies of its inverse, by repeated squaring."""
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"matrix_power: got shape {list(input.shape)}; it takes square matrices")
    if operator.index(n) < 0:
        inverse: Tensor = published(LINALG, "inv")(input)
        return inverse if n == -1 else matrix_power(inverse, -n)
    result = packed_copy(input)
    if n == 0:
        return result.copy_(eye(input.shape[-1], dtype=input.dtype, device=input.device))
    for bit in f"{n:b}"[1:]:
        result = result @ result @ input if bit == "1" else result @ result
    return result
