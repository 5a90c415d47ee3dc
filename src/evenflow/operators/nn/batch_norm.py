"""Batch normalisation. It reads the input three times in the forward pass and twice in the backward pass."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.meta import Meta, meta_like, shape_cache
from evenflow.core.shapes import Shape
from evenflow.engine.autograd.backward import gradients_through
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import FUNCTIONAL, op
from evenflow.engine.kernels import Map, Reduction
from evenflow.engine.tensor import Tensor, allocate, raw_view
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import multiply_add, sqrt
from evenflow.fusion.replay import replayed
from evenflow.operators.reductions.sums import MEAN, add_pairs, averaged

_VARIANCE = Reduction("batch_norm", lambda x, mean: (x - mean) * (x - mean), operator.add, [0], averaged)
_GRADIENT_SUMS = Reduction("batch_norm", lambda grad, x, mean: (grad, grad * (x - mean)), add_pairs, [0, 0])


def _inverse_deviation(variance: Expr, eps: Expr) -> Expr:
    return where((variance == 0) & (eps == 0), 0, 1 / sqrt(variance + eps))


@Map
def _normalised(x: Expr, mean: Expr, variance: Expr, eps: Expr, weight: Expr, bias: Expr) -> Expr:
    return multiply_add(x - mean, _inverse_deviation(variance, eps) * weight, bias)


@Map
def _updated_running_statistics(
    old_mean: Expr, old_variance: Expr, mean: Expr, variance: Expr, momentum: Expr, unbias: Expr
) -> tuple[Expr, Expr]:
    return (1 - momentum) * old_mean + momentum * mean, (1 - momentum) * old_variance + momentum * unbias * variance


@Map
def _channel_gradients(
    total: Expr, centred: Expr, variance: Expr, weight: Expr, eps: Expr, count: Expr
) -> tuple[Expr, ...]:
    """The weight's gradient, and the coefficients of `grad`, `x - mean` and 1 in the input's gradient."""
    inverse = _inverse_deviation(variance, eps)
    scale = inverse * weight
    return centred * inverse, scale, -scale * inverse * inverse * centred / count, -scale * total / count


@Map
def _input_gradient(grad: Expr, x: Expr, mean: Expr, scale: Expr, slope: Expr, shift: Expr) -> Expr:
    return multiply_add(grad, scale, multiply_add(x - mean, slope, shift))


@shape_cache
def _along_channels(vector: Meta, ndim: int) -> Meta:
    return vector.restrided((1, *vector.shape, *[1] * (ndim - 2)), (0, *vector.strides, *[0] * (ndim - 2)))


def _per_channel(vector: Tensor, input: Tensor) -> Tensor:
    return raw_view(vector, _along_channels(vector._meta, len(input._meta.shape)), vector._offset)


def _other_dims(input: Tensor) -> Shape:
    return (0, *range(2, input.ndim))


def _empty_like(input: Tensor) -> Tensor:
    return allocate(meta_like(input._meta, None, None, input._meta.memory_format))


def _gradients(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    eps: float,
    needs: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    if not MODE.enabled:
        return _fused_gradients(grad, input, weight, mean, variance, training, eps, needs[0])
    operands = (input, weight, None if training else (mean, variance), eps)
    found = gradients_through(_composed, operands, grad, (*needs[:2], False, False)) if any(needs[:2]) else [None] * 2
    return found[0], found[1], grad.sum(_other_dims(input))


@replayed
def _fused_gradients(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    eps: float,
    needs_input: bool,
) -> tuple[Tensor | None, ...]:
    dims, wide = _other_dims(input), dtypes.widened(input.dtype)
    total, centred = _GRADIENT_SUMS.reduce(dims, grad, input, mean, keepdim=True, dtype=wide)
    factor, count = 1.0 if weight is None else _per_channel(weight, input), input.numel() // input.shape[1]
    of_weight, scale, slope, shift = _channel_gradients.several(total, centred, variance, factor, eps, count)
    of_input = None
    if needs_input:
        of_input = (
            _input_gradient(grad, input, mean, scale, slope, shift, out=_empty_like(input))
            if training
            else grad * scale
        )
    return of_input, of_weight.view(-1), total.view(-1)


def _composed(input: Tensor, weight: Tensor | None, statistics: tuple[Tensor, Tensor] | None, eps: float) -> Tensor:
    """Batch normalisation without the bias, composed of ops that have higher derivatives."""
    dims = _other_dims(input)
    mean, variance = statistics or (input.mean(dims, keepdim=True), input.var(dims, correction=0, keepdim=True))
    return (input - mean) * (variance + eps).rsqrt() * (1 if weight is None else weight.view(mean.shape))


@differentiable({("input", "weight", "bias"): _gradients})
@replayed
def _native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    eps: float,
) -> Tensor:
    """The normalised input. In training, `mean` and `variance` come from the input, and the gradient allows for it."""
    factor = 1.0 if weight is None else _per_channel(weight, input)
    shift = 0.0 if bias is None else _per_channel(bias, input)
    return _normalised(input, mean, variance, eps, factor, shift, out=_empty_like(input))


def _require_per_channel(input: Tensor, **vectors: Tensor | None) -> None:
    shape, allowed = input._meta.shape[1:2], (input.dtype, dtypes.widened(input.dtype))
    for name, vector in vectors.items():
        if vector is not None and (vector._meta.shape != shape or vector._meta.dtype not in allowed):
            raise RuntimeError(
                f"batch_norm: `{name}` is {vector._meta}; it must be {input.dtype.name}[{input.shape[1]}]"
            )


@op(FUNCTIONAL, accepts=FLOATS)
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel.

    Training uses the batch's statistics and updates the running ones. Evaluation uses the running statistics.
    """
    shape, elements = input._meta.shape, input._meta.numel
    if not elements:
        return input.clone() if weight is None or bias is None else input * weight.sum() + bias.sum()
    if len(shape) < 2 or eps < 0 or (training and (elements == shape[1] or eps == 0)):
        raise (IndexError if input.ndim < 2 else ValueError)(
            f"batch_norm: got shape {list(input.shape)} and eps {eps}; it takes [batch, channels, ...], "
            "and training needs more than 1 value per channel and a positive eps"
        )
    _require_per_channel(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise (ValueError if training else RuntimeError)(
            "batch_norm: pass both running_mean and running_var, or in training neither"
        )
    if training:
        mean, variance = _statistics(input, running_mean, running_var, float(momentum))
    else:
        mean, variance = (_per_channel(each, input) for each in (running_mean, running_var) if each is not None)
    return _native_batch_norm(input, weight, bias, mean, variance, bool(training), float(eps))


@replayed
def _statistics(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> tuple[Tensor, Tensor]:
    """The batch's mean and variance. The running statistics, if given, are updated in place."""
    running = [_per_channel(each, input) for each in (running_mean, running_var) if each is not None]
    dims, wide, count = _other_dims(input), dtypes.widened(input.dtype), input.numel() // input.shape[1]
    (mean,) = MEAN.reduce(dims, input, keepdim=True, dtype=wide, into=wide)
    (variance,) = _VARIANCE.reduce(dims, input, mean, keepdim=True, dtype=wide)
    if running:
        _updated_running_statistics.several(*running, mean, variance, momentum, count / (count - 1), out=running)
    return mean, variance
