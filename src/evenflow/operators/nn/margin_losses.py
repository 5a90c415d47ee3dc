"""Margin losses, which are 0 once two scores are at least a margin apart."""

from __future__ import annotations

from collections.abc import Callable

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.engine.dispatch.registry import FUNCTIONAL, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.nn.distances import pairwise_distance
from evenflow.operators.nn.loss_reduction import chosen_reduction, reduced

_SMALLEST_SQUARE = 1e-12  # added to a squared length, so that a zero vector has a cosine


def _require_one_rank(name: str, *tensors: Tensor) -> None:
    if len({each.ndim for each in tensors}) > 1:
        shapes = ", ".join(str(list(each.shape)) for each in tensors)
        raise RuntimeError(f"{name}: got shapes {shapes}; all must have the same number of dimensions")


@op(FUNCTIONAL)
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    reduction = chosen_reduction("hinge_embedding_loss", size_average, reduce, reduction)
    shortfall = ((margin if input.dtype in FLOATS else int(margin)) - input).clamp_min(0)
    return reduced(shortfall.where(target != 1, 0) + input.where(target != -1, 0), reduction)


@op(FUNCTIONAL)
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`. A target of 1 ranks `input1` higher, and -1 ranks it lower."""
    reduction = chosen_reduction("margin_ranking_loss", size_average, reduce, reduction)
    _require_one_rank("margin_ranking_loss", input1, input2, target)
    return reduced((-target * (input1 - input2) + float(margin)).clamp_min(0), reduction)


@op(FUNCTIONAL)
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cosine` of the inputs where the target is 1, and `max(0, cosine - margin)` where it is -1."""
    reduction = chosen_reduction("cosine_embedding_loss", size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"cosine_embedding_loss: got shapes {list(input1.shape)}, {list(input2.shape)} and {list(target.shape)}; "
            "it takes (N, D), (N, D) and (N), with or without N"
        )
    first, second = ((each * each).sum(-1) + _SMALLEST_SQUARE for each in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    return reduced(
        (1 - cosine).where(target == 1, 0) + (cosine - margin).clamp_min(0).where(target == -1, 0), reduction
    )


@op(FUNCTIONAL)
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, distance(anchor, positive) - distance(anchor, negative) + margin)`.

    With `swap`, the distance of `negative` is taken to the nearer of `anchor` and `positive`.
    """
    name, distance = "triplet_margin_loss", distance_function or pairwise_distance
    reduction = chosen_reduction(name, None, None, reduction)
    if margin <= 0:
        raise ValueError(f"{name}: got margin={margin}; it must be positive")
    _require_one_rank(name, anchor, positive, negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced((margin + near - far).clamp_min(0), reduction)


@op(FUNCTIONAL)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `p`-norm as the distance."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction("triplet_margin_loss", size_average, reduce, reduction),
    )


def _as_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The scores as (samples, classes)."""
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"{name}: got shape {list(input.shape)}; it takes (N, C) or (C), with at least one class")
    require_dtype(name, input.dtype, (dtypes.float32, dtypes.float64))
    require_dtype(name, target.dtype, (dtypes.int64,), RuntimeError)
    return input if input.ndim == 2 else input.reshape(1, -1)


@op(FUNCTIONAL)
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - input[target] + input[i]) ** p`, summed over other classes `i`, divided by the class count."""
    name = "multi_margin_loss"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    if p not in (1, 2) or (weight is not None and weight.ndim != 1):
        raise ValueError(f"{name}: `p` must be 1 or 2, and `weight` a vector")
    scores = _as_rows(name, input, target)
    samples, classes = scores.shape
    if target.ndim > 1 or target.numel() != samples or (weight is not None and len(weight) != classes):
        raise RuntimeError(
            f"{name}: an input of shape {list(input.shape)} takes {samples} targets and {classes} weights"
        )
    chosen = target.reshape(samples, 1)
    shortfalls = (margin - scores.gather(1, chosen) + scores).relu().scatter(1, chosen, 0.0)
    losses = (shortfalls**p).mean(1).view(target.shape)
    return reduced(losses if weight is None else losses * weight.take(target), reduction)


@op(FUNCTIONAL)
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """The multi-label hinge loss. A row of `target` lists classes, and ends at its first -1.

    It sums `max(0, 1 - input[t] + input[i])` over listed classes `t` and unlisted `i`, and divides by the class count.
    """
    name = "multilabel_margin_loss"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    scores = _as_rows(name, input, target)
    if (target.shape or (1,)) != (input.shape or (1,)):
        raise RuntimeError(f"{name}: got a target of shape {list(target.shape)}; it must be {list(input.shape)}")
    listed, classes = target.reshape(scores.shape), scores.shape[1]
    if ((listed < -1) | (listed >= classes)).any():
        raise RuntimeError(f"{name}: a target is out of range; each must lie in [-1, {classes - 1}]")
    counted = (listed < 0).cumsum(1) == 0
    mentions = scores.new_zeros(scores.shape).scatter_add_(1, listed.clamp_min(0), counted.to(scores.dtype))
    pairs = mentions.unsqueeze(2) * (mentions == 0).unsqueeze(1)
    shortfalls = (1 - scores.unsqueeze(2) + scores.unsqueeze(1)).relu()
    losses = (shortfalls.where(pairs > 0, 0) * pairs).sum((1, 2)) / classes
    return reduced(losses.view(input.shape[:-1]), reduction)
