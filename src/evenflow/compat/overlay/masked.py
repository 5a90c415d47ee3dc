"""The statistics of the elements that a mask selects."""

from collections.abc import Sequence

from evenflow.engine.tensor import Tensor

Dims = int | Sequence[int] | None


def _sum_and_count(input: Tensor, dim: Dims, keepdim: bool, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    mask = input.new_ones(()).bool() if mask is None else mask
    return input.where(mask, 0).sum(dim, keepdim), mask.expand_as(input).sum(dim, keepdim)


def mean(input: Tensor, dim: Dims = None, *, keepdim: bool = False, mask: Tensor | None = None) -> Tensor:
    """The mean of the elements where the mask is True."""
    total, count = _sum_and_count(input, dim, keepdim, mask)
    return total / count


def var(
    input: Tensor, dim: Dims = None, unbiased: bool = True, *, keepdim: bool = False, mask: Tensor | None = None
) -> Tensor:
    """The variance of the elements where the mask is True."""
    deviations = input - mean(input, dim, keepdim=True, mask=mask)
    total, count = _sum_and_count(deviations * deviations, dim, keepdim, mask)
    return total / (count - int(unbiased)).clamp(min=0)
