"""The largest and smallest elements, and their indices. NaN wins over every number, and a tie goes to the first."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflow.core import dtypes, strides
from evenflow.core.dtypes import NUMBERS, STANDARD, WIDE_UNSIGNED, DType
from evenflow.core.meta import Meta
from evenflow.core.scalars import Number
from evenflow.core.shapes import Dims, Shape, reduced_dims
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH, op, write_out
from evenflow.engine.kernels import Map, Position, Reduction
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import is_nan, maximum, minimum
from evenflow.operators.arguments import both_given
from evenflow.operators.reductions.sums import reduced_count, restored

_ORDERED = STANDARD + WIDE_UNSIGNED


class Selection(NamedTuple):
    """Elements chosen along a dimension, and their indices in it."""

    values: Tensor
    indices: Tensor


class Bounds(NamedTuple):
    """The result of `aminmax`."""

    min: Tensor
    max: Tensor


class _Extremum(NamedTuple):
    """The two reductions that find a maximum, or the two that find a minimum."""

    value: Reduction
    with_index: Reduction  # the value and its index


def _extremum(
    name: str, pick: Callable[[Expr, Expr], Expr], beats: Callable[[Expr, Expr], Expr], worst: Callable[[DType], Number]
) -> _Extremum:
    def better(value: Expr, index: Expr, other: Expr, other_index: Expr) -> tuple[Expr, Expr]:
        earlier = other_index < index
        wins = where(is_nan(other), earlier | ~is_nan(value), beats(other, value) | ((other == value) & earlier))
        return where(wins, other, value), where(wins, other_index, index)

    return _Extremum(
        Reduction(name, lambda value: value, pick, [worst]),
        Reduction(name, lambda value, index: (value, index), better, [worst, dtypes.highest]),
    )


_MAXIMUM = _extremum("max", maximum, operator.gt, dtypes.lowest)
_MINIMUM = _extremum("min", minimum, operator.lt, dtypes.highest)


def occupied_dims(name: str, input: Tensor, dim: Dims | None, refusal: type[Exception] = RuntimeError) -> Shape:
    """The dimensions to reduce, for an op that needs at least one element to choose from.

    `refusal` is the error class for reducing the whole of an empty tensor.
    """
    dims = reduced_dims(name, dim, input.ndim)
    if not input._meta.numel and not reduced_count(input.shape, dims):
        error = refusal if dim in (None, (), []) else IndexError
        raise error(f"{name}: dimensions {list(dims)} of shape {list(input.shape)} hold no element to choose")
    return dims


def _amax_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    ties = input == restored(result, input.shape, dims)
    return restored(grad, input.shape, dims) / ties.sum(dims, keepdim=True) * ties


@differentiable(input=_amax_gradient)
def _amax(input: Tensor, dims: Shape, keepdim: bool, extremum: _Extremum) -> Tensor:
    return extremum.value.reduce(dims, input, keepdim=keepdim)[0]


@op(BOTH, accepts=_ORDERED)
def amax(input: Tensor, dim: Dims | None = (), keepdim: bool = False) -> Tensor:
    """The largest value over some dimensions, or over all. Tied elements share the gradient."""
    return _amax(input, occupied_dims("amax", input, dim), keepdim, _MAXIMUM)


@op(BOTH, accepts=_ORDERED)
def amin(input: Tensor, dim: Dims | None = (), keepdim: bool = False) -> Tensor:
    """The smallest value over some dimensions, or over all. Tied elements share the gradient."""
    return _amax(input, occupied_dims("amin", input, dim), keepdim, _MINIMUM)


@op(BOTH, accepts=_ORDERED)
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Sequence[Tensor] | None = None
) -> Bounds:
    """The smallest and the largest value."""
    dims = occupied_dims("aminmax", input, dim)
    if out is not None and any(each.dtype is not input.dtype for each in out):
        raise RuntimeError(f"aminmax: both tensors of `out` must have the input's dtype, {input.dtype.name}")
    bounds = Bounds(_amax(input, dims, keepdim, _MINIMUM), _amax(input, dims, keepdim, _MAXIMUM))
    return bounds if out is None else Bounds(*write_out("aminmax", bounds, out))


is_same = Map(lambda a, b: (a == b) | (is_nan(a) & is_nan(b)))


def shared_among_equals(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """The gradient of one value chosen from a whole tensor, divided equally among the elements that equal it."""
    ties = is_same(input, result)
    return (grad / ties.sum()).where(ties, 0)


@differentiable(input=shared_among_equals)
def _max_of_all(input: Tensor, dims: Shape, extremum: _Extremum) -> Tensor:
    return extremum.value.reduce(dims, input)[0]


_is_at = Map(lambda position, index: position == index)


def _max_gradient(grad: Tensor, second_result: Tensor, input_meta: Meta, dims: Shape) -> Tensor:
    shape = input_meta.shape
    chosen = _is_at(Position.along(shape, dims[0] if dims else 0), restored(second_result, shape, dims))
    return restored(grad, shape, dims).where(chosen, 0)


@differentiable(input=_max_gradient)
def _max(input: Tensor, dims: Shape, keepdim: bool, extremum: _Extremum) -> Sequence[Tensor]:
    index = Position.along(input._meta.shape, dims[0] if dims else 0)
    return extremum.with_index.reduce(dims, input, index, keepdim=keepdim)


def _max_or_min(
    extremum: _Extremum, input: Tensor, dim: int | Tensor | None, keepdim: bool, other: Tensor | None
) -> Tensor | Selection:
    name = extremum.value.name
    if dim is not None and other is not None:
        raise both_given(name, "`dim`", "`other`")
    if dim is not None and not isinstance(dim, Tensor):
        return Selection(*_max(input, occupied_dims(name, input, operator.index(dim)), keepdim, extremum))
    if keepdim:
        raise TypeError(f"{name}: `keepdim` needs a `dim`; a{name} takes it without")
    rival = other if dim is None else dim
    if rival is None:
        return _max_of_all(input, occupied_dims(name, input, None), extremum)
    return input.maximum(rival) if extremum is _MAXIMUM else input.minimum(rival)


@op(BOTH, accepts=_ORDERED)
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with `dim`, the values and indices along it; with a second tensor, `maximum`."""
    return _max_or_min(_MAXIMUM, input, dim, keepdim, other)


@op(BOTH, accepts=_ORDERED)
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with `dim`, the values and indices along it; with a second tensor, `minimum`."""
    return _max_or_min(_MINIMUM, input, dim, keepdim, other)


def _index_of_extremum(name: str, extremum: _Extremum, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    dims, shape = occupied_dims(name, input, dim if dim is None else operator.index(dim), IndexError), input._meta.shape
    index = Position(shape, strides.contiguous(shape)) if dim is None else Position.along(shape, dim)
    return extremum.with_index.reduce(dims, input, index, keepdim=keepdim)[1]


@op(BOTH, accepts=NUMBERS, refusal=RuntimeError)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the largest element along `dim`, or in the flattened tensor."""
    return _index_of_extremum("argmax", _MAXIMUM, input, dim, keepdim)


@op(BOTH, accepts=NUMBERS, refusal=RuntimeError)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the smallest element along `dim`, or in the flattened tensor."""
    return _index_of_extremum("argmin", _MINIMUM, input, dim, keepdim)
