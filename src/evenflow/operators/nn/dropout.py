"""Dropout. The mask is a hash of each element's index and a key, so the backward pass recomputes it."""

from __future__ import annotations

import math
from typing import NamedTuple

from evenflow.core import strides
from evenflow.core.dtypes import FLOATS, int32
from evenflow.engine.autograd.derivatives import differentiable, mutating
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, IN_PLACE_FUNCTION, op, require_dtype
from evenflow.engine.generator import default_generator
from evenflow.engine.kernels import Map, Position
from evenflow.engine.overlap import require_distinct_elements
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.formula.integers import shift_right_unsigned
from evenflow.operators.nn.activations import SELU_ALPHA, SELU_SCALE

_COMPARED_BITS = 24  # how many bits of the hash are compared with the probability
_SATURATION = SELU_ALPHA * SELU_SCALE  # how far below 0 SELU levels off


class _Mask(NamedTuple):
    position: Position
    key0: int
    key1: int
    cutoff: int
    scale: float


def _hash(index: Expr, key0: Expr, key1: Expr) -> Expr:
    """A 32-bit hash of the index, from three rounds of xor-shift and multiply.

    The second key makes masks differ by more than a shift of the index.
    """
    word = index.to(int32) + key0
    word = (word ^ shift_right_unsigned(word, 16)) * 0x85EBCA6B + key1
    word = (word ^ shift_right_unsigned(word, 13)) * 0xC2B2AE35
    return (word ^ shift_right_unsigned(word, 16)) * 0x9E3779B1


@Map
def _masked(value: Expr, index: Expr, key0: Expr, key1: Expr, cutoff: Expr, scale: Expr) -> Expr:
    is_kept = shift_right_unsigned(_hash(index, key0, key1), 32 - _COMPARED_BITS) >= cutoff
    return value * where(is_kept, scale.to(value.dtype), 0)


def _same_mask(grad: Tensor, mask: _Mask) -> Tensor:
    return _dropout(grad, mask)


@differentiable(input=_same_mask)
def _dropout(input: Tensor, mask: _Mask) -> Tensor:
    return _masked(input, *mask)


@mutating(input=_same_mask)
def _dropout_(input: Tensor, mask: _Mask) -> Tensor:
    require_distinct_elements("dropout", input)
    return _masked(input, *mask, out=input)


def _dropped(
    name: str, input: Tensor, p: float, training: bool, inplace: bool, *, dims: int | None = None, alpha: bool = False
) -> Tensor:
    """`input` after dropout. The mask varies along the first `dims` dimensions, and by default along all."""
    if not 0 <= (p := float(p)) <= 1:
        raise ValueError(f"{name}: got the probability {p}; it must lie in [0, 1]")
    if not (training and p and input._meta.numel):
        return input
    if p == 1:
        return input.mul_(0) if inplace else input * 0
    require_dtype(name, input.dtype, FLOATS, RuntimeError)
    if dims is not None and input.ndim < dims:
        raise RuntimeError(f"{name}: got shape {list(input.shape)}; it needs a batch and a channel dimension")
    shape = (input._meta.shape[:dims] + (1,) * input.ndim)[: input.ndim]
    key0, key1 = (0, 0) if input.is_meta else default_generator._words(2, 32).tolist()
    mask = _Mask(Position(shape, strides.contiguous(shape)), key0, key1, round(p * 2**_COMPARED_BITS), 1 / (1 - p))
    if not alpha:
        return (_dropout_ if inplace else _dropout)(input, mask)
    # Dropped elements become SELU's lowest value, and an affine map then restores the mean and variance.
    gain = 1 / math.sqrt((1 - p) * (1 + p * _SATURATION**2))
    result = _dropout(input + _SATURATION, mask._replace(scale=gain)) - gain * _SATURATION * (1 - p)
    return input.copy_(result) if inplace else result


@op(FUNCTIONAL)
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by `1 / (1 - p)`."""
    return _dropped("dropout", input, p, training, inplace)


@op(FUNCTION | IN_PLACE_FUNCTION, name="dropout")
def _dropout_function(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.dropout`, without defaults."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout: got the probability {p}; it must lie in [0, 1]")
    return dropout(input, p, train)


@op(FUNCTIONAL)
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of an (N, C, L) or (C, L) tensor."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: got shape {list(input.shape)}; it takes (N, C, L) or (C, L)")
    return _dropped("dropout1d", input, p, training, inplace, dims=input.ndim - 1)


@op(FUNCTIONAL)
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of an (N, C, H, W) tensor. The first dimension is always the batch."""
    return _dropped("dropout2d", input, p, training, inplace, dims=2)


@op(FUNCTIONAL)
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of an (N, C, D, H, W) or (C, D, H, W) tensor."""
    return _dropped("dropout3d", input, p, training, inplace, dims=2 if input.ndim == 5 else 1)


@op(FUNCTIONAL)
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout that keeps a mean of 0 and a variance of 1, for use with SELU."""
    return _dropped("alpha_dropout", input, p, training, inplace, alpha=True)


@op(FUNCTIONAL)
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of an (N, C, ...) tensor."""
    return _dropped("feature_alpha_dropout", input, p, training, inplace, dims=2, alpha=True)
