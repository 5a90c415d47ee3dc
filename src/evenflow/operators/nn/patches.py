"""`unfold` and `fold` (im2col and col2im): images cut into columns of patches, and put together again."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.core.strides import MemoryFormat
from evenflow.engine.dispatch.registry import FUNCTIONAL, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.nn.sliding_windows import Ints, Slides, each_dim, overlap_add, slides_over, sliding


def _patch_slides(name: str, sizes: Sequence[int], size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Slides:
    given = (("kernel_size", size, 1), ("stride", stride, 1), ("dilation", dilation, 1), ("padding", padding, 0))
    taps, steps, gaps, pads = (each_dim(name, parameter, value, 2, least) for parameter, value, least in given)
    return slides_over(name, sizes, taps, steps, gaps, pads)


@op(FUNCTIONAL, accepts=(dtypes.bool_, *dtypes.FLOATS, *dtypes.COMPLEX))
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """Each window of an image as a column: [batch, channels * kernel elements, windows]."""
    if input.ndim not in (3, 4) or 0 in input.shape[-3:]:
        raise RuntimeError(f"unfold: got shape {list(input.shape)}; it takes [batch,] channels, height, width")
    if input.ndim == 3:
        return unfold(input.unsqueeze(0), kernel_size, dilation, padding, stride).squeeze(0)
    windows = sliding(input, _patch_slides("unfold", input.shape[2:], kernel_size, dilation, padding, stride))
    return (
        windows.permute(0, 1, 4, 5, 2, 3).clone(memory_format=MemoryFormat.contiguous_format).flatten(4).flatten(1, 3)
    )


@op(FUNCTIONAL, accepts=(dtypes.bool_, *dtypes.FLOATS, *dtypes.COMPLEX))
def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """The transpose of `unfold`: the image that the columns add up to."""
    if input.ndim == 2:
        return fold(input.unsqueeze(0), output_size, kernel_size, dilation, padding, stride).squeeze(0)
    sizes = each_dim("fold", "output_size", output_size, 2, 1)
    slides = _patch_slides("fold", sizes, kernel_size, dilation, padding, stride)
    taps, positions = [slide.taps for slide in slides], [slide.positions for slide in slides]
    if input.ndim != 3 or input.shape[1] % math.prod(taps) or input.shape[2] != math.prod(positions):
        raise RuntimeError(
            f"fold: got shape {list(input.shape)}; "
            f"it takes [batch,] channels * {math.prod(taps)}, {math.prod(positions)}"
        )
    leading = (input.shape[0], input.shape[1] // math.prod(taps))
    windows = input.reshape(*leading, *taps, *positions).permute(0, 1, 4, 5, 2, 3)
    return overlap_add(windows, (*leading, *sizes), slides, MemoryFormat.contiguous_format)
