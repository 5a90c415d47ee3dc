"""The error function, the normal distribution and the gamma function."""

from __future__ import annotations

import math
import operator

from evenflow.core.dtypes import NUMBERS
from evenflow.core.promotion import Promotion
from evenflow.engine.autograd.fused_rules import Fused
from evenflow.engine.dispatch.pointwise import Call, Pointwise
from evenflow.engine.dispatch.pointwise_forms import USUAL, choice
from evenflow.engine.dispatch.registry import SPECIAL, op
from evenflow.engine.tensor import Tensor
from evenflow.formula import elementary, gamma, inverses
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import copysign, libm, minimum
from evenflow.operators.arguments import private_copy
from evenflow.operators.creation.ranges import arange
from evenflow.operators.pointwise.elementary import exp
from evenflow.operators.pointwise.shorthands import EVERY_FORM, floating

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0
NORMAL_PEAK = 1 / math.sqrt(math.tau)  # the standard normal density at 0


@floating(EVERY_FORM | SPECIAL, derivative=Fused(lambda grad, input: _ERF_SLOPE * exp(-input * input) * grad))
def erf(input: Expr) -> Expr:
    """The error function."""
    return elementary.erf(input)


@floating(EVERY_FORM | SPECIAL, derivative=Fused(lambda grad, input: -_ERF_SLOPE * exp(-input * input) * grad))
def erfc(input: Expr) -> Expr:
    """`1 - erf(input)`, precise in the tail."""
    return elementary.erfc(input)


@floating(SPECIAL, derivative=Fused(lambda grad, input, result: (2 * input * result - _ERF_SLOPE) * grad))
def erfcx(input: Expr) -> Expr:
    """`erfc(input) * exp(input**2)`, without underflow on the way."""
    return elementary.erfcx(input)


def _erfinv_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return exp(erfinv(input) * erfinv(input)) / _ERF_SLOPE * grad


@floating(USUAL | SPECIAL, derivative=Fused(_erfinv_gradient))
def erfinv(input: Expr) -> Expr:
    """The inverse of `erf`."""
    return inverses.erfinv(input)


@floating(derivative=Fused(lambda grad, input: NORMAL_PEAK * exp(-0.5 * input * input) * grad))
def _ndtr(input: Expr) -> Expr:
    return 0.5 * (1 + elementary.erf(input * math.sqrt(0.5)))


normal_cdf: Pointwise = _ndtr  # `ndtr` without its copy, which formulas and `Fused` rules can trace


@op(SPECIAL)
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return _ndtr.run(private_copy(input))


@floating(SPECIAL, derivative=Fused(lambda grad, result: exp(0.5 * result * result) / NORMAL_PEAK * grad))
def ndtri(input: Expr) -> Expr:
    """The inverse of `ndtr`."""
    return copysign(math.sqrt(2) * inverses.erf_root(abs(2 * input - 1), 2 * minimum(input, 1 - input)), input - 0.5)


@floating(
    SPECIAL, derivative=Fused(lambda grad, input, result: NORMAL_PEAK * exp(-0.5 * input * input - result) * grad)
)
def log_ndtr(input: Expr) -> Expr:
    """The logarithm of `ndtr`, precise in both tails."""
    x = input * math.sqrt(0.5)
    lower = elementary.log(0.5 * elementary.scaled_upper_tail(-x)) - x * x
    return where(input < -1, lower, elementary.log1p(-0.5 * elementary.erfc(x)))


@floating(USUAL | SPECIAL, derivative=lambda grad, input: grad * input.polygamma(1))
def digamma(input: Expr) -> Expr:
    """The derivative of `lgamma`."""
    return gamma.digamma(input)


@floating(USUAL, derivative=lambda grad, input: grad * digamma(input))
def lgamma(input: Expr) -> Expr:
    """The logarithm of the gamma function's magnitude."""
    return libm("lgamma", input)


@choice(SPECIAL)
def psi(input: Tensor) -> Call:
    """`digamma`."""
    return digamma.on(input)


@choice(SPECIAL)
def gammaln(input: Tensor) -> Call:
    """`lgamma`."""
    return lgamma.on(input)


@op(USUAL, accepts=NUMBERS, refusal=RuntimeError)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: got p {p}; it must be >= 1")
    halves = arange(operator.index(p), dtype=Promotion.TO_FLOAT.operand_dtype(input.dtype), device=input.device) / 2
    return lgamma(input.unsqueeze(-1) - halves).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


@op(SPECIAL)
def multigammaln(input: Tensor, p: int) -> Tensor:
    """`mvlgamma`."""
    return mvlgamma(input, p)
