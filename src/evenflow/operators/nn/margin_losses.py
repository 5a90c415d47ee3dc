"""Margin losses, which are 0 once two scores are at least a margin apart."""

from __future__ import annotations

import operator
from collections.abc import Callable

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import FUNCTIONAL, op, require_dtype
from evenflow.engine.kernels import Position, Reduction
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import minimum
from evenflow.operators.creation.ranges import arange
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


def _class_hinge(score: Expr, index: Expr, chosen: Expr, own: Expr, margin: Expr, *, p: int) -> Expr:
    shortfall = margin - own + score
    return where((index != chosen) & (shortfall > 0), shortfall if p == 1 else shortfall * shortfall, 0)


_CLASS_HINGES = Reduction("multi_margin_loss", _class_hinge, operator.add, [0])


def _class_hinges_gradient(grad: Tensor, scores: Tensor, chosen: Tensor, margin: float, p: int) -> Tensor:
    shortfalls = (scores + (margin - scores.gather(1, chosen))).scatter_(1, chosen, 0.0).clamp_min_(0)
    slopes = (shortfalls.sign_() if p == 1 else shortfalls).mul_(p * grad[:, None])
    return slopes.scatter_(1, chosen, -slopes.sum(1, keepdim=True))


@differentiable(scores=_class_hinges_gradient)
def _class_hinges(scores: Tensor, chosen: Tensor, margin: float, p: int) -> Tensor:
    """For each sample, the sum of the hinges of the other classes against the chosen one."""
    indices, own = Position.along(scores.shape, 1), scores.gather(1, chosen)
    return _CLASS_HINGES.reduce((1,), scores, indices, chosen, own, margin, p=p)[0]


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
    losses = (_class_hinges(scores, chosen, float(margin), p) / classes).view(target.shape)
    return reduced(losses if weight is None else losses * weight.take(target), reduction)


def _hinge(own: Expr, is_counted: Expr, rival: Expr, is_rival: Expr, *, is_slope: bool = False) -> Expr:
    shortfall = 1 - own + rival
    is_active = is_counted & is_rival & (shortfall > 0)
    return is_active.to(own.dtype) if is_slope else where(is_active, shortfall, 0)


_HINGES = Reduction("multilabel_margin_loss", _hinge, operator.add, [0])
_LIST_LENGTH = Reduction(
    "multilabel_margin_loss", lambda entry, place, size: where(entry < 0, place, size), minimum, [dtypes.highest]
)


def _pairs(scores: Tensor, chosen: Tensor, is_counted: Tensor, is_rival: Tensor) -> tuple[Tensor, ...]:
    """The operands of `_hinge`, which broadcast to [sample, listed class, other class]."""
    return scores.gather(1, chosen)[:, :, None], is_counted[:, :, None], scores[:, None], is_rival[:, None]


def _pair_hinges_gradient(grad: Tensor, scores: Tensor, chosen: Tensor, is_counted: Tensor, is_rival: Tensor) -> Tensor:
    pairs = _pairs(scores.detach(), chosen, is_counted, is_rival)
    (as_rival,), (as_own,) = (_HINGES.reduce((dim,), *pairs, is_slope=True) for dim in (1, 2))
    return as_rival.scatter_add_(1, chosen, as_own.neg_()).mul_(grad[:, None])


@differentiable(scores=_pair_hinges_gradient)
def _pair_hinges(scores: Tensor, chosen: Tensor, is_counted: Tensor, is_rival: Tensor) -> Tensor:
    """For each sample, the sum of the hinges of all pairs of a listed class and an unlisted one."""
    return _HINGES.reduce((1, 2), *_pairs(scores, chosen, is_counted, is_rival))[0]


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
    if listed.numel() and not -1 <= int(listed.min()) <= int(listed.max()) < classes:
        raise RuntimeError(f"{name}: a target is out of range; each must lie in [-1, {classes - 1}]")
    (counts,) = _LIST_LENGTH.reduce((1,), listed, Position.along(listed.shape, 1), classes, keepdim=True)
    longest = int(counts.max()) if counts.numel() else 0
    is_counted = arange(longest, device=input.device) < counts
    # An entry past the end of a list repeats its first class, which is harmless unless the list is empty.
    chosen = listed[:, :longest].where(is_counted, listed[:, :1].clamp_min(0))
    is_rival = is_counted.new_ones(scores.shape).scatter_(1, chosen, False)
    losses = _pair_hinges(scores, chosen, is_counted, is_rival) / classes
    return reduced(losses.view(input.shape[:-1]), reduction)
