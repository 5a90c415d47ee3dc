"""`contract` is the einsum-like kernel under matrix products and convolutions. Autograd does not see it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta, meta_like, meta_of_parts, packed_meta
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import Map, Reduction, copy, device_of, families_for, skip
from evenflow.engine.tensor import Tensor, allocate, raw_view, restrided
from evenflow.formula.expr import Expr, complex_from
from evenflow.formula.program import Program
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Access, Axis, Contraction, Launch, Storage
from evenflow.runtime.shared.contractions import is_worth_tiling

Labels = str | tuple[Hashable, ...]  # a name for each dimension, as in einsum
Activation = Callable[[Expr], Expr]
_Run = Callable[..., object]  # takes out, left, right, and the bias if there is one

_PLANS: dict[Hashable, _Run] = plans.new_cache()
_UNSUPPORTED = frozenset(dtypes.FLOAT8 + dtypes.WIDE_UNSIGNED)

_dot = Reduction("contract", operator.mul, operator.add, [0])
_outer = Map(lambda left, right: left * right + 0)  # like any sum, it starts from a positive zero


def contract(
    out: Tensor,
    out_labels: Labels,
    left: Tensor,
    left_labels: Labels,
    right: Tensor,
    right_labels: Labels,
    bias: Tensor | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Fill `out` with the products of `left` and `right`, summed over the labels that `out` lacks.

    The bias, which broadcasts to `out`, is added and the activation applied before the result is rounded. All tensors
    have one dtype, except that halves and float32 may mix. Sizes of 1 broadcast, strides may be anything, and `out`
    overlaps no operand.
    """
    operands = (out, left, right) if bias is None else (out, left, right, bias)
    bias_meta = None if bias is None else bias._meta
    key = (out._meta, out_labels, left._meta, left_labels, right._meta, right_labels, bias_meta, activation)
    (_PLANS.get(key) or plans.remember(_PLANS, key, _plan(*key)))(*operands)
    return out


def _plan(
    out: Meta,
    out_labels: Labels,
    left: Meta,
    left_labels: Labels,
    right: Meta,
    right_labels: Labels,
    bias: Meta | None,
    activation: Activation | None,
) -> _Run:
    metas = (out, left, right) if bias is None else (out, left, right, bias)
    backend, dtype = backend_of(device_of("contract", metas)), dtypes.widened(out.dtype)
    for meta in metas:
        if dtypes.widened(meta.dtype) is not dtype or meta.dtype in _UNSUPPORTED:
            raise _refusal(tuple(meta.dtype for meta in metas))
    labels = (out_labels, left_labels, right_labels, out_labels[len(out_labels) - len(bias.shape) :] if bias else ())
    contraction = _contraction(dtype, *zip(metas, labels, strict=False))
    if not out.numel:
        return skip
    if left.numel and right.numel and not dtype.is_complex:
        storage = Storage(left.dtype, right.dtype, bias.dtype if bias else None, _finish(activation, out.dtype))
        if launch := backend.fused_contract(contraction, storage):
            return backend.expecting(launch, metas)
    is_tiled = is_worth_tiling(*(math.prod(axis.size for axis in index) for index in contraction[2:]))
    needs_widening = is_tiled and any(meta.dtype is not dtype for meta in metas)
    if bias or activation or needs_widening:

        def in_steps(o: Tensor, x: Tensor, y: Tensor, *addend: Tensor) -> None:
            sums = o.data if o.dtype is dtype else allocate(meta_like(out, dtype))
            x, y = (copy(each, dtype=dtype) if is_tiled and each.dtype is not dtype else each for each in (x, y))
            contract(sums, out_labels, x, left_labels, y, right_labels)
            _epilogue(sums, *addend, out=o.data, activation=activation)

        return in_steps
    if not (left.numel and right.numel):
        return lambda o, x, y: copy(0, out=o.data)
    if is_tiled and dtype.is_complex:
        return functools.partial(_contract_parts, tuple(out_labels), tuple(left_labels), tuple(right_labels))
    return backend.expecting(backend.contract(contraction) if is_tiled else _as_reduction(contraction, *metas), metas)


def _refusal(given: tuple[DType, ...]) -> Exception:
    if len(set(given)) > 1:
        return RuntimeError(f"contract: got {dtypes.listed(given)}; they must be one dtype")
    return NotImplementedError(f"contract: products of {given[0].name} are not supported; convert it with to()")


@functools.cache
def _finish(activation: Activation | None, dtype: DType) -> Program:
    return Program(lambda total: (activation(total) if activation else total).to(dtype), [dtypes.widened(dtype)])


@Map
def _epilogue(total: Expr, *bias: Expr, activation: Activation | None) -> Expr:
    total = sum(bias, total)
    return activation(total) if activation else total


def _as_reduction(contraction: Contraction, out: Meta, left: Meta, right: Meta) -> Launch:
    """The launch of a product whose elements are reused too seldom for tiles to pay."""
    _, batch, rows, columns, depth = contraction
    axes = (*batch, *rows, *columns, *depth)
    shape, *strides = zip(*axes, strict=True) if axes else [()] * 4
    total, *factors = (Access(meta.dtype, steps) for meta, steps in zip((out, left, right), strides, strict=False))
    if not depth:  # an outer product
        program = _outer.program((left, right), out.dtype)
        return families_for(out.device, program).map(program, shape, [total], factors)
    fold, summed = _dot.fold((left, right), (out.dtype,)), tuple(range(len(axes) - len(depth), len(axes)))
    return families_for(out.device, fold.element).reduce(fold, shape, summed, [total], factors)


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


def _contraction(dtype: DType, *operands: tuple[Meta, Labels]) -> Contraction:
    """The axes whose size is not 1, sorted into the four indices. The operands are out, left, right and any bias."""
    axes: dict[Hashable, list[int]] = {}
    for number, (meta, labels) in enumerate(operands, 1):
        for label, size, stride in zip(labels, meta.shape, meta.strides, strict=True):
            if size != 1:
                if (axis := axes.setdefault(label, [size, 0, 0, 0, 0]))[0] != size:
                    raise RuntimeError(f"contract: the index {label!r} has sizes {axis[0]} and {size}")
                axis[number] += stride
    kept = tuple(operands[0][1])
    indices: tuple[list[Axis], ...] = [], [], [], []
    batch, rows, columns, depth = indices
    for label, axis in axes.items():
        _, _, left, right, _ = axis
        (depth if label not in kept else rows if not right else batch if left else columns).append(Axis._make(axis))
    return Contraction(dtype, *map(tuple, indices))
