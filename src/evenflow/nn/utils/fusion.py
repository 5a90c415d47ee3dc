"""Folding a batch norm into the convolution or linear layer before it, for inference."""

import copy as _copy
from typing import TypeVar as _TypeVar

from evenflow.engine.autograd.grad_mode import no_grad as _no_grad
from evenflow.engine.tensor import Tensor as _Tensor
from evenflow.nn.modules.module import Module as _Module
from evenflow.nn.parameter import Parameter as _Parameter

_Layer = _TypeVar("_Layer", bound=_Module)


@_no_grad()
def fuse_conv_bn_weights(
    conv_w: _Tensor,
    conv_b: _Tensor | None,
    bn_rm: _Tensor,
    bn_rv: _Tensor,
    bn_eps: float,
    bn_w: _Tensor | None,
    bn_b: _Tensor | None,
    transpose: bool = False,
) -> tuple[_Parameter, _Parameter]:
    """The weight and bias of one convolution that gives what this one and a norm with these statistics give."""
    gain = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    weight = conv_w * gain.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
    bias = ((0 if conv_b is None else conv_b) - bn_rm) * gain + (0 if bn_b is None else bn_b)
    return (
        _Parameter(weight.to(conv_w.dtype), conv_w.requires_grad),
        _Parameter(bias.to((conv_w if conv_b is None else conv_b).dtype), conv_b is not None and conv_b.requires_grad),
    )


def fuse_linear_bn_weights(
    linear_w: _Tensor,
    linear_b: _Tensor | None,
    bn_rm: _Tensor,
    bn_rv: _Tensor,
    bn_eps: float,
    bn_w: _Tensor,
    bn_b: _Tensor,
) -> tuple[_Parameter, _Parameter]:
    """`fuse_conv_bn_weights`, for a linear layer."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: _Layer, bn: _Module, transpose: bool = False) -> _Layer:
    """A copy of the convolution that gives `bn(conv(x))`. Both must be in evaluation mode."""
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("a batch norm can be folded only in evaluation mode, and only with running statistics")
    fused = _copy.deepcopy(conv)
    fused.weight, fused.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias, transpose
    )
    return fused


def fuse_linear_bn_eval(linear: _Layer, bn: _Module) -> _Layer:
    """`fuse_conv_bn_eval`, for a linear layer."""
    return fuse_conv_bn_eval(linear, bn)
