"""Winograd's F(2, 3) and F(4, 3) along the height, which save products in a convolution three taps high.

F(2, 3) makes two output rows from four products in place of six, and each product of a row holds only pixels of that
row's own window. F(4, 3) makes four rows from six products in place of twelve. It also adds in pixels of neighbouring
windows, which cancel only up to rounding, so it runs only where the user has allowed less precision.

Whole rows transform as plain vectors. Every coefficient is a short binary fraction, and the one division comes last, so
small integers give exact results. Where a result cannot be trusted, FloatingPointError tells the caller to compute it
directly: the transforms would turn the neighbours of an infinity into NaN, for one.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenflow.core import strides
from evenflow.core.meta import meta_of
from evenflow.core.shapes import Shape, ceil_div
from evenflow.core.strides import MemoryFormat
from evenflow.engine.contraction import contract
from evenflow.engine.kernels import Map, Reduction
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr, Fault, guarded
from evenflow.formula.primitives import maximum, minimum, multiply_add
from evenflow.operators.nn.sliding_windows import image_like, padded
from evenflow.operators.reductions.softmax import higher

TAPS = 3
Matrix = tuple[tuple[float, ...], ...]

# The cost of the transforms in multiply-adds, for each element that they read or write: of an image, and of a weight.
_IMAGE_COST, _WEIGHT_COST = 15, 27
_FEWEST_TILES = 1024  # in a part of the batch; with fewer, packing the weight for each part would show
_LARGEST_TAP_RATIO = 64


class Scheme(NamedTuple):
    """One algorithm F(rows, 3). It evaluates polynomials at `points` and at infinity."""

    points: tuple[float, ...]
    denominator: int

    @property
    def terms(self) -> int:
        return len(self.points) + 1

    @property
    def rows(self) -> int:
        return self.terms - TAPS + 1

    def evaluation(self, count: int) -> Matrix:
        """The matrix that takes `count` taps or output rows to terms."""
        return (*(tuple(point**power for power in range(count)) for point in self.points), (0,) * (count - 1) + (1,))

    def interpolation(self, count: int) -> Matrix:
        """The matrix that takes products to `count` taps or output rows, times the denominator."""
        weights = [self.denominator / math.prod(p - q for q in self.points if q != p) for p in self.points]
        scaled = zip((*weights, self.denominator), self.evaluation(count), strict=True)
        return tuple(zip(*([weight * entry for entry in row] for weight, row in scaled), strict=True))

    def from_input(self) -> Matrix:
        """The matrix that takes the input rows of a tile to terms."""
        return tuple(self._with_roots([q for q in self.points if q != p]) for p in (*self.points, math.inf))

    def _with_roots(self, roots: Sequence[float]) -> tuple[float, ...]:
        """The coefficients of the monic polynomial with these roots, from the constant up."""
        coefficients = [1.0] + [0.0] * (self.terms - 1)
        for root in roots:
            coefficients = [lower - root * same for lower, same in zip([0, *coefficients], coefficients, strict=False)]
        return tuple(coefficients)


F2 = Scheme((0, 1, -1), 2)
F4 = Scheme((0, 1, -1, 2, -0.5), 15)  # with -1/2 for the usual -2, errors are a third smaller


def require_finite(value: Expr) -> Expr:
    return guarded(value, ~(abs(value) < math.inf), Fault.NOT_FINITE)


@Map
def _transform(*values: Expr, matrix: Matrix, denominator: int | None = None) -> list[Expr]:
    """The product of the matrix and the values. The last transform of a convolution has a `denominator`."""
    results = []
    for row in matrix:
        (first, factor), *rest = [(value, factor) for value, factor in zip(values, row, strict=True) if factor]
        total = functools.reduce(lambda total, term: multiply_add(term[0], term[1], total), rest, first * factor)
        results.append(require_finite(total) / denominator if denominator else total)
    return results


_LARGEST_MAGNITUDE = Reduction("convolution", abs, higher, [0])


@Map
def _require_alike(top: Expr, middle: Expr, bottom: Expr) -> Expr:
    lowest, highest = minimum(minimum(top, middle), bottom), maximum(maximum(top, middle), bottom)
    return guarded(lowest, lowest * _LARGEST_TAP_RATIO < highest, Fault.NOT_FINITE)


def is_worthwhile(scheme: Scheme, input: Shape, weight: Shape, rows: int, columns: int) -> bool:
    """Whether the products saved outweigh the passes over memory, for an output of `rows` by `columns`."""
    (batch, channels, _, _), (outputs, _, _, width) = input, weight
    tiles = batch * ceil_div(rows, scheme.rows) * columns
    saved = (TAPS * batch * rows * columns - scheme.terms * tiles) * channels * outputs * width
    for_images = _IMAGE_COST * (scheme.rows + scheme.terms) * tiles * (channels + outputs)
    for_weight = _WEIGHT_COST * (TAPS + scheme.terms) * channels * outputs * width
    return min(channels, outputs) >= 32 and saved > for_images + for_weight


def _terms(
    scheme: Scheme, like: Tensor, shape: Sequence[int], fastest_first: Sequence[int]
) -> tuple[Tensor, list[Tensor]]:
    """A new tensor of [term, *shape], and a view of each term."""
    steps = strides.packed(shape, fastest_first)
    size = math.prod(shape) + 16  # so that the terms do not all fall in the same cache sets
    whole = allocate(meta_of(like.dtype, (scheme.terms, *shape), (size, *steps), like.device))
    return whole, [restrided(whole, shape, steps, term * size) for term in range(scheme.terms)]


def _image_order(memory_format: MemoryFormat) -> Shape:
    return (3, 2, 0, 1) if memory_format is MemoryFormat.contiguous_format else (1, 3, 2, 0)


def _tile_rows(scheme: Scheme, image: Tensor, count: int, first_tile: int, tiles: int) -> list[Tensor]:
    """`count` views of the image. The first holds row 0 of every tile, the second row 1, and so on."""
    (batch, channels, _, columns), (*outer, down, across) = image._meta.shape, image._meta.strides
    shape, steps = (batch, channels, tiles, columns), (*outer, scheme.rows * down, across)
    return [restrided(image, shape, steps, (scheme.rows * first_tile + row) * down) for row in range(count)]


def _tap_rows(weight: Tensor) -> list[Tensor]:
    (outputs, channels, _, width), (*outer, down, across) = weight._meta.shape, weight._meta.strides
    return [restrided(weight, (outputs, channels, width), (*outer, across), row * down) for row in range(TAPS)]


def _transformed_windows(
    scheme: Scheme, input: Tensor, before: Shape, output: Shape, width: int, memory_format: MemoryFormat
) -> Tensor:
    """The windows of the transformed input, as [term, batch, channel, tile, column, tap]."""
    (batch, channels, *sizes), tiles, columns = input._meta.shape, ceil_div(output[2], scheme.rows), output[3]
    needed = (scheme.rows * tiles + TAPS - 1, columns + width - 1)
    padded_image = padded(
        input, before, [need - size - pad for need, size, pad in zip(needed, sizes, before, strict=True)]
    )
    whole, terms = _terms(scheme, input, (batch, channels, tiles, needed[1]), _image_order(memory_format))
    _transform.several(*_tile_rows(scheme, padded_image, scheme.terms, 0, tiles), out=terms, matrix=scheme.from_input())
    steps = whole._meta.strides
    return restrided(whole, (scheme.terms, batch, channels, tiles, columns, width), (*steps, steps[-1]))


def _batch_parts(scheme: Scheme, input: Tensor, output: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield both tensors in parts of a few images, so that the terms take little memory and stay in the cache."""
    batch, _, rows, columns = output._meta.shape
    parts = max(1, batch // ceil_div(_FEWEST_TILES, ceil_div(rows, scheme.rows) * columns))
    for start, stop in itertools.pairwise(batch * part // parts for part in range(parts + 1)):
        yield input.narrow(0, start, stop - start), output.narrow(0, start, stop - start)


def forward(
    scheme: Scheme, input: Tensor, weight: Tensor, before: Shape, shape: Shape, memory_format: MemoryFormat
) -> Tensor:
    """The convolution forward for stride 1, as an output of `shape`. `before` is the leading padding."""
    outputs, channels, _, width = weight._meta.shape
    # The terms keep the weight's order of channels, so that the transform reads and writes in the same order.
    is_transposed = weight._meta.strides[0] < weight._meta.strides[1]
    taps, terms = _terms(scheme, weight, (outputs, channels, width), (0, 2, 1) if is_transposed else (1, 2, 0))
    _transform.several(*_tap_rows(weight), out=terms, matrix=scheme.evaluation(TAPS))
    result = image_like(input, shape, memory_format)
    for images, output in _batch_parts(scheme, input, result):
        windows = _transformed_windows(scheme, images, before, shape, width, memory_format)
        products, terms = _output_terms(scheme, output, memory_format)
        contract(products, "jnotx", taps, "joiv", windows, "jnitxv")
        _write_rows(scheme, terms, output)
    return result


def _output_terms(scheme: Scheme, output: Tensor, memory_format: MemoryFormat) -> tuple[Tensor, list[Tensor]]:
    batch, outputs, rows, columns = output._meta.shape
    return _terms(scheme, output, (batch, outputs, ceil_div(rows, scheme.rows), columns), _image_order(memory_format))


def _write_rows(scheme: Scheme, terms: Sequence[Tensor], output: Tensor) -> None:
    """Transform the products into the output's rows. Its last tile may be short."""
    whole_tiles, left_over = divmod(output.shape[2], scheme.rows)
    for first, tiles, count in ((0, whole_tiles, scheme.rows), (whole_tiles, 1, left_over)):
        if tiles and count:
            parts = [term.narrow(2, first, tiles) for term in terms]
            out, matrix = _tile_rows(scheme, output, count, first, tiles), scheme.interpolation(scheme.rows)[:count]
            _transform.several(*parts, out=out, matrix=matrix, denominator=scheme.denominator)


def weight_gradient(
    scheme: Scheme, input: Tensor, output: Tensor, before: Shape, shape: Shape, memory_format: MemoryFormat
) -> Tensor:
    """The weight gradient for stride 1, of `shape`. `output` is the gradient of the convolution's output."""
    (outputs, channels, _, width), rows = shape, output.shape[2]
    total, sums = _terms(scheme, input, (outputs, channels, width), (1, 2, 0))
    for part, (images, grad) in enumerate(_batch_parts(scheme, input, output)):
        windows = _transformed_windows(scheme, images, before, output._meta.shape, width, memory_format)
        transformed, terms = _output_terms(scheme, grad, memory_format)
        whole_tiles = padded(grad, (0, 0), (-rows % scheme.rows, 0))
        by_row = _tile_rows(scheme, whole_tiles, scheme.rows, 0, ceil_div(rows, scheme.rows))
        _transform.several(*by_row, out=terms, matrix=scheme.evaluation(scheme.rows))
        products = contract(allocate(total._meta) if part else total, "joiv", transformed, "jnotx", windows, "jnitxv")
        if part:
            total.add_(products)
    weight = image_like(input, shape, memory_format)
    _transform.several(*sums, out=_tap_rows(weight), matrix=scheme.interpolation(TAPS), denominator=scheme.denominator)
    if scheme is F2:
        # The three rows of taps share their products, so each has the rounding error of the largest. That shows only if
        # one is far smaller than another, as when a huge pixel at the image's edge lies under just one of them.
        _require_alike(*_tap_rows(_LARGEST_MAGNITUDE.reduce((0,), weight, keepdim=True)[0]))
    return weight
