"""Winograd's F(4, 3) along the height, which halves the multiplications of a convolution three taps high.

Four output rows come from six products in place of twelve. Nesting the same along the width would halve the products
again, but square the growth of rounding errors, and whole rows transform as plain vectors. Every coefficient is a
short binary fraction, and the one division comes last, so small integers still give exact results. A result that is
not finite raises FloatingPointError, because the transforms would turn its neighbours into NaN too.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from evenflow.core import strides
from evenflow.core.meta import meta_of
from evenflow.core.shapes import Shape, ceil_div
from evenflow.core.strides import MemoryFormat
from evenflow.engine.contraction import contract
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr, Fault, guarded
from evenflow.formula.primitives import multiply_add
from evenflow.operators.nn.sliding_windows import image_like, padded

ROWS, TAPS, TERMS = 4, 3, 6
Matrix = tuple[tuple[float, ...], ...]

# Polynomials are evaluated at these points and at infinity. With -1/2 for the usual -2, errors are a third smaller.
_POINTS = (0, 1, -1, 2, -0.5)
_DENOMINATOR = 15

# The cost of the transforms in multiply-adds: for one column of an image tile, and for one column of the weight.
_IMAGE_COST, _WEIGHT_COST = 150, 240


def _with_roots(roots: Sequence[float]) -> tuple[float, ...]:
    """The coefficients of the monic polynomial with these roots, from the constant up."""
    coefficients = [1.0] + [0.0] * (TERMS - 1)
    for root in roots:
        coefficients = [lower - root * same for lower, same in zip([0, *coefficients], coefficients, strict=False)]
    return tuple(coefficients)


def _evaluation(count: int) -> Matrix:
    return (*(tuple(point**power for power in range(count)) for point in _POINTS), (0,) * (count - 1) + (1,))


def _interpolation(count: int) -> Matrix:
    weights = [_DENOMINATOR / math.prod(p - q for q in _POINTS if q != p) for p in _POINTS] + [_DENOMINATOR]
    return tuple(
        zip(*([w * entry for entry in row] for w, row in zip(weights, _evaluation(count), strict=True)), strict=True)
    )


_FROM_INPUT = (*(_with_roots([q for q in _POINTS if q != p]) for p in _POINTS), _with_roots(_POINTS))
_FROM_TAPS, _TO_TAPS = _evaluation(TAPS), _interpolation(TAPS)
_FROM_ROWS, _TO_ROWS = _evaluation(ROWS), _interpolation(ROWS)


@Map
def _transform(*values: Expr, matrix: Matrix, is_last: bool = False) -> list[Expr]:
    results = []
    for row in matrix:
        (first, factor), *rest = [(value, factor) for value, factor in zip(values, row, strict=True) if factor]
        total = functools.reduce(lambda total, term: multiply_add(term[0], term[1], total), rest, first * factor)
        results.append(guarded(total / _DENOMINATOR, ~(abs(total) < math.inf), Fault.NOT_FINITE) if is_last else total)
    return results


def is_worthwhile(input: Shape, weight: Shape, rows: int, columns: int) -> bool:
    """Whether the products saved outweigh the passes over memory, for an output of `rows` by `columns`."""
    (batch, channels, _, _), (outputs, _, _, width) = input, weight
    tiles = batch * ceil_div(rows, ROWS) * columns
    saved = (TAPS * batch * rows * columns - TERMS * tiles) * channels * outputs * width
    return (
        min(channels, outputs) >= 32
        and saved > _IMAGE_COST * tiles * (channels + outputs) + _WEIGHT_COST * channels * outputs * width
    )


def _terms(like: Tensor, shape: Sequence[int], fastest_first: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
    """A new tensor of [term, *shape], and a view of each term."""
    steps = strides.packed(shape, fastest_first)
    size = math.prod(shape) + 16  # so that the terms do not all fall in the same cache sets
    whole = allocate(meta_of(like.dtype, (TERMS, *shape), (size, *steps), like.device))
    return whole, [restrided(whole, shape, steps, term * size) for term in range(TERMS)]


def _image_terms(like: Tensor, shape: Sequence[int], memory_format: MemoryFormat) -> tuple[Tensor, list[Tensor]]:
    return _terms(like, shape, (3, 2, 0, 1) if memory_format is MemoryFormat.contiguous_format else (1, 3, 2, 0))


def _tile_rows(image: Tensor, count: int, first_tile: int, tiles: int) -> list[Tensor]:
    """`count` views of the image. The first holds row 0 of every tile, the second row 1, and so on."""
    (batch, channels, _, columns), (*outer, down, across) = image._meta.shape, image._meta.strides
    shape, steps = (batch, channels, tiles, columns), (*outer, ROWS * down, across)
    return [restrided(image, shape, steps, (ROWS * first_tile + row) * down) for row in range(count)]


def _tap_rows(weight: Tensor) -> list[Tensor]:
    (outputs, channels, _, width), (*outer, down, across) = weight._meta.shape, weight._meta.strides
    return [restrided(weight, (outputs, channels, width), (*outer, across), row * down) for row in range(TAPS)]


def _transformed_windows(
    input: Tensor, before: Shape, output: Shape, width: int, memory_format: MemoryFormat
) -> Tensor:
    """The windows of the transformed input, as [term, batch, channel, tile, column, tap]."""
    (batch, channels, *sizes), tiles, columns = input._meta.shape, ceil_div(output[2], ROWS), output[3]
    needed = (ROWS * tiles + TAPS - 1, columns + width - 1)
    padded_image = padded(
        input, before, [need - size - pad for need, size, pad in zip(needed, sizes, before, strict=True)]
    )
    whole, terms = _image_terms(input, (batch, channels, tiles, needed[1]), memory_format)
    _transform.several(*_tile_rows(padded_image, TERMS, 0, tiles), out=terms, matrix=_FROM_INPUT)
    steps = whole._meta.strides
    return restrided(whole, (TERMS, batch, channels, tiles, columns, width), (*steps, steps[-1]))


def forward(input: Tensor, weight: Tensor, before: Shape, shape: Shape, memory_format: MemoryFormat) -> Tensor:
    """The convolution forward for stride 1, as an output of `shape`. `before` is the leading padding."""
    (batch, outputs, rows, columns), (_, channels, _, width) = shape, weight._meta.shape
    windows = _transformed_windows(input, before, shape, width, memory_format)
    # The terms keep the weight's order of channels, so that the transform reads and writes in the same order.
    is_transposed = weight._meta.strides[0] < weight._meta.strides[1]
    taps, terms = _terms(weight, (outputs, channels, width), (0, 2, 1) if is_transposed else (1, 2, 0))
    _transform.several(*_tap_rows(weight), out=terms, matrix=_FROM_TAPS)
    products, terms = _image_terms(input, (batch, outputs, ceil_div(rows, ROWS), columns), memory_format)
    contract(products, "jnotx", taps, "joiv", windows, "jnitxv")
    output = image_like(input, shape, memory_format)
    for first, tiles, count in ((0, rows // ROWS, ROWS), (rows // ROWS, 1, rows % ROWS)):
        if tiles and count:
            parts = [
                restrided(t, (batch, outputs, tiles, columns), t._meta.strides, first * t._meta.strides[2])
                for t in terms
            ]
            _transform.several(
                *parts, out=_tile_rows(output, count, first, tiles), matrix=_TO_ROWS[:count], is_last=True
            )
    return output


def weight_gradient(input: Tensor, output: Tensor, before: Shape, shape: Shape, memory_format: MemoryFormat) -> Tensor:
    """The weight gradient for stride 1, of `shape`. `output` is the gradient of the convolution's output."""
    (batch, outputs, rows, columns), (_, channels, _, width) = output._meta.shape, shape
    windows, tiles = _transformed_windows(input, before, output._meta.shape, width, memory_format), ceil_div(rows, ROWS)
    transformed, terms = _image_terms(input, (batch, outputs, tiles, columns), memory_format)
    _transform.several(
        *_tile_rows(padded(output, (0, 0), (-rows % ROWS, 0)), ROWS, 0, tiles), out=terms, matrix=_FROM_ROWS
    )
    products, terms = _terms(input, (outputs, channels, width), (1, 2, 0))
    contract(products, "joiv", transformed, "jnotx", windows, "jnitxv")
    weight = image_like(input, shape, memory_format)
    _transform.several(*terms, out=_tap_rows(weight), matrix=_TO_TAPS, is_last=True)
    return weight
