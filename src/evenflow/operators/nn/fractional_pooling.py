"""Fractional max pooling, whose windows lie a random whole number of elements apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.shapes import Shape
from evenflow.core.strides import MemoryFormat
from evenflow.engine.dispatch.registry import FUNCTIONAL, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.ranges import arange
from evenflow.operators.nn.max_pooling import largest_at
from evenflow.operators.nn.pooling import as_batch
from evenflow.operators.nn.sliding_windows import Ints, each_dim
from evenflow.operators.random.factories import rand

Ratios = float | Sequence[float]


def _output_sizes(name: str, sizes: Shape, output_size: Ints | None, output_ratio: Ratios | None) -> Shape:
    if output_size is None:
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * len(sizes)
        if output_ratio is None or len(ratios) != len(sizes):
            raise ValueError(f"{name}: it takes an output_size, or an output_ratio of one number or {len(sizes)}")
        output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True) if ratio is not None]
    return each_dim(name, "output_size", output_size, len(sizes), 0)


def _tap_indices(sample: Tensor, size: int, taps: int, positions: int) -> Tensor:
    """The index of each tap, as [batch, channels, position, tap]. The last window ends with the input."""
    last, numbers = size - taps, arange(positions, device=sample.device)
    spacing = sample.new_tensor(last) / max(positions - 1, 1)
    starts = ((numbers + sample) * spacing).long() - (sample * spacing).long()
    return starts.where(numbers < positions - 1, last).clamp(0, last)[..., None] + arange(taps, device=sample.device)


def _declare(rank: int) -> None:
    name = f"fractional_max_pool{rank}d"

    @op(FUNCTIONAL, accepts=FLOATS, name=f"{name}_with_indices")
    def with_indices(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The values and the indices of fractional max pooling, whatever `return_indices` says."""
        images = as_batch(name, input, rank)
        (batch, channels), sizes = images.shape[:2], images.shape[2:]
        outputs = _output_sizes(name, sizes, output_size, output_ratio)
        taps = each_dim(name, "kernel_size", kernel_size, rank, 1)
        # In three dimensions PyTorch wants one element to spare.
        if any(max(out, 1) + count > size + (rank == 2) for out, count, size in zip(outputs, taps, sizes, strict=True)):
            raise RuntimeError(f"{name}: {list(outputs)} windows of {list(taps)} do not fit an input of {list(sizes)}")
        samples = _random_samples
        if samples is None:
            samples = rand(batch, channels, rank, dtype=input.dtype, device=input.device)
        if samples.dtype is not input.dtype or samples.shape[1:] != (channels, rank) or len(samples) < batch:
            wanted = f"{input.dtype.name}{[batch, channels, rank]}"
            raise RuntimeError(f"{name}: got _random_samples of {samples._meta}; they must be {wanted}")
        # An image's samples are ordered width, height, and a volume's depth, height, width.
        by_dim = samples.detach()[:batch].to(dtypes.widened(input.dtype)).split(1, 2)[:: -1 if rank == 2 else 1]
        tables = list(map(_tap_indices, by_dim, sizes, taps, outputs))
        values, indices = largest_at(images, tables, MemoryFormat.contiguous_format)
        return (values, indices) if images is input else (values.squeeze(0), indices.squeeze(0))

    @op(FUNCTIONAL, accepts=FLOATS, name=name)
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The largest element of each of the randomly spaced windows that give an output of this size or ratio."""
        results = with_indices(input, kernel_size, output_size, output_ratio, True, _random_samples)
        return results if return_indices else results[0]


for _rank in (2, 3):
    _declare(_rank)
