"""Cross-entropy and negative log-likelihood. The classes lie along dimension 1, or dimension 0 of a vector."""

from __future__ import annotations

import operator

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.shapes import replaced
from evenflow.engine import indexed
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.pointwise_forms import pointwise
from evenflow.engine.dispatch.registry import FUNCTIONAL, op, require_dtype
from evenflow.engine.kernels import Map, Position
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.elementary import exp
from evenflow.formula.expr import Expr, where
from evenflow.operators.arguments import private_copy
from evenflow.operators.linalg.matmul import linear
from evenflow.operators.nn.loss_reduction import chosen_reduction, reduced
from evenflow.operators.reductions.softmax import log_probability, log_softmax, normalisers, softmax

_at_class = Map(lambda value, chosen, position: where(position == chosen, value, 0))


@Map
def _fused_logit_gradient(logit: Expr, peak: Expr, reciprocal: Expr, grad: Expr, chosen: Expr, position: Expr) -> Expr:
    return where(position == chosen, grad, 0) - exp(logit - peak) * reciprocal * grad


@Map
def _counted_classes(target: Expr, ignore_index: Expr) -> tuple[Expr, Expr]:
    """Whether a sample counts, and its class. An ignored one gets class 0, which is safe to look up."""
    counted = target.to(dtypes.int64) != ignore_index
    return counted, where(counted, target.to(dtypes.int64), 0)


def _penalty_gradient(grad: Tensor, weight: Tensor | float, counted: Tensor) -> Tensor:
    return _penalty(grad, weight, counted)


@pointwise(masks=["counted"], derivative={"score": _penalty_gradient})
def _penalty(score: Expr, weight: Expr, counted: Expr) -> Expr:
    return where(counted, -score * weight, 0)


def _class_dim(ndim: int) -> int:
    return 0 if ndim == 1 else 1


def _placed_gradient(grad: Tensor, classes: Tensor, name: str) -> Tensor:
    return _picked(grad, classes, name)


@differentiable(values=_placed_gradient)
def _placed(values: Tensor, classes: Tensor, name: str, meta: Meta) -> Tensor:
    """A tensor of zeros in the shape of `meta`, with each sample's value at its class."""
    dim, out = _class_dim(len(meta.shape)), allocate(packed_meta(values.dtype, meta.shape, meta.device))
    return _at_class(values.unsqueeze(dim), classes.unsqueeze(dim), Position.along(meta.shape, dim), out=out)


@differentiable(input=lambda grad, classes, name, input_meta: _placed(grad, classes, name, input_meta))
def _picked(input: Tensor, classes: Tensor, name: str) -> Tensor:
    """Each sample's score at its class."""
    return indexed.gather(name, input.transpose(0, _class_dim(input.ndim)), [classes])


def _logit_gradient(grad: Tensor, logits: Tensor, classes: Tensor, statistics: tuple[Tensor, ...]) -> Tensor:
    dim, (peak, reciprocal, _) = _class_dim(logits.ndim), statistics
    if MODE.enabled:
        return _placed(grad, classes, "cross_entropy", logits._meta) - softmax(logits, dim) * grad.unsqueeze(dim)
    position = Position.along(logits.shape, dim)
    return _fused_logit_gradient(logits, peak, reciprocal, grad.unsqueeze(dim), classes.unsqueeze(dim), position)


@differentiable(logits=_logit_gradient)
def _picked_log_softmax(logits: Tensor, classes: Tensor, statistics: tuple[Tensor, ...]) -> Tensor:
    """Each sample's log-probability of its class, computed without storing the whole `log_softmax`."""
    dim, (peak, _, log_total) = _class_dim(logits.ndim), statistics
    picked = _picked(logits, classes, "cross_entropy")
    return log_probability(picked, peak.squeeze(dim), log_total.squeeze(dim), dtype=peak.dtype)


def _require_class_weight(name: str, input: Tensor, weight: Tensor | None) -> None:
    count = input.shape[_class_dim(input.ndim)]
    if weight is not None and weight.shape != (count,):
        raise RuntimeError(
            f"{name}: got a weight of shape {list(weight.shape)}; it takes [{count}], one for each class"
        )


def _checked_target(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    """The class indices, checked to have the input's shape without the class dimension."""
    if not input.ndim:
        raise ValueError(f"{name}: the input is 0-dim; it needs a dimension of classes")
    expected = replaced(input.shape, _class_dim(input.ndim))
    if input.ndim == 1 and target.shape == (1,):
        target = target.view(())
    if target.shape != expected:
        error = RuntimeError if target.shape[:1] == expected[:1] or target.ndim > input.ndim == 1 else ValueError
        raise error(
            f"{name}: got a target of shape {list(target.shape)} for an input of {list(input.shape)}; "
            f"class indices take the shape {list(expected)}"
        )
    require_dtype(name, input.dtype, FLOATS)
    if target.dtype is not dtypes.int64 and (target.dtype is not dtypes.uint8 or input.ndim > 2):
        raise RuntimeError(f"{name}: got a {target.dtype.name} target; class indices must be int64")
    _require_class_weight(name, input, weight)
    if weight is not None and weight.dtype is not input.dtype:
        raise RuntimeError(f"{name}: got a {weight.dtype.name} weight; it must be {input.dtype.name}, as the input is")
    if weight is not None and weight.requires_grad and MODE.enabled:
        raise RuntimeError(f"{name}: there is no gradient for `weight`; detach it")
    return target


def _index_loss(
    name: str, scores: Tensor, classes: Tensor, counted: Tensor, weight: Tensor | None, reduction: str
) -> tuple[Tensor, Tensor]:
    """The loss of the picked `scores`, and the weight that each sample has in a mean."""
    shares = counted if weight is None else indexed.gather(name, weight, [classes]).to(scores.dtype) * counted
    return reduced(_penalty(scores, shares, counted), reduction, shares), shares


def _weighted_total(terms: Tensor, weight: Tensor | None) -> Tensor:
    dim = _class_dim(terms.ndim)
    return (terms if weight is None else terms * weight.view(-1, *[1] * (terms.ndim - dim - 1))).sum(dim)


@op(FUNCTIONAL)
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-probability that `input` gives each sample's class."""
    reduction = chosen_reduction("nll_loss", size_average, reduce, reduction)
    counted, classes = _counted_classes.several(
        _checked_target("nll_loss", input, target, weight), operator.index(ignore_index)
    )
    scores = _picked(input, classes, "nll_loss").to(dtypes.widened(input.dtype))
    return _index_loss("nll_loss", scores, classes, counted, weight, reduction)[0].to(input.dtype)


def _probability_loss(input: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    require_dtype("cross_entropy", target.dtype, FLOATS, RuntimeError)
    dim = _class_dim(input.ndim)
    log_probabilities = log_softmax(input, dim)
    _require_class_weight("cross_entropy", input, weight)
    if smoothing > 0:
        target = target * (1 - smoothing) + smoothing / max(input.shape[dim], 1)
    return -_weighted_total(log_probabilities * target, weight)


@op(FUNCTIONAL)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits and a target, which holds class indices or, in the input's shape, probabilities."""
    name = "cross_entropy"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    if label_smoothing > 1:
        raise RuntimeError(f"{name}: got label_smoothing={label_smoothing}; it must lie in [0, 1]")
    if target.shape == input.shape:
        if ignore_index >= 0:
            raise RuntimeError(f"{name}: `ignore_index` needs class indices, but the target holds probabilities")
        return reduced(_probability_loss(input, target, weight, label_smoothing), reduction)

    require_dtype(name, input.dtype, FLOATS)
    counted, classes = _counted_classes.several(
        _checked_target(name, input, target, weight), operator.index(ignore_index)
    )
    dim = _class_dim(input.ndim)
    scores = _picked_log_softmax(private_copy(input), classes, normalisers(input, (dim,)))
    loss, shares = _index_loss(name, scores, classes, counted, weight, reduction)
    if label_smoothing > 0:
        totals = _weighted_total(log_softmax(input, dim, scores.dtype), weight)
        uniform = _penalty(totals, label_smoothing / max(input.shape[dim], 1), counted)
        loss = loss * (1 - label_smoothing) + reduced(uniform, reduction, shares)
    return loss.to(input.dtype)


@op(FUNCTIONAL)
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    """`cross_entropy` of the logits that a linear layer gives. Its weight has the shape (classes, ..., features)."""
    name, outputs = "linear_cross_entropy", linear_weight.shape[:-1]
    if options is not None:
        raise NotImplementedError(f"{name}: the logits cannot be computed in chunks; leave out `options`")
    fits = input.ndim == 2 or input.ndim == len(outputs) == 1
    if not (fits and outputs) or (linear_bias is not None and linear_bias.shape != outputs):
        raise RuntimeError(
            f"{name}: got an input of shape {list(input.shape)} and a weight of {list(linear_weight.shape)}; "
            "they must be (N, F) and (C, ..., F), with a bias of (C, ...)"
        )
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = linear(input, linear_weight.flatten(0, -2), bias).view(input.shape[:-1] + outputs)
    if ignore_index is not None and target.shape == logits.shape:
        raise RuntimeError(f"{name}: `ignore_index` needs class indices, but the target holds probabilities")
    ignored = -100 if ignore_index is None else ignore_index
    return cross_entropy(logits, target, weight, None, ignored, None, reduction, label_smoothing)
