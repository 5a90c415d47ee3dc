"""The elementwise maximum and minimum, and clamping between bounds."""

from __future__ import annotations

import functools
import math

from evenflow.core.dtypes import COMPLEX, DIFFERENTIABLE, NUMBERS, STANDARD, bool_
from evenflow.core.meta import Meta
from evenflow.core.promotion import common_dtype
from evenflow.core.scalars import limits
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.pointwise import Call, TensorOrNumber
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import BOTH, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.formula import primitives
from evenflow.formula.expr import Expr, complex_from, where
from evenflow.formula.primitives import is_nan
from evenflow.operators.pointwise.masking import dropped, kept
from evenflow.operators.pointwise.shorthands import EVERY_FORM


def _share_of_larger_gradient(grad: Tensor, own: Tensor, rival: Tensor) -> Tensor:
    return _share_of_larger(grad, own, rival)


@pointwise(derivative=_share_of_larger_gradient)
def _share_of_larger(share: Expr, own: Expr, rival: Expr) -> Expr:
    return where(own < rival, 0, where(own == rival, share * 0.5, share))


@pointwise(
    BOTH,
    derivative={
        "input": lambda grad, input, other: _share_of_larger(grad, input, other),
        "other": lambda grad, input, other: _share_of_larger(grad, other, input),
    },
)
def maximum(input: Expr, other: Expr) -> Expr:
    """The larger, or NaN if either is. Equal operands share the gradient."""
    return primitives.maximum(input, other)


@pointwise(
    BOTH,
    derivative={
        "input": lambda grad, input, other: _share_of_larger(grad, other, input),
        "other": lambda grad, input, other: _share_of_larger(grad, input, other),
    },
)
def minimum(input: Expr, other: Expr) -> Expr:
    """The smaller, or NaN if either is. Equal operands share the gradient."""
    return primitives.minimum(input, other)


@pointwise(
    BOTH,
    derivative={
        "input": lambda grad, input, other: kept(grad, (input >= other) | (other != other)),
        "other": lambda grad, input, other: dropped(grad, (input >= other) | (other != other)),
    },
)
def fmax(input: Expr, other: Expr) -> Expr:
    """The larger, ignoring NaN."""
    return where((input >= other) | is_nan(other), input, other)


@pointwise(
    BOTH,
    derivative={
        "input": lambda grad, input, other: kept(grad, (input <= other) | (other != other)),
        "other": lambda grad, input, other: dropped(grad, (input <= other) | (other != other)),
    },
)
def fmin(input: Expr, other: Expr) -> Expr:
    """The smaller, ignoring NaN."""
    return where((input <= other) | is_nan(other), input, other)


def _passed_between_gradient(grad: Tensor, input: Tensor, low: TensorOrNumber, high: TensorOrNumber) -> Tensor:
    return _passed_between(grad, input, low, high)


@pointwise(derivative=_passed_between_gradient)
def _passed_between(passed: Expr, input: Expr, low: Expr, high: Expr) -> Expr:
    return where((low <= input) & (input <= high), passed, 0)


def _refuse_bool_scalar(name: str, input: Meta, bound: Meta | type) -> None:
    if bound is bool and common_dtype([input, bound]) is bool_:
        require_dtype(name, bool_, NUMBERS)


@pointwise(
    EVERY_FORM,
    scalars=["min"],
    bounded=["min"],
    requires=functools.partial(_refuse_bool_scalar, "clamp_min"),
    derivative={
        "input": lambda grad, input, min: _passed_between(grad, input, min, math.inf),
        "min": lambda grad, input, min: kept(grad, input < min),
    },
)
def clamp_min(input: Expr, min: Expr) -> Expr:
    """`input`, raised to `min` where it is below."""
    return primitives.maximum(input, min)


@pointwise(
    EVERY_FORM,
    scalars=["max"],
    bounded=["max"],
    requires=functools.partial(_refuse_bool_scalar, "clamp_max"),
    derivative={
        "input": lambda grad, input, max: _passed_between(grad, input, -math.inf, max),
        "max": lambda grad, input, max: kept(grad, input > max),
    },
)
def clamp_max(input: Expr, max: Expr) -> Expr:
    """`input`, lowered to `max` where it is above."""
    return primitives.minimum(input, max)


@differentiable(input=lambda grad: grad)
def floored(input: Tensor, floor: float) -> Tensor:
    """`input` clamped to at least `floor`, to guard against a tiny divisor. The gradient ignores the clamp."""
    return input.clamp_min(floor)


def _require_bounds_alike(input: Meta, min: Meta | type, max: Meta | type) -> None:
    tensors = [bound for bound in (min, max) if isinstance(bound, Meta)]
    if len(tensors) == 1 and tensors[0].shape:
        raise TypeError("clamp: one bound is a tensor and the other a number; pass two tensors or two numbers")


@pointwise(
    accepts=NUMBERS,
    bounded=["min", "max"],
    requires=_require_bounds_alike,
    derivative={
        "input": lambda grad, input, min, max: _passed_between(grad, input, min, max),
        "min": lambda grad, input, min, max: kept(grad, (input < min) & (min < max)),
        "max": lambda grad, input, min, max: kept(grad, (input > max) | (max < min)),
    },
)
def _clamp(input: Expr, min: Expr, max: Expr) -> Expr:
    return primitives.minimum(primitives.maximum(input, min), max)


@choice(EVERY_FORM, aliases=["clip"])
def clamp(input: Tensor, min: TensorOrNumber | None = None, max: TensorOrNumber | None = None) -> Call:
    """`input`, kept between the bounds. Where `min` is greater than `max`, the result is `max`."""
    if min is not None:
        return clamp_min.on(input, min) if max is None else _clamp.on(input, min, max)
    if max is None:
        raise RuntimeError("clamp: got no bound; it takes `min`, `max` or both")
    return clamp_max.on(input, max)


@pointwise(
    accepts=STANDARD + COMPLEX,
    coefficients=["nan", "posinf", "neginf"],
    derivative=lambda grad, input: kept(grad, input.isfinite()),
)
def _nan_to_num(input: Expr, nan: Expr, posinf: Expr, neginf: Expr) -> Expr:
    if input.dtype.is_complex:
        parts = (_nan_to_num.formula(part, nan.real, posinf.real, neginf.real) for part in (input.real, input.imag))
        return complex_from(*parts)
    if not input.dtype.is_floating_point:
        return input
    return where(is_nan(input), nan, where(input == math.inf, posinf, where(input == -math.inf, neginf, input)))


@choice(EVERY_FORM, accepts=STANDARD + COMPLEX)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Call:
    """`input` with NaN and the infinities replaced: by default, with 0 and the finite values nearest to them."""
    if input.dtype not in DIFFERENTIABLE:
        return _nan_to_num.on(input, 0, 0, 0)
    low, high = limits(input.dtype)
    return _nan_to_num.on(
        input, 0.0 if nan is None else nan, high if posinf is None else posinf, low if neginf is None else neginf
    )
