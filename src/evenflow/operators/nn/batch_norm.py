"""Batch normalisation. The variance is computed in a second pass, so a large mean causes no cancellation."""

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
from evenflow.engine.normalizing import Normalization
from evenflow.engine.tensor import Tensor, allocate, raw_view
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import multiply_add, sqrt
from evenflow.fusion.replay import replayed
from evenflow.operators.reductions.sums import add_pairs, averaged

MEAN_OF_FIRST = Reduction("norm", lambda x, *others: x, operator.add, [0], averaged)


def _squared_deviation(x: Expr, eps: Expr, weight: Expr, bias: Expr, mean: Expr) -> Expr:
    return (x - mean) * (x - mean)


def _inverse_deviation(variance: Expr, eps: Expr) -> Expr:
    return where((variance == 0) & (eps == 0), 0, 1 / sqrt(variance + eps))


def _normalised(x: Expr, eps: Expr, weight: Expr, bias: Expr, mean: Expr, variance: Expr) -> Expr:
    return multiply_add(x - mean, _inverse_deviation(variance, eps) * weight, bias)


def _parameter_gradients(grad: Expr, x: Expr, mean: Expr, inverse: Expr, *others: Expr) -> tuple[Expr, Expr]:
    """The terms whose sums are the gradients of the bias and of the weight."""
    return grad, grad * ((x - mean) * inverse)


def _input_gradient(
    grad: Expr, x: Expr, mean: Expr, inverse: Expr, weight: Expr, share: Expr, of_bias: Expr, of_weight: Expr
) -> Expr:
    return (grad - multiply_add(x - mean, inverse * of_weight * share, of_bias * share)) * (inverse * weight)


_VARIANCE = Reduction("batch_norm", _squared_deviation, operator.add, [0], averaged)
_GRADIENT_SUMS = Reduction("batch_norm", _parameter_gradients, add_pairs, [0, 0])

_by_own_statistics, _by_given_statistics = Normalization([MEAN_OF_FIRST, _VARIANCE], _normalised), Map(_normalised)
_inverse, _backward = Map(_inverse_deviation), Normalization([_GRADIENT_SUMS], _input_gradient)


@Map
def _updated_running_statistics(
    old_mean: Expr, old_variance: Expr, mean: Expr, variance: Expr, momentum: Expr, unbias: Expr
) -> tuple[Expr, Expr]:
    return (1 - momentum) * old_mean + momentum * mean, (1 - momentum) * old_variance + momentum * unbias * variance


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
    inverse, factor = _inverse(variance, eps, dtype=wide), 1.0 if weight is None else _per_channel(weight, input)
    if training and needs_input:
        of_input, share = _empty_like(input), input.shape[1] / input.numel()
        of_bias, of_weight = _backward(dims, of_input, grad, input, mean, inverse, factor, share)
        return of_input, of_weight.view(-1), of_bias.view(-1)
    of_bias, of_weight = _GRADIENT_SUMS.reduce(dims, grad, input, mean, inverse, dtype=wide)
    return grad * (inverse * factor) if needs_input else None, of_weight, of_bias


def _composed(input: Tensor, weight: Tensor | None, statistics: tuple[Tensor, Tensor] | None, eps: float) -> Tensor:
    """Batch normalisation without the bias, composed of ops that have higher derivatives."""
    dims = _other_dims(input)
    mean, variance = statistics or (input.mean(dims, keepdim=True), input.var(dims, correction=0, keepdim=True))
    return (input - mean) * (variance + eps).rsqrt() * (1 if weight is None else weight.view(mean.shape))


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor | float, Tensor | float]:
    return 1.0 if weight is None else _per_channel(weight, input), 0.0 if bias is None else _per_channel(bias, input)


def _evaluation_gradients(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    eps: float,
    needs: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    return _gradients(grad, input, weight, _per_channel(mean, input), _per_channel(variance, input), False, eps, needs)


def _training_gradients(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    second_result: Tensor,
    third_result: Tensor,
    eps: float,
    needs: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    return _gradients(grad, input, weight, second_result, third_result, True, eps, needs)


@differentiable({("input", "weight", "bias"): _evaluation_gradients}, name="native_batch_norm")
@replayed
def _evaluated(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    statistics = _per_channel(mean, input), _per_channel(variance, input)
    return _by_given_statistics(input, eps, *_affine(input, weight, bias), *statistics, out=_empty_like(input))


@differentiable({("input", "weight", "bias"): _training_gradients}, name="native_batch_norm")
@replayed
def _trained(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
) -> Sequence[Tensor]:
    """The normalised input, and the batch's mean and variance. The running statistics, if given, are updated."""
    result, count = _empty_like(input), input.numel() // input.shape[1]
    mean, variance = _by_own_statistics(_other_dims(input), result, input, eps, *_affine(input, weight, bias))
    if running := [_per_channel(each, input) for each in (running_mean, running_var) if each is not None]:
        _updated_running_statistics.several(*running, mean, variance, momentum, count / (count - 1), out=running)
    return result, mean, variance


def _require_per_channel(input: Meta, *vectors: Tensor | None) -> None:
    shape, allowed = input.shape[1:2], (input.dtype, dtypes.widened(input.dtype))
    for number, vector in enumerate(vectors):
        if vector is not None and (vector._meta.shape != shape or vector._meta.dtype not in allowed):
            name = ("running_mean", "running_var", "weight", "bias")[number]
            raise RuntimeError(f"batch_norm: `{name}` is {vector._meta}; it must be {input.dtype.name}[{shape[0]}]")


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
    _require_per_channel(input._meta, running_mean, running_var, weight, bias)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise (ValueError if training else RuntimeError)(
            "batch_norm: pass both running_mean and running_var, or in training neither"
        )
    if training or running_mean is None or running_var is None:
        return _trained(input, weight, bias, running_mean, running_var, float(momentum), float(eps))[0]
    if MODE.enabled:  # a later training step may update these before the backward pass
        running_mean, running_var = running_mean.data, running_var.data
    return _evaluated(input, weight, bias, running_mean, running_var, float(eps))
