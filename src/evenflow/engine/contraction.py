"""`contract` is the einsum-like kernel under matrix products and convolutions. Autograd does not see it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable

from evenflow.core import dtypes
from evenflow.core.meta import Meta, meta_like, meta_of_parts, packed_meta
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import Map, Reduction, copy, device_of
from evenflow.engine.tensor import Tensor, allocate, raw_view, restrided
from evenflow.formula.expr import Expr, complex_from
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Axis, Contraction

Labels = str | tuple[Hashable, ...]  # a name for each dimension, as in einsum

_SMALLEST_TILED = 16  # elements of one result matrix
_PLANS: dict[Hashable, Callable[[Tensor, Tensor, Tensor], object]] = plans.new_cache()


def _product(left: Expr, right: Expr) -> Expr:
    return left * right


_dot = Reduction("contract", _product, operator.add, [0])


def contract(
    out: Tensor, out_labels: Labels, left: Tensor, left_labels: Labels, right: Tensor, right_labels: Labels
) -> Tensor:
    """Fill `out` with the products of `left` and `right`, summed over the labels that `out` lacks.

    Sizes of 1 broadcast, strides may be anything, and all three have one dtype. `out` overlaps neither operand.
    """
    key = (out._meta, out_labels, left._meta, left_labels, right._meta, right_labels)
    (_PLANS.get(key) or plans.remember(_PLANS, key, _plan(*key)))(out, left, right)
    return out


def _plan(
    out: Meta, out_labels: Labels, left: Meta, left_labels: Labels, right: Meta, right_labels: Labels
) -> Callable[[Tensor, Tensor, Tensor], object]:
    device = device_of("contract", (out, left, right))
    if not out.dtype is left.dtype is right.dtype:
        raise RuntimeError(
            f"contract: got {dtypes.listed((out.dtype, left.dtype, right.dtype))}; they must be one dtype"
        )
    if out.dtype in dtypes.FLOAT8 + dtypes.WIDE_UNSIGNED:
        raise NotImplementedError(f"contract: products of {out.dtype.name} are not supported; convert it with to()")
    axes = _axes((out, out_labels), (left, left_labels), (right, right_labels))
    depth = tuple(axis for label, axis in axes.items() if label not in tuple(out_labels))
    kept = [axis for label, axis in axes.items() if label in tuple(out_labels)]
    rows = tuple(axis for axis in kept if not axis.right)
    columns = tuple(axis for axis in kept if axis.right and not axis.left)
    batch = tuple(axis for axis in kept if axis.right and axis.left)

    m, n, k = (math.prod(axis.size for axis in index) for index in (rows, columns, depth))
    if min(m, n, k) <= 1 or m * n <= _SMALLEST_TILED or not out.numel:
        # Each element is reused too seldom for a tiled product to pay, so a plain reduction computes it.
        order = [*kept, *depth]
        sizes, summed = [axis.size for axis in order], tuple(range(len(kept), len(order)))
        target = out.restrided(sizes[: len(kept)] + [1] * len(depth), [axis.out for axis in order])
        a, b = (
            left.restrided(sizes, [axis.left for axis in order]),
            right.restrided(sizes, [axis.right for axis in order]),
        )
        return lambda o, x, y: _dot.reduce(
            summed, raw_view(x, a, x._offset), raw_view(y, b, y._offset), out=[raw_view(o, target, o._offset)]
        )
    if (dtype := dtypes.widened(out.dtype)) is not out.dtype:

        def widened(o: Tensor, x: Tensor, y: Tensor) -> None:
            wide = allocate(meta_like(out, dtype))
            x, y = copy(x, dtype=dtype), copy(y, dtype=dtype)
            copy(contract(wide, out_labels, x, left_labels, y, right_labels), out=o)

        return widened
    if dtype.is_complex:
        return functools.partial(_contract_parts, tuple(out_labels), tuple(left_labels), tuple(right_labels))
    backend = backend_of(device)
    return backend.expecting(backend.contract(Contraction(out.dtype, batch, rows, columns, depth)), (out, left, right))


_rotations = Map(lambda z: (z, complex_from(-z.imag, z.real)))


def _contract_parts(
    out_labels: Labels, left_labels: Labels, right_labels: Labels, out: Tensor, left: Tensor, right: Tensor
) -> None:
    """A complex product as one real one: `left * right` is `left.real * right + left.imag * (1j * right)`."""
    meta = right._meta
    span = meta.last - meta.first + 1
    # The whole stretch of memory is rotated, because overlapping windows have far more elements than it has.
    both = allocate(packed_meta(meta.dtype, (2, span), meta.device))
    rows = [restrided(both, [span], [1], shift) for shift in (0, span)]
    _rotations.several(restrided(right, [span], [1], meta.first), out=rows)
    stacked = restrided(both, [2, *meta.shape], [span, *meta.strides], -meta.first)
    operands = [raw_view(each, meta_of_parts(each._meta), 2 * each._offset) for each in (out, left, stacked)]
    summed, kept = ("part of", "left"), ("part of", "out")
    contract(
        operands[0],
        (*out_labels, kept),
        operands[1],
        (*left_labels, summed),
        operands[2],
        (summed, *right_labels, kept),
    )


def _axes(*operands: tuple[Meta, Labels]) -> dict[Hashable, Axis]:
    """The axis of each label whose size is not 1."""
    sizes: dict[Hashable, int] = {}
    strides: dict[Hashable, list[int]] = {}
    for number, (meta, labels) in enumerate(operands):
        for label, size, stride in zip(labels, meta.shape, meta.strides, strict=True):
            if size == 1:
                continue
            if sizes.setdefault(label, size) != size:
                raise RuntimeError(f"contract: the index {label!r} has sizes {sizes[label]} and {size}")
            strides.setdefault(label, [0, 0, 0])[number] += stride
    return {label: Axis(size, *strides[label]) for label, size in sizes.items()}
