"""`histogramdd`, the histogram of points in several dimensions."""

from __future__ import annotations

import math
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
    each_bins = bins if isinstance(bins, Sequence) else [bins] * rank
    if not rank or len(each_bins) != rank or (range is not None and len(range) != 2 * rank):
        raise RuntimeError(
            f"histogramdd: got shape {list(input.shape)}; it takes [..., coordinates], "
            "and for each coordinate one entry in `bins` and two in `range`"
        )
    columns = input.detach().reshape(-1, rank).unbind(1)
    edges = []
    cells = input.new_zeros(len(columns[0]), dtype=dtypes.int64)
    is_inside, volumes = cells == 0, input.new_ones(())
    for dim, (column, own_bins) in enumerate(zip(columns, each_bins, strict=True)):
        edges.append(own := bin_edges("histogramdd", column, own_bins, range and range[2 * dim : 2 * dim + 2]))
        indices, is_within = binned(column, own)
        cells, is_inside = cells * (len(own) - 1) + indices, is_inside & is_within
        volumes = volumes[..., None] * own.diff()
    weights = bin_weights("histogramdd", weight, columns[0])
    counts = bin_counts(cells, is_inside, math.prod(volumes.shape), weights).view(volumes.shape).to(input.dtype)
    return JointHistogram(counts / counts.sum() / volumes if density else counts, tuple(edges))
