"""Powers. Common scalar exponents have formulas of their own, which need no logarithm."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenflow.core.dtypes import COMPLEX, DIFFERENTIABLE, NUMBERS, STANDARD, complex128, float32, float64
from evenflow.core.scalars import Scalar, as_scalar, fitted_scalar
from evenflow.engine.dispatch.pointwise import Call, Pointwise, TensorOrNumber
from evenflow.engine.dispatch.pointwise_forms import choice, pointwise
from evenflow.engine.dispatch.registry import BOTH, METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.formula import integers
from evenflow.formula.elementary import exp, log
from evenflow.formula.expr import Expr, constant, where
from evenflow.formula.primitives import also_complex, copysign, libm, maximum, sqrt, trunc
from evenflow.operators.pointwise.arithmetic import result_type
from evenflow.operators.pointwise.masking import dropped
from evenflow.operators.pointwise.shorthands import EVERY_FORM


@pointwise(
    accepts=STANDARD + COMPLEX,
    coefficients=["scale"],
    derivative={
        "first": lambda grad, second, scale: grad * second * scale,
        "second": lambda grad, first, scale: grad * first * scale,
    },
)
def _scaled_product(first: Expr, second: Expr, scale: Expr) -> Expr:
    return first * (second * scale)


def _base_gradient(grad: Tensor, input: Tensor, exponent: TensorOrNumber) -> Tensor:
    if grad.dtype.is_complex:
        input = input.to(grad.dtype)
    if isinstance(exponent, Tensor):
        exponent = exponent.to(grad.dtype)
        return dropped(grad * (exponent * input ** (exponent - 1)), exponent == 0)
    if exponent == 0:
        return grad.new_zeros(grad.shape)
    return _scaled_product(grad, input if exponent == 2 else input ** (exponent - 1), exponent)


def _exponent_gradient(grad: Tensor, input: TensorOrNumber, exponent: Tensor, result: Tensor) -> Tensor:
    base = input.to(grad.dtype) if isinstance(input, Tensor) else grad.new_tensor(input)
    return grad * dropped(result * base.log(), (base == 0) & (exponent.real >= 0) & exponent.isreal())


@also_complex
def power(base: Expr, exponent: Expr) -> Expr:
    """C's `pow`. The float32 version is vectorised, and uses float64 because `exp` magnifies rounding errors."""
    if base.dtype is float64:
        return libm("pow", base, exponent)
    size = exp(exponent.to(float64) * log(abs(base).to(float64))).to(base.dtype)
    is_whole = trunc(exponent) == exponent
    is_odd = is_whole & (trunc(exponent * 0.5) != exponent * 0.5)
    signed = where(is_odd, copysign(size, base), where(~is_whole & (base < 0) & (base > -math.inf), math.nan, size))
    return where((exponent == 0) | (base == 1) | ((base == -1) & is_whole & ~is_odd), 1, signed)


def _unwrapped_power(input: Expr, exponent: Expr) -> Expr:
    # A negative exponent truncates a fraction, which does not count as an overflow.
    return libm("pow", input.to(float64), maximum(exponent, 0).to(float64))


@pointwise(
    accepts=NUMBERS + COMPLEX,
    overflows=_unwrapped_power,
    derivative={"input": _base_gradient, "exponent": _exponent_gradient},
)
def _pow(input: Expr, exponent: Expr) -> Expr:
    return power(input, exponent) if input.dtype in DIFFERENTIABLE else integers.power(input, exponent)


def _fixed_power(formula: Callable[[Expr], Expr]) -> Pointwise:
    @pointwise(accepts=STANDARD + COMPLEX, overflows=True, derivative=_base_gradient)
    def _pow(input: Expr, exponent: Expr) -> Expr:  # the exponent still takes part in type promotion
        return formula(input)

    return _pow


_FIXED_POWERS: dict[Scalar, Pointwise] = {
    0: _fixed_power(lambda x: constant(1, x.dtype)),
    1: _fixed_power(lambda x: x),
    2: _fixed_power(lambda x: x * x),
    3: _fixed_power(lambda x: x * x * x),
    0.5: _fixed_power(sqrt),
    -0.5: _fixed_power(lambda x: 1 / sqrt(x)),
    -1: _fixed_power(lambda x: 1 / x),
    -2: _fixed_power(lambda x: 1 / (x * x)),
}


@choice(accepts=STANDARD + COMPLEX, operator="pow")
def pow(input: TensorOrNumber, exponent: TensorOrNumber) -> Call:
    """`input` to the power of `exponent`. An integer tensor wraps, and refuses a negative int as the exponent."""
    if isinstance(exponent, Tensor):
        return _pow.on(input, exponent)
    number = as_scalar(exponent)
    if number is None or not isinstance(input, Tensor):
        given = f"{type(input).__name__} and {type(exponent).__name__}"
        raise TypeError(f"pow: got {given}; it takes a tensor, and a tensor or a number")
    if type(number) is int and number < 0 and input.dtype not in DIFFERENTIABLE:
        raise RuntimeError(f"pow: {input.dtype.name} cannot be raised to the negative power {number}; use a float")
    if number in _FIXED_POWERS:
        return _FIXED_POWERS[number].on(input, number)
    if (dtype := result_type(input, number)) not in (float32, float64):
        fitted_scalar("pow", number, dtype)
    return _pow.on(input, number)


@choice(EVERY_FORM, accepts=STANDARD + COMPLEX)
def square(input: Tensor) -> Call:
    """`input ** 2`."""
    return _FIXED_POWERS[2].on(input, 2)


@op(BOTH)
def float_power(input: TensorOrNumber, exponent: TensorOrNumber) -> Tensor:
    """`input ** exponent` in float64, or in complex128 if either is complex."""
    dtype = complex128 if result_type(input, exponent).is_complex else float64
    return pow(*(each.to(dtype) if isinstance(each, Tensor) else each for each in (input, exponent)))


@op(METHOD, accepts=(float64, complex128), refusal=RuntimeError)
def float_power_(input: Tensor, exponent: TensorOrNumber) -> Tensor:
    """`pow_`, for a float64 or complex128 tensor."""
    return input.pow_(exponent)
