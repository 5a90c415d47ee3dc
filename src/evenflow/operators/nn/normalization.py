"""Normalisation of each sample by its own statistics.

The variance is computed in a second pass, after the mean, so a large mean causes no cancellation.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.meta import Meta, shape_cache
from evenflow.core.shapes import Shape, replaced
from evenflow.engine.autograd.backward import gradients_through
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.pointwise import TensorOrNumber
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.kernels import Reduction
from evenflow.engine.normalizing import Normalization
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import multiply_add, sqrt
from evenflow.fusion.replay import replayed
from evenflow.operators.nn.batch_norm import MEAN_OF_FIRST, batch_norm
from evenflow.operators.reductions.sums import add_pairs, averaged


class _Groups(NamedTuple):
    """The input, viewed as `shape`, is normalised over `dims`. The weight and bias are viewed as `parameters`."""

    shape: Shape
    dims: Shape
    parameters: Shape
    eps: float
    is_centred: bool = True

    def grouped(self, tensor: Tensor) -> Tensor:
        """The tensor in `shape`. Grouping only splits a dimension, so the result is always a view."""
        return tensor if tensor._meta.shape == self.shape else tensor.view(self.shape)

    def viewed(self, parameter: TensorOrNumber) -> TensorOrNumber:
        is_ready = not isinstance(parameter, Tensor) or parameter._meta.shape == self.parameters
        return parameter if is_ready else parameter.view(self.parameters)  # type: ignore[union-attr]


def _moments(grad: Expr, x: Expr, mean: Expr, scale: Expr, weight: Expr, *unused: Expr) -> tuple[Expr, Expr]:
    """The two terms whose sums across samples are the gradients of the bias and of the weight."""
    weighted = grad * weight.to(grad.dtype)
    return weighted, weighted * ((x - mean) * scale)


def _inverse_deviation(total: Expr, count: Expr) -> Expr:
    return 1 / sqrt(averaged(total, count))


def _square(x: Expr, eps: Expr, weight: Expr, bias: Expr, *mean: Expr) -> Expr:
    x = x - mean[0] if mean else x
    return multiply_add(x, x, eps)


def _standardised(x: Expr, eps: Expr, weight: Expr, bias: Expr, *statistics: Expr) -> Expr:
    *mean, scale = statistics
    return multiply_add((x - mean[0] if mean else x) * scale, weight.to(x.dtype), bias)


def _input_gradient(
    grad: Expr, x: Expr, mean: Expr, scale: Expr, weight: Expr, centres: Expr, total: Expr, along: Expr
) -> Expr:
    shift = where(centres, total, 0)
    return (grad * weight.to(grad.dtype) - multiply_add((x - mean) * scale, along, shift)) * scale


_SCALE = Reduction("norm", _square, operator.add, [0], _inverse_deviation)
_MOMENTS = Reduction("norm", _moments, add_pairs, [0, 0])
_MEAN_MOMENTS = Reduction("norm", _moments, add_pairs, [0, 0], lambda a, b, n: (averaged(a, n), averaged(b, n)))

_centred_norm, _rms_norm = Normalization([MEAN_OF_FIRST, _SCALE], _standardised), Normalization([_SCALE], _standardised)
_norm_backward = Normalization([_MEAN_MOMENTS], _input_gradient)


def _composed(input: Tensor, weight: TensorOrNumber, bias: TensorOrNumber, groups: _Groups) -> Tensor:
    x = input.view(groups.shape).to(dtypes.widened(input.dtype))
    x = x - x.mean(groups.dims, keepdim=True) if groups.is_centred else x
    x = x / ((x * x).mean(groups.dims, keepdim=True) + groups.eps).sqrt()
    return (x * groups.viewed(weight) + groups.viewed(bias)).to(input.dtype).reshape(input.shape)


def _gradients(
    grad: Tensor,
    needs: Sequence[bool],
    input: Tensor,
    weight: TensorOrNumber,
    bias_meta: Meta | None,
    groups: _Groups,
    second_result: Tensor,
    third_result: Tensor,
) -> Sequence[Tensor | None]:
    if MODE.enabled:
        # No gradient depends on the bias's value, so zeros can stand in for it.
        zeros = grad.new_zeros(bias_meta.shape, requires_grad=True) if bias_meta else 0.0
        return gradients_through(lambda x, w, b: _composed(x, w, b, groups), (input, weight, zeros), grad, needs)
    mean, scale = second_result if groups.is_centred else 0.0, third_result
    return _fused_gradients(grad, input, weight, bias_meta.shape if bias_meta else None, mean, scale, groups, *needs)


@replayed
def _fused_gradients(
    grad: Tensor,
    input: Tensor,
    weight: TensorOrNumber,
    bias_shape: Shape | None,
    mean: TensorOrNumber,
    scale: Tensor,
    groups: _Groups,
    *needs: bool,
) -> Sequence[Tensor | None]:
    found: list[Tensor | None] = [None] * 3
    operands = (groups.grouped(grad), groups.grouped(input), mean, scale)
    if needs[0]:
        found[0] = for_input = allocate(input._meta)
        _norm_backward(groups.dims, groups.grouped(for_input), *operands, groups.viewed(weight), groups.is_centred)
    if needs[1] or needs[2]:
        added = len(groups.shape) - len(groups.parameters)
        shared = tuple(dim for dim, size in enumerate((1,) * added + groups.parameters) if size == 1)
        for_bias, for_weight = _MOMENTS.reduce(shared, *operands, 1.0, dtype=scale.dtype)
        found[1] = for_weight.view(weight.shape) if isinstance(weight, Tensor) else None
        found[2] = None if bias_shape is None else for_bias.view(bias_shape)
    return found


@differentiable({("input", "weight", "bias"): _gradients})
def _norm(input: Tensor, weight: TensorOrNumber, bias: TensorOrNumber, groups: _Groups) -> Sequence[Tensor]:
    """The normalised input, its mean, and the reciprocal of its deviation. RMS norm has no mean, and repeats that."""
    result, kernel = allocate(input._meta), _centred_norm if groups.is_centred else _rms_norm
    operands = groups.grouped(input), groups.eps, groups.viewed(weight), groups.viewed(bias)
    statistics = kernel(groups.dims, groups.grouped(result), *operands)
    return result, statistics[0], statistics[-1]


def _normalised(input: Tensor, weight: Tensor | None, bias: Tensor | None, groups: _Groups) -> Tensor:
    """The normalised input, in the layout of `input`, which must be dense."""
    return _norm(input, 1.0 if weight is None else weight, 0.0 if bias is None else bias, groups)[0]


def _require_parameters(name: str, input: Tensor, shape: Shape, **parameters: Tensor | None) -> None:
    dtype = input._meta.dtype
    for role, parameter in parameters.items():
        if parameter is not None and parameter._meta.shape != shape:
            raise RuntimeError(f"{name}: got a {role} of shape {list(parameter.shape)}; it must be {list(shape)}")
        if (
            parameter is not None
            and parameter._meta.dtype is not dtype
            and parameter.dtype is not dtypes.widened(dtype)
        ):
            raise RuntimeError(f"{name}: got a {parameter.dtype.name} {role} for a {input.dtype.name} input; cast one")
    require_dtype(name, dtype, FLOATS)


def _trailing(name: str, input: Tensor, normalized_shape: Sequence[int], eps: float, is_centred: bool) -> _Groups:
    return _trailing_groups(
        name, input._meta.shape, tuple(map(operator.index, normalized_shape)), float(eps), is_centred
    )


@shape_cache
def _trailing_groups(name: str, shape: Shape, sizes: Shape, eps: float, is_centred: bool) -> _Groups:
    if not sizes or shape[-len(sizes) :] != sizes:
        error = ValueError if len(sizes) > len(shape) and not is_centred else RuntimeError
        raise error(f"{name}: normalized_shape {list(sizes)} must be the last one or more sizes of {list(shape)}")
    return _Groups(shape, tuple(range(len(shape) - len(sizes), len(shape))), sizes, eps, is_centred)


@op(FUNCTION | FUNCTIONAL)
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Bring the last dimensions to mean 0 and variance 1, then scale and shift each element."""
    groups = _trailing("layer_norm", input, normalized_shape, eps, is_centred=True)
    _require_parameters("layer_norm", input, groups.parameters, weight=weight, bias=bias)
    return _normalised(input.contiguous(), weight, bias, groups)


@op(FUNCTION | FUNCTIONAL)
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square of the last dimensions, then scale each element."""
    wide = dtypes.widened(input.dtype)
    groups = _trailing("rms_norm", input, normalized_shape, 2.0**-wide.fraction_bits if eps is None else eps, False)
    if wide.is_complex:  # PyTorch takes the mean of the squares, and not of the squared magnitudes
        squares = (input * input).mean(list(range(-len(groups.parameters), 0)), keepdim=True)
        scaled = input * (squares + (dtypes.finfo(wide).eps if eps is None else eps)).rsqrt()
        if weight is not None and weight.shape != groups.parameters:
            raise RuntimeError(f"rms_norm: got a weight of {list(weight.shape)}; it must be {list(groups.parameters)}")
        return scaled if weight is None else scaled * weight
    weight = weight if weight is None or weight.dtype is input.dtype else weight.to(wide)
    _require_parameters("rms_norm", input, groups.parameters, weight=weight)
    return _normalised(input.contiguous(memory_format=input._meta.memory_format), weight, None, groups)


@op(FUNCTIONAL)
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Bring each sample's groups of channels to mean 0 and variance 1, then scale and shift each channel."""
    if input.ndim < 2:
        raise RuntimeError(f"group_norm: got shape {list(input.shape)}; it takes (batch, channels, ...)")
    batch, channels, *rest = input._meta.shape
    if batch * channels // num_groups * math.prod(rest) == 1:
        raise ValueError(f"group_norm: shape {list(input.shape)} leaves one value to a group; a variance needs more")
    if num_groups < 0 or channels % num_groups:
        raise RuntimeError(f"group_norm: {channels} channels cannot be split into {num_groups} equal groups")
    _require_parameters("group_norm", input, (channels,), weight=weight, bias=bias)
    split = (num_groups, channels // num_groups)
    groups = _Groups((batch, *split, *rest), tuple(range(2, input.ndim + 1)), split + (1,) * len(rest), float(eps))
    return _normalised(input.contiguous(memory_format=input._meta.memory_format), weight, bias, groups)


@op(FUNCTIONAL)
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample. The running statistics are updated with the average over the batch."""
    if not use_input_stats or not input.numel():
        # PyTorch saves copies of these, so a program may write to them before the backward pass.
        mean, variance, scale = (None if each is None else each.clone() for each in (running_mean, running_var, weight))
        return batch_norm(input.contiguous(), mean, variance, scale, bias, False, momentum, eps)
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(f"instance_norm: shape {list(input.shape)} leaves one value to a channel; it needs more")
    # The batch is viewed as one sample with `batch * channels` channels, which `batch_norm` then normalises.
    batch, channels, *rest = input.shape
    mean, variance, scale, shift = (
        None if each is None else each.repeat(batch) for each in (running_mean, running_var, weight, bias)
    )
    merged = input.contiguous().view(1, batch * channels, *rest)
    result = batch_norm(merged, mean, variance, scale, shift, True, momentum, eps)
    for running, updated in ((running_mean, mean), (running_var, variance)):
        if running is not None and updated is not None:
            running.data.copy_(updated.detach().view(batch, channels).mean(0))
    return result.view(input.shape)


@op(FUNCTIONAL)
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: got shape {list(input.shape)}; it takes (batch, channels, length, ...)")
    if not input.numel():
        return input
    if size < 1:
        raise RuntimeError(f"local_response_norm: got size {size}; it must be positive")
    require_dtype("local_response_norm", input.dtype, (dtypes.int64, *FLOATS))
    channels = input.shape[1]
    squares = input.new_zeros(replaced(input.shape, 1, channels + size - 1), dtype=dtypes.widened(input.dtype))
    squares.narrow(1, size // 2, channels).copy_(input * input)
    total = functools.reduce(operator.add, (squares.narrow(1, start, channels) for start in range(size)))
    means = total / size if input.dtype in FLOATS else total // size
    return input / (means.to(input.dtype) * alpha + k) ** beta
