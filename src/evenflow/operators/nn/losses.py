"""Losses that compare each element with its target."""

from __future__ import annotations

import math
import warnings

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.promotion import promote_types
from evenflow.core.shapes import broadcast
from evenflow.engine.autograd.fused_rules import Fused
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.pointwise_forms import pointwise
from evenflow.engine.dispatch.registry import FUNCTIONAL, op, require_castable, require_dtype
from evenflow.engine.kernels import Map
from evenflow.engine.tensor import Tensor
from evenflow.formula.elementary import log, log1p
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import maximum
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.nn.activations import logsigmoid
from evenflow.operators.nn.loss_reduction import chosen_reduction, reduced
from evenflow.operators.pointwise.clamping import floored
from evenflow.operators.pointwise.masking import blend

_LOWEST_LOG = -100.0  # so that a certain, wrong prediction has a finite loss
_LOWEST_VARIANCE = 1e-12  # so that such a prediction also has a finite gradient


def _broadcast_pair(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """`input` and `target`, promoted to one dtype and broadcast to one shape."""
    if input.dtype is not target.dtype:
        common = promote_types(input.dtype, target.dtype)
        input, target = input.to(common), target.to(common)
    if input._meta.shape == target._meta.shape:
        return input, target
    shapes = f"the input has shape {list(input.shape)} and the target {list(target.shape)}"
    warnings.warn(f"{name}: {shapes}; they are broadcast, which is seldom what is meant", stacklevel=4)
    shape = broadcast(name, input.shape, target.shape)
    return input.expand(shape), target.expand(shape)


def _require_same_shape(name: str, input: Tensor, role: str, other: Tensor) -> None:
    if input._meta.shape != other._meta.shape:
        raise ValueError(f"{name}: got a {role} of shape {list(other.shape)}; it must be {list(input.shape)}")


def _weighted(name: str, losses: Tensor, input: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    _require_same_shape(name, input, "weight", weight)
    return losses * weight


def _scaled(name: str, losses: Tensor, factor: Tensor | None) -> Tensor:
    """`losses * factor`, where the factor may change neither the shape nor the dtype."""
    if factor is None:
        return losses
    if broadcast(name, losses.shape, factor.shape) != losses.shape:
        raise RuntimeError(f"{name}: shape {list(factor.shape)} does not expand to the input's, {list(losses.shape)}")
    return (losses * factor).to(losses.dtype)


@pointwise(
    name="mse_loss",
    accepts=FLOATS,
    derivative={
        "input": Fused(lambda grad, input, target: (input - target) * (2 * grad)),
        "target": Fused(lambda grad, input, target: (target - input) * (2 * grad)),
    },
)
def _squared_error(input: Expr, target: Expr) -> Expr:
    return (input - target) * (input - target)


@op(FUNCTIONAL)
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    reduction = chosen_reduction("mse_loss", size_average, reduce, reduction)
    if weight is not None and MODE.enabled:  # PyTorch then saves only the difference, so a program may write to these
        input, target = input.clone(), target.clone()
    losses = _squared_error(*_broadcast_pair("mse_loss", input, target))
    return reduced(_weighted("mse_loss", losses, input, weight), reduction, weight)


@op(FUNCTIONAL)
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    reduction = chosen_reduction("l1_loss", size_average, reduce, reduction)
    a, b = _broadcast_pair("l1_loss", input, target)
    return reduced(_weighted("l1_loss", (a - b).abs(), input, weight), reduction, weight)


def _huber_gradient(grad: Tensor, input: Tensor, target: Tensor, delta: float, divisor: float) -> Tensor:
    # `clamp` is not used, because it would give the linear part a second derivative where it begins.
    error = input - target
    return blend(error >= delta, delta, blend(error <= -delta, -delta, error)) * (grad / divisor)


@pointwise(
    name="huber_loss",
    accepts=FLOATS,
    coefficients=["delta", "divisor"],
    derivative={
        "input": Fused(_huber_gradient),
        "target": Fused(
            lambda grad, input, target, delta, divisor: _huber_gradient(grad, target, input, delta, divisor)
        ),
    },
)
def _huber(input: Expr, target: Expr, delta: Expr, divisor: Expr) -> Expr:
    error = abs(input - target)
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)) / divisor


@op(FUNCTIONAL)
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error, continued as a straight line beyond `delta`."""
    reduction = chosen_reduction("huber_loss", None, None, reduction)
    if delta <= 0:
        raise RuntimeError(f"huber_loss: got delta={delta}; it must be positive")
    require_dtype("huber_loss", input.dtype, FLOATS)
    losses = _huber(*_broadcast_pair("huber_loss", input, target), delta, 1).to(input.dtype)
    return reduced(_weighted("huber_loss", losses, input, weight), reduction)


@op(FUNCTIONAL)
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, with its corner rounded off within `beta`."""
    reduction = chosen_reduction("smooth_l1_loss", size_average, reduce, reduction)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: got beta={beta}; it must not be negative")
    a, b = _broadcast_pair("smooth_l1_loss", input, target)
    return reduced(_huber(a, b, beta, beta) if beta else (a - b).abs(), reduction)


@pointwise(
    name="binary_cross_entropy",
    accepts=FLOATS,
    derivative={
        "input": lambda grad, input, target: grad * (input - target) / floored(input * (1 - input), _LOWEST_VARIANCE),
        "target": lambda grad, input: grad * ((-input).log1p() - input.log()),
    },
)
def _binary_cross_entropy(input: Expr, target: Expr) -> Expr:
    return (target - 1) * maximum(log1p(-input), _LOWEST_LOG) - target * maximum(log(input), _LOWEST_LOG)


_are_probabilities = Map(lambda a, b: (a >= 0) & (a <= 1) & (b >= 0) & (b <= 1))


@op(FUNCTIONAL)
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of two probabilities. No logarithm goes below -100."""
    name = "binary_cross_entropy"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    _require_same_shape(name, input, "target", target)
    require_same_dtype(name, input._meta, target._meta)
    losses = _binary_cross_entropy(input, target)
    if not _are_probabilities(input, target).all():
        raise RuntimeError(f"{name}: the input and the target must lie in [0, 1]; for logits use {name}_with_logits")
    return reduced(_scaled(name, losses, weight), reduction)


@op(FUNCTIONAL)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, computed stably. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    reduction = chosen_reduction(name, size_average, reduce, reduction)
    _require_same_shape(name, input, "target", target)
    require_dtype(name, input.dtype, FLOATS)
    require_castable(name, input.dtype, target.dtype)
    x, y = input.to(dtypes.widened(input.dtype)), target.to(dtypes.widened(target.dtype))
    likelihood = _scaled(name, logsigmoid(x), None if pos_weight is None else (pos_weight - 1) * y + 1)
    return reduced(_scaled(name, (1 - y) * x - likelihood, weight), reduction).to(target.dtype)


@op(FUNCTIONAL, accepts=FLOATS)
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    reduction = chosen_reduction("soft_margin_loss", size_average, reduce, reduction)
    if target.requires_grad and MODE.enabled:
        raise RuntimeError("soft_margin_loss: there is no gradient for `target`; detach it")
    return reduced(_scaled("soft_margin_loss", -input, target).exp().log1p(), reduction)


@op(FUNCTIONAL, accepts=FLOATS)
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes in the last dimension."""
    reduction = chosen_reduction("multilabel_soft_margin_loss", size_average, reduce, reduction)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduced((losses if weight is None else losses * weight).sum(input.ndim - 1) / input.size(-1), reduction)


@op(FUNCTIONAL, accepts=FLOATS, refusal=RuntimeError)
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of `target` from log-probabilities. "batchmean" sums each sample's terms."""
    is_per_sample = reduction == "batchmean" and size_average is None and reduce is None
    reduction = chosen_reduction("kl_div", size_average, reduce, "sum" if is_per_sample else reduction)
    require_dtype("kl_div", target.dtype, FLOATS, RuntimeError)
    loss = reduced(target.exp() * (target - input) if log_target else target.xlogy(target) - target * input, reduction)
    return loss / input.shape[0] if is_per_sample and input.ndim else loss


@op(FUNCTIONAL)
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-likelihood of counts under Poisson rates. `full` adds Stirling's estimate of `log(target!)`."""
    reduction = chosen_reduction("poisson_nll_loss", size_average, reduce, reduction)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (2 * math.pi * target).log()
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return reduced(losses, reduction)


@op(FUNCTIONAL)
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """The negated log-likelihood of `target` under normal distributions with mean `input` and variance `var`."""
    name = "gaussian_nll_loss"
    reduction = chosen_reduction(name, None, None, reduction)
    variance = var if isinstance(var, Tensor) else input.new_ones(input.shape) * var
    if (var < 0).any() if isinstance(var, Tensor) else var < 0:
        raise ValueError(f"{name}: `var` must not be negative")
    if variance.shape != input.shape and variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    differing = [own for own, wanted in zip(variance.shape, input.shape, strict=False) if own != wanted]
    if variance.ndim != input.ndim or differing not in ([], [1]):
        raise ValueError(
            f"{name}: `var` has shape {list(variance.shape)}; it takes the input's, {list(input.shape)}, "
            "or that with one size 1 or without the last"
        )
    variance, error = floored(variance, eps), input - target
    losses = 0.5 * (variance.log() + error * error / variance)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
