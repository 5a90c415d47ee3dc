"""`histogramdd`, the histogram of points in several dimensions."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.engine.dispatch.registry import FUNCTION, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.reductions.counting import JointHistogram, bin_counts, bin_edges, bin_weights, binned


@op(FUNCTION, accepts=(dtypes.float32, dtypes.float64))
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> JointHistogram:
    """The count, weight or density in each cell of a grid, and its edges. The last dimension holds the coordinates.

    `range` lists the lowest and the highest edge of each coordinate in turn.
    """
    rank = input.shape[-1] if input.ndim > 1 else 0
    each_bins: Sequence[int | Tensor] = bins if isinstance(bins, Sequence) else [bins] * rank
    if not rank or len(each_bins) != rank or (range is not None and len(range) != 2 * rank):
        raise RuntimeError(
            f"histogramdd: got shape {list(input.shape)}; it takes [..., coordinates], "
            "and for each coordinate one entry in `bins` and two in `range`"
        )
    points = input.detach().reshape(-1, rank)
    edges = [
        bin_edges("histogramdd", points[:, dim], own, range and range[2 * dim : 2 * dim + 2])
        for dim, own in enumerate(each_bins)
    ]

    def locate(part: Tensor) -> tuple[Tensor, Tensor]:
        cells, is_inside = binned(part[:, 0], edges[0])
        for dim, own in enumerate(edges[1:], 1):
            indices, is_within = binned(part[:, dim], own)
            cells, is_inside = cells * (len(own) - 1) + indices, is_inside & is_within
        return cells, is_inside

    volumes = functools.reduce(lambda outer, own: outer[..., None] * own.diff(), edges, input.new_ones(()))
    weights = bin_weights("histogramdd", weight, points)
    counts = bin_counts(locate, points, volumes.numel(), weights).view(volumes.shape).to(input.dtype)
    return JointHistogram(counts / counts.sum() / volumes if density else counts, tuple(edges))
