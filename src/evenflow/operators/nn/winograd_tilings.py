"""The matrices of Winograd's algorithms, and the choice of the cheapest one for a convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core.shapes import Shape, ceil_div

Matrix = tuple[tuple[float, ...], ...]

# The cost of the transforms in multiply-adds, for each element that they read or write: of an image, and of a weight.
_IMAGE_COST, _WEIGHT_COST = 15, 23
_TRANSPOSED_IMAGE_COST = 26  # tiles across the width need a copy of the image with its channels last
_FEWEST_CHANNELS = 32


class Scheme(NamedTuple):
    """The algorithm F(outputs, taps) along one dimension. It evaluates polynomials at `points` and at infinity."""

    taps: int
    points: tuple[float, ...]
    denominator: int

    @property
    def terms(self) -> int:
        return len(self.points) + 1

    @property
    def outputs(self) -> int:
        return self.terms - self.taps + 1

    def evaluation(self, count: int) -> Matrix:
        """The matrix that takes `count` taps or outputs to terms."""
        return (*(tuple(point**power for power in range(count)) for point in self.points), (0,) * (count - 1) + (1,))

    def interpolation(self, count: int) -> Matrix:
        """The matrix that takes products to `count` taps or outputs, times the denominator."""
        weights = [self.denominator / math.prod(p - q for q in self.points if q != p) for p in self.points]
        scaled = zip((*weights, self.denominator), self.evaluation(count), strict=True)
        return tuple(zip(*([weight * entry for entry in row] for weight, row in scaled), strict=True))

    def from_input(self) -> Matrix:
        """The matrix that takes the pixels of a tile to terms."""
        return tuple(self._with_roots([q for q in self.points if q != p]) for p in (*self.points, math.inf))

    def _with_roots(self, roots: Sequence[float]) -> tuple[float, ...]:
        """The coefficients of the monic polynomial with these roots, from the constant up."""
        coefficients = [1.0] + [0.0] * (self.terms - 1)
        for root in roots:
            coefficients = [lower - root * same for lower, same in zip([0, *coefficients], coefficients, strict=False)]
        return tuple(coefficients)


DIRECT = Scheme(1, (), 1)  # F(1, 1) transforms nothing, and leaves the taps to the contraction
F2 = Scheme(3, (0, 1, -1), 2)
F4 = Scheme(3, (0, 1, -1, 2, -0.5), 15)  # with -1/2 for the usual -2, errors are a third smaller


class Tiling(NamedTuple):
    """A scheme for each dimension of an image."""

    down: Scheme
    across: Scheme

    @property
    def terms(self) -> int:
        return self.down.terms * self.across.terms

    @property
    def denominator(self) -> int:
        return self.down.denominator * self.across.denominator

    def spare_taps(self, width: int) -> int:
        """How many taps of a weight of this width each term has."""
        return width - self.across.taps + 1

    def tiles(self, sizes: Shape) -> Shape:
        """The rows and columns of tiles that cover an output."""
        return tuple(ceil_div(size, each.outputs) for size, each in zip(sizes, self, strict=True))

    def covered(self, tiles: Shape) -> Shape:
        """The rows and columns of outputs in those tiles."""
        return tuple(count * each.outputs for count, each in zip(tiles, self, strict=True))


def _cost(tiling: Tiling, weight: Shape, output: Shape) -> int:
    """The multiply-adds of a convolution, and their equivalent for its transforms."""
    outputs, channels, _, width = weight
    tiles, weights = output[0] * math.prod(tiling.tiles(output[2:])), channels * outputs * tiling.spare_taps(width)
    each = _IMAGE_COST if tiling.across is DIRECT else _TRANSPOSED_IMAGE_COST
    for_images = each * (math.prod(tiling.covered((1, 1))) + tiling.terms) * tiles * (channels + outputs)
    for_weight = _WEIGHT_COST * (tiling.down.taps * tiling.across.taps + tiling.terms) * weights
    return tiling.terms * tiles * weights + for_images + for_weight


def cheapest(weight: Shape, output: Shape, may_leak: bool) -> Tiling | None:
    """The best tiling for a plain convolution, or None if none pays. F(4, 3) is a candidate if rounding `may_leak`."""
    if weight[2] != F2.taps or min(weight[:2]) < _FEWEST_CHANNELS:
        return None
    candidates = [Tiling(F2, DIRECT), *[Tiling(F2, F2)] * (weight[3] == F2.taps), *[Tiling(F4, DIRECT)] * may_leak]
    best = min(candidates, key=lambda tiling: _cost(tiling, weight, output))
    return best if _cost(best, weight, output) < math.prod(output) * math.prod(weight[1:]) else None
