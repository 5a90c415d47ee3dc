"""The `reduction` argument of losses: none, mean or sum over the batch."""

from __future__ import annotations

import warnings

from evenflow.engine.tensor import Tensor


def chosen_reduction(op: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """One of "none", "mean" and "sum". The two older arguments win over `reduction` if either is given."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
        warnings.warn(f"{op}: `size_average` and `reduce` are deprecated; pass reduction={reduction!r}", stacklevel=4)
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: got reduction={reduction!r}; it takes 'none', 'mean' or 'sum'")
    return reduction


def reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """The losses, their mean or their sum. If they are already multiplied by `weights`, a mean divides by that sum."""
    if reduction == "mean":
        return losses.mean() if weights is None else losses.sum() / weights.sum()
    return losses.sum() if reduction == "sum" else losses
