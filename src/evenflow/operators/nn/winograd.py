"""Winograd's F(2, 3) and F(4, 3), which save products in a convolution with three taps along a dimension.

F(2, 3) makes two outputs from four products in place of six, and each product of an output holds only pixels of its own
window. It runs along the height, or along both dimensions. F(4, 3) makes four outputs from six products in place of
twelve. It also adds in pixels of neighbouring windows, which cancel only up to rounding, so it runs only where the user
has allowed less precision, and only along the height.

Every coefficient is a short binary fraction, and the one division comes last, so small integers give exact results.
Where a result cannot be trusted, FloatingPointError tells the caller to compute it directly: the transforms would turn
the neighbours of an infinity into NaN, for one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from evenflow.core import dtypes, strides
from evenflow.core.meta import meta_of
from evenflow.core.shapes import Shape, ceil_div
from evenflow.core.strides import MemoryFormat
from evenflow.engine.contraction import contract
from evenflow.engine.kernels import Map, Reduction, copy
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr, Fault, guarded
from evenflow.formula.primitives import maximum, minimum, multiply_add
from evenflow.operators.nn.sliding_windows import image_like, interior, padded
from evenflow.operators.nn.winograd_tilings import DIRECT, F2, Matrix, Tiling
from evenflow.operators.reductions.softmax import higher

_FEWEST_TILES = 512  # in a part of the batch; with fewer, packing the weight for each part would show
_LARGEST_TAP_RATIO = 64


def require_finite(value: Expr) -> Expr:
    return guarded(value, ~(abs(value) < math.inf), Fault.NOT_FINITE)


def _times(matrix: Matrix, values: Sequence[Expr]) -> list[Expr]:
    results = []
    for row in matrix:
        (first, factor), *rest = [(value, factor) for value, factor in zip(values, row, strict=True) if factor]
        results.append(
            functools.reduce(lambda total, term: multiply_add(term[0], term[1], total), rest, first * factor)
        )
    return results


@Map
def _transform(*operands: Expr, matrices: tuple[Matrix, Matrix], denominator: int | None = None) -> list[Expr]:
    """A tile with one matrix applied down it and one across.

    The last transform of a convolution has a denominator, and may have a bias after the tile.
    """
    (down, across), width = matrices, len(matrices[1][0])
    tile, bias = operands[: len(down[0]) * width], operands[len(down[0]) * width :]
    columns = [_times(down, tile[column::width]) for column in range(width)]
    results = [value for row in zip(*columns, strict=True) for value in _times(across, row)]
    return [sum(bias, require_finite(value) / denominator) for value in results] if denominator else results


_LARGEST_MAGNITUDE = Reduction("convolution", abs, higher, [0])


@Map
def _require_alike(*magnitudes: Expr) -> Expr:
    lowest, highest = (functools.reduce(pick, magnitudes) for pick in (minimum, maximum))
    return guarded(lowest, lowest * _LARGEST_TAP_RATIO < highest, Fault.NOT_FINITE)


def _terms(
    tiling: Tiling, like: Tensor, shape: Sequence[int], fastest_first: Sequence[int]
) -> tuple[Tensor, list[Tensor]]:
    """A new tensor of [term, *shape], and a view of each term."""
    steps = strides.packed(shape, fastest_first)
    size = math.prod(shape) + 16  # so that the terms do not all fall in the same cache sets
    whole = allocate(meta_of(dtypes.widened(like.dtype), (tiling.terms, *shape), (size, *steps), like.device))
    return whole, [restrided(whole, shape, steps, term * size) for term in range(tiling.terms)]


def _image_terms(tiling: Tiling, image: Tensor, tiles: Shape, layout: MemoryFormat) -> tuple[Tensor, list[Tensor]]:
    order = (3, 2, 0, 1) if layout is MemoryFormat.contiguous_format else (1, 3, 2, 0)
    return _terms(tiling, image, (*image._meta.shape[:2], *tiles), order)


def _layout(tiling: Tiling, memory_format: MemoryFormat) -> MemoryFormat:
    """The format to transform in. Tiles across the width break up its rows, so vectors then run along the channels."""
    return memory_format if tiling.across is DIRECT else MemoryFormat.channels_last


def _tile_views(tiling: Tiling, image: Tensor, size: Shape, tiles: Shape) -> list[Tensor]:
    """For each pixel of a tile of `size`, in row-major order, a view that holds that pixel of every tile."""
    *outer, down, across = image._meta.strides
    shape, steps = (
        (*image._meta.shape[:2], *tiles),
        (*outer, tiling.down.outputs * down, tiling.across.outputs * across),
    )
    return [restrided(image, shape, steps, row * down + column * across) for row, column in product(*map(range, size))]


def _tap_views(tiling: Tiling, weight: Tensor) -> list[Tensor]:
    """A view for each tap that the transform reads. Its last dimension has the taps left to the contraction."""
    (outputs, channels, _, width), (*outer, down, across) = weight._meta.shape, weight._meta.strides
    shape, taps = (outputs, channels, tiling.spare_taps(width)), product(*(range(each.taps) for each in tiling))
    return [restrided(weight, shape, (*outer, across), row * down + column * across) for row, column in taps]


def _padded_to(image: Tensor, before: Shape, sizes: Sequence[int], layout: MemoryFormat) -> Tensor:
    after = [need - size - pad for need, size, pad in zip(sizes, image._meta.shape[2:], before, strict=True)]
    return padded(image, before, after, memory_format=layout)


def _transformed_windows(
    tiling: Tiling, input: Tensor, before: Shape, tiles: Shape, width: int, layout: MemoryFormat
) -> Tensor:
    """The windows of the transformed input, as [term, batch, channel, tile row, tile column, spare tap]."""
    (rows, columns), spare = tiling.covered(tiles), tiling.spare_taps(width)
    image = _padded_to(input, before, (rows + tiling.down.taps - 1, columns + width - 1), layout)
    read = (tiles[0], tiles[1] + spare - 1)
    whole, terms = _image_terms(tiling, input, read, layout)
    pixels = _tile_views(tiling, image, tuple(each.terms for each in tiling), read)
    _transform.several(*pixels, out=terms, matrices=tuple(each.from_input() for each in tiling))
    steps = whole._meta.strides
    return restrided(whole, (*whole._meta.shape[:3], *tiles, spare), (*steps, steps[-1]))


def _batch_parts(input: Tensor, output: Tensor, tiles: Shape) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield both tensors in parts of a few images, so that the terms take little memory and stay in the cache."""
    batch = len(output)
    parts = max(1, batch // ceil_div(_FEWEST_TILES, math.prod(tiles)))
    for start, stop in pairwise(batch * part // parts for part in range(parts + 1)):
        yield input.narrow(0, start, stop - start), output.narrow(0, start, stop - start)


def _write_outputs(
    tiling: Tiling, products: Sequence[Tensor], bias: Tensor | None, output: Tensor, layout: MemoryFormat
) -> None:
    tiles, (rows, columns) = products[0]._meta.shape[2:], output._meta.shape[2:]
    fits = tiling.covered(tiles) == (rows, columns) and output._meta.memory_format is layout
    whole = output if fits else image_like(output, (*output._meta.shape[:2], *tiling.covered(tiles)), layout)
    pixels = _tile_views(tiling, whole, tuple(each.outputs for each in tiling), tiles)
    matrices = tuple(each.interpolation(each.outputs) for each in tiling)
    biases = [] if bias is None else [bias]
    _transform.several(*products, *biases, out=pixels, matrices=matrices, denominator=tiling.denominator)
    if not fits:
        copy(interior(whole, (0, 0), (rows, columns)), out=output)


def forward(
    tiling: Tiling,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    before: Shape,
    shape: Shape,
    memory_format: MemoryFormat,
) -> Tensor:
    """The convolution forward for stride 1, as an output of `shape`. `before` is the leading padding."""
    tiles, layout, views = tiling.tiles(shape[2:]), _layout(tiling, memory_format), _tap_views(tiling, weight)
    # The terms keep the weight's order of channels, so that the transform reads and writes in the same order.
    is_transposed = weight._meta.strides[0] < weight._meta.strides[1]
    taps, terms = _terms(tiling, weight, views[0]._meta.shape, (0, 2, 1) if is_transposed else (1, 2, 0))
    _transform.several(*views, out=terms, matrices=tuple(each.evaluation(each.taps) for each in tiling))
    result = image_like(input, shape, memory_format)
    for images, output in _batch_parts(input, result, tiles):
        windows = _transformed_windows(tiling, images, before, tiles, weight._meta.shape[3], layout)
        products, terms = _image_terms(tiling, output, tiles, layout)
        contract(products, "jnoyx", taps, "joiv", windows, "jniyxv")
        del windows, products  # so that the next tensors reuse their memory
        _write_outputs(tiling, terms, bias, output, layout)
        del terms
    return result


def weight_gradient(
    tiling: Tiling, input: Tensor, output: Tensor, before: Shape, shape: Shape, memory_format: MemoryFormat
) -> Tensor:
    """The weight gradient for stride 1, of `shape`. `output` is the gradient of the convolution's output."""
    tiles, layout = tiling.tiles(output._meta.shape[2:]), _layout(tiling, memory_format)
    total, sums = _terms(tiling, input, (*shape[:2], tiling.spare_taps(shape[3])), (1, 2, 0))
    for part, (images, grad) in enumerate(_batch_parts(input, output, tiles)):
        windows = _transformed_windows(tiling, images, before, tiles, shape[3], layout)
        transformed, terms = _image_terms(tiling, grad, tiles, layout)
        whole = _padded_to(grad, (0, 0), tiling.covered(tiles), layout)
        pixels = _tile_views(tiling, whole, tuple(each.outputs for each in tiling), tiles)
        _transform.several(*pixels, out=terms, matrices=tuple(each.evaluation(each.outputs) for each in tiling))
        products = contract(allocate(total._meta) if part else total, "joiv", transformed, "jnoyx", windows, "jniyxv")
        if part:
            total.add_(products)
        del windows, transformed, terms, whole, pixels
    weight = image_like(input, shape, memory_format)
    matrices = tuple(each.interpolation(each.taps) for each in tiling)
    _transform.several(*sums, out=_tap_views(tiling, weight), matrices=matrices, denominator=tiling.denominator)
    if tiling.down is F2:
        # The taps share their products, so each has the rounding error of the largest. That shows only if one is far
        # smaller than another, as when a huge pixel at the image's edge lies under just some of them.
        _require_alike(*_tap_views(tiling, _LARGEST_MAGNITUDE.reduce((0,), weight, keepdim=True)[0]))
    return weight
