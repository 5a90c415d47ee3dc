"""Matrix products. Each is one labelled contraction, and so is each of its gradients."""

from __future__ import annotations

import math
from typing import NamedTuple

from evenflow.core import dtypes, strides
from evenflow.core.checking import CHECKING
from evenflow.core.dtypes import COMPLEX, HALVES, NUMBERS, DTypes
from evenflow.core.meta import Meta, meta_like, packed_meta, shape_cache
from evenflow.core.scalars import Scalar
from evenflow.core.shapes import Shape, broadcast
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.contraction import Labels, contract
from evenflow.engine.dispatch.autocast import AUTOCAST
from evenflow.engine.dispatch.registry import (
    BOTH,
    FUNCTIONAL,
    IN_PLACE,
    IN_PLACE_FUNCTION,
    LINALG,
    METHOD,
    op,
    require_dtype,
    require_tensor,
)
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.operators.arguments import require_same_dtype, scalar_in

FACTORS: DTypes = (*NUMBERS, *COMPLEX)


class _Pattern(NamedTuple):
    """The labels of a contraction's operands and result, and the result's meta. No operand repeats a label."""

    left: Labels
    right: Labels
    out: Labels
    meta: Meta
    saves_copies: bool = False  # whether PyTorch may have to copy an operand to see it as matrices


@shape_cache
def _gradient_pattern(grad: Labels, other: Labels, own: Labels, meta: Meta) -> _Pattern:
    # A dimension that was broadcast loses its label, so it is summed over. The gradient gets its operand's layout.
    labels = tuple(None if size == 1 else label for label, size in zip(own, meta.shape, strict=True))
    return _Pattern(grad, other, labels, meta_like(meta))


def _left_gradient(grad: Tensor, right: Tensor, left_meta: Meta, pattern: _Pattern) -> Tensor:
    return _mm(grad, right, _gradient_pattern(pattern.out, pattern.right, pattern.left, left_meta), None)


def _right_gradient(grad: Tensor, left: Tensor, right_meta: Meta, pattern: _Pattern) -> Tensor:
    return _mm(grad, left, _gradient_pattern(pattern.out, pattern.left, pattern.right, right_meta), None)


@differentiable(left=_left_gradient, right=_right_gradient, bias=lambda grad: grad, holomorphic=True)
def _mm(left: Tensor, right: Tensor, pattern: _Pattern, bias: Tensor | None) -> Tensor:
    return contract(allocate(pattern.meta), pattern.out, left, pattern.left, right, pattern.right, bias)


def product(
    left: Tensor, left_labels: Labels, right: Tensor, right_labels: Labels, shape: Shape, labels: Labels
) -> Tensor:
    """A differentiable `contract`, into a new contiguous tensor. No operand repeats a label."""
    meta = packed_meta(left.dtype, shape, left.device)
    return _mm(left, right, _Pattern(left_labels, right_labels, labels, meta), None)


def require_one_dtype(name: str, first: Meta, second: Meta) -> None:
    require_same_dtype(name, first, second)
    require_dtype(name, first.dtype, FACTORS)


@shape_cache
def _matmul_pattern(name: str, left: Meta, right: Meta) -> _Pattern:
    a, b = left.shape, right.shape
    if not a or not b or a[-1] != b[-2:][0]:
        raise RuntimeError(
            f"{name}: shapes {list(a)} and {list(b)} cannot be multiplied; the inner sizes must be equal"
        )
    require_one_dtype(name, left, right)
    batch = broadcast(name, a[:-2], b[:-2])
    rows, columns = ("row",) * (len(a) > 1), ("column",) * (len(b) > 1)
    return _Pattern(
        (*range(2 - len(a), 0), *rows, "depth"),
        (*range(2 - len(b), 0), "depth", *columns),
        (*range(-len(batch), 0), *rows, *columns),
        packed_meta(left.dtype, (*batch, *a[-2:-1], *(b[-1:] if columns else ())), left.device),
        bool(batch) and any(_copied_operands(left, right)),
    )


@shape_cache
def _copied_operands(left: Meta, right: Meta) -> tuple[bool, bool]:
    """Which operands PyTorch saves as copies, because their strides do not let it merge the batch dimensions."""
    batch = broadcast("matmul", left.shape[:-2], right.shape[:-2])

    def is_copied(own: Meta, other: Meta, kept: int) -> bool:
        shape = (*batch, *own.shape[-2:])
        if len(own.shape) < 3 or not math.prod(shape):
            return False
        sizes = shape[-2:]
        steps = own.strides_as(shape)
        if len(other.shape) < 3:  # beside a single matrix, the dimension that is kept joins the batch too
            shape, steps, sizes = (*batch, shape[kept]), (*steps[:-2], steps[kept]), ()
        return strides.reshaped(shape, steps, (math.prod(shape) // math.prod(sizes), *sizes)) is None

    return is_copied(left, right, -2), is_copied(right, left, -1)


@differentiable(input=lambda grad: grad)
def _copy(input: Tensor) -> Tensor:
    """A copy that stays expanded where the input is."""
    shape, steps = input._meta.shape, input._meta.strides
    return (
        restrided(input, [size if step else 1 for size, step in zip(shape, steps, strict=True)], steps)
        .clone()
        .expand(shape)
    )


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    pattern = _matmul_pattern("matmul", left._meta, right._meta)
    if pattern.saves_copies and MODE.enabled:
        # Programs write to such an operand before the backward pass, as PyTorch lets them.
        copies = _copied_operands(left._meta, right._meta)
        left, right = (
            _copy(own) if is_copied and other.requires_grad else own
            for own, other, is_copied in zip((left, right), (right, left), copies, strict=True)
        )
    return _mm(left, right, pattern, None)


@op(BOTH | LINALG, accepts=FACTORS, overflows=True)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a vector counts as one row or one column."""
    return _matmul(input, other)


@op(METHOD)
def __matmul__(input: Tensor, other: object) -> Tensor:
    """`input @ other`."""
    if not isinstance(other, Tensor):
        return NotImplemented
    if CHECKING.enabled or AUTOCAST.dtype:
        return matmul(input, other)
    return _matmul(input, other)


@op(METHOD)
def __rmatmul__(input: Tensor, other: object) -> Tensor:
    """`other @ input`."""
    return matmul(other, input) if isinstance(other, Tensor) else NotImplemented


@shape_cache
def _fixed_pattern(name: str, equation: str, left: Meta, right: Meta) -> _Pattern:
    """The pattern of an equation such as "ik,kj->ij", in which nothing broadcasts."""
    left_labels, right_labels, labels = equation.replace("->", ",").split(",")
    named = [*zip(left_labels, left.shape, strict=False), *zip(right_labels, right.shape, strict=False)]
    sizes = dict(named)
    if (len(left.shape), len(right.shape), len(set(named))) != (len(left_labels), len(right_labels), len(sizes)):
        raise RuntimeError(
            f"{name}: shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied; "
            f"it takes [{', '.join(left_labels)}] and [{', '.join(right_labels)}]"
        )
    require_one_dtype(name, left, right)
    shape = tuple(sizes[label] for label in labels)
    return _Pattern(left_labels, right_labels, labels, packed_meta(left.dtype, shape, left.device))


def _multiplied(name: str, equation: str, left: Tensor, right: Tensor) -> Tensor:
    return _mm(left, right, _fixed_pattern(name, equation, left._meta, right._meta), None)


@op(BOTH, accepts=FACTORS, overflows=True)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _multiplied("mm", "mk,kn->mn", input, mat2)


@op(BOTH, accepts=FACTORS, overflows=True)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    return _multiplied("bmm", "bmk,bkn->bmn", input, mat2)


@op(BOTH, accepts=FACTORS, overflows=True)
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return _multiplied("mv", "mk,k->m", input, vec)


@op(BOTH, accepts=FACTORS, overflows=True)
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' elements."""
    return _multiplied("dot", "k,k->", input, tensor)


@op(BOTH, accepts=FACTORS, overflows=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot` with the conjugate of `input`."""
    return _multiplied("vdot", "k,k->", input.conj(), other)


@shape_cache
def _require_addend(name: str, addend: Meta, result: Meta) -> None:
    require_one_dtype(name, addend, result)
    if broadcast(name, addend.shape, result.shape) != result.shape:
        raise RuntimeError(f"{name}: {list(addend.shape)} does not broadcast to the product's {list(result.shape)}")


def _added(
    name: str, addend: Tensor, left: Tensor, right: Tensor, pattern: _Pattern, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * addend + alpha * product`."""
    _require_addend(name, addend._meta, pattern.meta)
    if beta == 1 and alpha == 1:
        return _mm(left, right, pattern, addend)
    if (dtype := pattern.meta.dtype) in HALVES:
        # Computing in float32 means that the sum is rounded only once.
        addend, left, right = (each.to(dtypes.float32) for each in (addend, left, right))
        wide = pattern._replace(meta=meta_like(pattern.meta, dtypes.float32))
        return _added(name, addend, left, right, wide, beta, alpha).to(dtype)
    return scaled(name, _mm(left, right, pattern, None), alpha) + scaled(name, addend, beta)


def scaled(name: str, term: Tensor, factor: Scalar) -> Tensor:
    """`factor * term` in the term's dtype. A factor of 0 drops the term, with any NaN in it."""
    factor = scalar_in(name, factor, term.dtype)
    if factor == 0:
        return term.where(term.new_zeros((), dtype=dtypes.bool_), factor)
    return term if factor == 1 else term * factor


@op(BOTH | IN_PLACE, accepts=FACTORS, overflows=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _added("addmm", input, mat1, mat2, _fixed_pattern("addmm", "mk,kn->mn", mat1._meta, mat2._meta), beta, alpha)


@op(BOTH | IN_PLACE | IN_PLACE_FUNCTION, accepts=FACTORS, overflows=True)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    return _added("addmv", input, mat, vec, _fixed_pattern("addmv", "mk,k->m", mat._meta, vec._meta), beta, alpha)


@op(BOTH | IN_PLACE, accepts=FACTORS, overflows=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    pattern = _fixed_pattern("baddbmm", "bmk,bkn->bmn", batch1._meta, batch2._meta)
    return _added("baddbmm", input, batch1, batch2, pattern, beta, alpha)


@op(BOTH | IN_PLACE, accepts=FACTORS, overflows=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    pattern = _fixed_pattern("addbmm", "bmk,bkn->mn", batch1._meta, batch2._meta)
    return _added("addbmm", input, batch1, batch2, pattern, beta, alpha)


@shape_cache
def _linear_pattern(input: Meta, weight: Meta) -> _Pattern:
    if not input.shape or len(weight.shape) not in (1, 2) or input.shape[-1] != weight.shape[-1]:
        raise RuntimeError(
            f"linear: shapes {list(input.shape)} and {list(weight.shape)} cannot be multiplied; "
            "it takes an input of [..., in_features] and a weight of [out_features, in_features]"
        )
    require_one_dtype("linear", input, weight)
    leading, features = range(len(input.shape) - 1), ("out",) * (len(weight.shape) - 1)
    meta = packed_meta(input.dtype, (*input.shape[:-1], *weight.shape[:-1]), input.device)
    return _Pattern((*leading, "in"), (*features, "in"), (*leading, *features), meta)


@op(FUNCTIONAL, accepts=FACTORS, overflows=True)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over any leading dimensions."""
    pattern = _linear_pattern(input._meta, weight._meta)
    if bias is None:
        return _mm(input, weight, pattern, None)
    require_tensor("linear", "bias", bias)
    return _added("linear", bias, input, weight, pattern)
