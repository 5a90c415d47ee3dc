"""Activation functions. Each runs as one kernel in the forward pass and one in the backward pass."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from evenflow.core.dtypes import FLOATS, NUMBERS, finfo
from evenflow.core.scalars import Number
from evenflow.core.shapes import wrap_dim
from evenflow.engine.autograd.fused_rules import Fused
from evenflow.engine.dispatch.pointwise import Call, Pointwise
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, FUNCTIONAL, IN_PLACE_FUNCTION, PUBLISHED, op, publish
from evenflow.engine.tensor import Tensor
from evenflow.formula import elementary, expr
from evenflow.formula.expr import Expr
from evenflow.formula.floats import at_least, at_most
from evenflow.operators.arguments import number_in
from evenflow.operators.pointwise.elementary import exp, sigmoid
from evenflow.operators.pointwise.masking import blend as where
from evenflow.operators.pointwise.shorthands import EVERY_FORM
from evenflow.operators.pointwise.special_functions import NORMAL_PEAK, normal_cdf
from evenflow.operators.pointwise.trigonometry import tanh

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_LINEAR, _GELU_CUBIC = math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715

_activation = functools.partial(pointwise, FUNCTIONAL, accepts=FLOATS)


def _applied(activation: Pointwise, inplace: bool, input: Tensor, *coefficients: Number) -> Tensor:
    return activation.overwrite(input, *coefficients) if inplace else activation.run(input, *coefficients)


@pointwise(
    EVERY_FORM,
    accepts=NUMBERS,
    refusal=RuntimeError,
    derivative=Fused(lambda grad, result: where(result <= 0, 0, grad)),
)
def relu(input: Expr) -> Expr:
    """`input`, with negative elements replaced by 0."""
    return at_least(input, 0)


@op(FUNCTIONAL, name="relu")
def _relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, with negative elements replaced by 0."""
    return relu.overwrite(input) if inplace else relu.run(input)


_leaky_relu_gradient = Fused(lambda grad, input, slope: where(input > 0, grad, grad * slope))


@_activation(coefficients=["slope"], derivative=_leaky_relu_gradient)
def _leaky_relu(input: Expr, slope: Expr) -> Expr:
    return expr.where(input > 0, input, input * slope)


@op(FUNCTIONAL)
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, with negative elements multiplied by `negative_slope`."""
    return _applied(_leaky_relu, inplace, input, negative_slope)


@_activation(
    derivative={"input": _leaky_relu_gradient, "slope": Fused(lambda grad, input: where(input > 0, 0, grad * input))}
)
def _prelu(input: Expr, slope: Expr) -> Expr:
    return _leaky_relu.formula(input, slope)


@op(BOTH | FUNCTIONAL)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learnt slope, which is either shared or given for each channel."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.dtype is not input.dtype or weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(f"prelu: got a weight of {weight._meta}; it takes 1 or {channels} of {input.dtype.name}")
    return _prelu(input, weight.reshape([weight.numel() if dim == 1 else 1 for dim in range(input.ndim)]))


@_activation(
    accepts=NUMBERS,
    coefficients=["limit", "value"],
    derivative=Fused(lambda grad, input, limit: where(input <= limit, 0, grad)),
)
def _threshold(input: Expr, limit: Expr, value: Expr) -> Expr:
    return expr.where(input <= limit, value, input)


@op(FUNCTION | FUNCTIONAL | IN_PLACE_FUNCTION)
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    limit, filler = number_in("threshold", threshold, input.dtype), number_in("threshold", value, input.dtype)
    return _applied(_threshold, inplace, input, limit, filler)


@_activation(
    accepts=NUMBERS,
    refusal=RuntimeError,
    coefficients=["low", "high"],
    derivative=Fused(lambda grad, input, low, high: where((input <= low) | (input >= high), 0, grad)),
)
def _hardtanh(input: Expr, low: Expr, high: Expr) -> Expr:
    return expr.where(input < low, low, expr.where(input > high, high, input))


@op(FUNCTIONAL)
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, clamped to [`min_val`, `max_val`]."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    if min_val <= -1 and not input.dtype.is_signed:
        raise RuntimeError(f"hardtanh: got min_val {min_val}; {input.dtype.name} takes no negative limit")
    low, high = number_in("hardtanh", min_val, input.dtype), number_in("hardtanh", max_val, input.dtype)
    return _applied(_hardtanh, inplace, input, low, high)


@op(FUNCTIONAL)
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, clamped to [0, 6]."""
    return _applied(_hardtanh, inplace, input, 0, 6)


def _ramp(x: Expr) -> Expr:
    return at_most(at_least(x + 3, 0), 6)


@_activation(derivative=Fused(lambda grad, input: where(abs(input) < 3, grad * (1 / 6), 0)))
def _hardsigmoid(input: Expr) -> Expr:
    return _ramp(input) / 6


@op(FUNCTIONAL)
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`input / 6 + 1 / 2`, clamped to [0, 1]."""
    return _applied(_hardsigmoid, inplace, input)


@_activation(
    derivative=Fused(lambda grad, input: where(input <= -3, 0, where(input < 3, grad * (input / 3 + 0.5), grad)))
)
def _hardswish(input: Expr) -> Expr:
    return input * _ramp(input) / 6


@op(FUNCTIONAL)
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _applied(_hardswish, inplace, input)


_shrink = _activation(
    coefficients=["lambd"], derivative=Fused(lambda grad, input, lambd: where(abs(input) <= lambd, 0, grad))
)


@_shrink
def _hardshrink(input: Expr, lambd: Expr) -> Expr:
    return expr.where(abs(input) <= lambd, 0, input)


@choice(BOTH | FUNCTIONAL, accepts=FLOATS)
def hardshrink(input: Tensor, lambd: float = 0.5) -> Call:
    """`input`, with elements within `lambd` of 0 replaced by 0."""
    return _hardshrink.on(input, lambd)


@_shrink
def _softshrink(input: Expr, lambd: Expr) -> Expr:
    return expr.where(input > lambd, input - lambd, expr.where(input < -lambd, input + lambd, input * 0))


@op(FUNCTIONAL, accepts=FLOATS)
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved by `lambd` toward 0 and no further."""
    if not 0 <= lambd <= finfo(input.dtype).max:
        raise RuntimeError(f"softshrink: got lambd {lambd}; it must be >= 0 and fit {input.dtype.name}")
    return _softshrink(input, lambd)


@Fused
def _elu_gradient(grad: Tensor, input: Tensor, depth: float, rate: float, gain: float) -> Tensor:
    # The exponential is kept finite in the branch that is not chosen, so that the second derivative is not NaN.
    return grad * where(input > 0, gain, exp(where(input >= 0, 0, input) * rate) * (depth * rate))


@_activation(coefficients=["depth", "rate", "gain"], derivative=_elu_gradient)
def _elu(input: Expr, depth: Expr, rate: Expr, gain: Expr) -> Expr:
    return expr.where(input > 0, input * gain, elementary.expm1(input * rate) * depth)


@op(FUNCTIONAL)
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * expm1(input)` elsewhere."""
    return _applied(_elu, inplace, input, alpha, 1.0, 1.0)


@op(FUNCTION | FUNCTIONAL | IN_PLACE_FUNCTION)
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return _applied(_elu, inplace, input, SELU_ALPHA * SELU_SCALE, 1.0, SELU_SCALE)


@op(FUNCTION | FUNCTIONAL | IN_PLACE_FUNCTION)
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * expm1(input / alpha)` elsewhere."""
    if not alpha:
        raise RuntimeError("celu: alpha must not be 0")
    return _applied(_elu, inplace, input, alpha, 1 / alpha, 1.0)


@_activation(
    derivative=Fused(lambda grad, input: grad * (normal_cdf(input) + input * NORMAL_PEAK * exp(-0.5 * input * input)))
)
def _gelu(input: Expr) -> Expr:
    return input * normal_cdf.formula(input)


@Fused
def _tanh_gelu_gradient(grad: Tensor, input: Tensor) -> Tensor:
    square = input * input
    gate = sigmoid(input * (_GELU_LINEAR + _GELU_CUBIC * square))
    return grad * (gate + gate * (1 - gate) * input * (_GELU_LINEAR + 3 * _GELU_CUBIC * square))


@_activation(name="gelu", derivative=_tanh_gelu_gradient)
def _tanh_gelu(input: Expr) -> Expr:
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is shorter and does not cancel.
    return input / elementary.one_plus_exp(input * (-_GELU_LINEAR - _GELU_CUBIC * (input * input)))


@choice(FUNCTIONAL, accepts=FLOATS)
def gelu(input: Tensor, *, approximate: str = "none") -> Call:
    """`input * Phi(input)`, where Phi is the standard normal CDF, or with "tanh" an approximation of it."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: got approximate={approximate!r}; it takes 'none' or 'tanh'")
    return (_gelu if approximate == "none" else _tanh_gelu).on(input)


@Fused
def _silu_gradient(grad: Tensor, input: Tensor) -> Tensor:
    gate = sigmoid(input)
    return grad * gate * (1 + input * (1 - gate))


@_activation(derivative=_silu_gradient)
def _silu(input: Expr) -> Expr:
    return input / elementary.one_plus_exp(-input)


@op(FUNCTIONAL)
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    if input._meta.dtype.is_complex:
        return input.mul_(sigmoid(input)) if inplace else input * sigmoid(input)
    return _applied(_silu, inplace, input)


@_activation(derivative=Fused(lambda grad, input: grad * sigmoid(-input)))
def logsigmoid(input: Expr) -> Expr:
    """`log(sigmoid(input))`, computed so that the sigmoid cannot underflow."""
    return at_most(input, 0) - elementary.log1p(elementary.exp(-abs(input)))


@_activation(
    coefficients=["beta", "limit"],
    derivative=Fused(lambda grad, input, beta, limit: where(input * beta > limit, grad, grad * sigmoid(input * beta))),
)
def _softplus(input: Expr, beta: Expr, limit: Expr) -> Expr:
    return expr.where(input * beta > limit, input, elementary.log1p(elementary.exp(input * beta)) / beta)


@choice(FUNCTIONAL, accepts=FLOATS)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Call:
    """`log1p(exp(beta * input)) / beta`, and `input` itself where that product is above `threshold`."""
    return _softplus.on(input, beta, threshold)


@Fused
def _mish_gradient(grad: Tensor, input: Tensor) -> Tensor:
    gate = tanh(-logsigmoid(-input))
    return grad * (gate + input * sigmoid(input) * (1 - gate * gate))


@_activation(derivative=_mish_gradient)
def _mish(input: Expr) -> Expr:
    # With e = exp(input), tanh(log(1 + e)) is a ratio of polynomials in e. It rounds to 1 long before they overflow.
    power = elementary.exp(at_most(input, 20))
    grown = power * (power + 2)
    return input * (grown / (grown + 2))


@op(FUNCTIONAL)
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _applied(_mish, inplace, input)


@op(FUNCTIONAL)
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return input / (input.abs() + 1)


@op(FUNCTIONAL)
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - tanh(input)


@op(FUNCTIONAL, accepts=FLOATS)
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if not input.ndim or input.shape[wrap_dim("glu", dim, input.ndim)] % 2:
        raise RuntimeError(f"glu: got shape {list(input.shape)}; dimension {dim} must exist and have an even size")
    values, gates = input.split([input.shape[dim] // 2] * 2, dim)
    return values * sigmoid(gates)


@op(FUNCTIONAL, name="sigmoid")
def _sigmoid(input: Tensor) -> Tensor:
    """The logistic function."""
    return sigmoid(input)


@op(FUNCTIONAL, name="tanh")
def _tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return tanh(input)


def _in_place_form(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def in_place(*args: Any, **kwargs: Any) -> Tensor:
        return function(*args, **kwargs, inplace=True)

    in_place.__name__ += "_"
    return in_place


# Publish the in-place forms, such as `nn.functional.relu_`.
for _name in ("relu", "leaky_relu", "threshold", "hardtanh", "elu", "selu", "celu"):
    publish(FUNCTIONAL, f"{_name}_", _in_place_form(PUBLISHED[FUNCTIONAL][_name]))
