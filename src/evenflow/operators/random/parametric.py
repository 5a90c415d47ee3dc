"""Ops that draw one sample for each element of a tensor of parameters."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from evenflow.core.dtypes import FLOATS, finfo, float32, float64
from evenflow.core.meta import packed_meta
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import FUNCTION, op
from evenflow.engine.generator import Generator, generator_for
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.host_calls import call_on_host
from evenflow.operators.random.factories import with_zero_gradient
from evenflow.operators.random.implicit import dirichlet_slope, gamma_slope
from evenflow.operators.random.rejection import draw
from evenflow.runtime.interface import Array

_WIDE_FLOATS = (float32, float64)
_LARGEST_COUNT = 2.0**62


def _drawn(name: str, sampler: Callable[..., Array], *parameters: Tensor) -> Tensor:
    first = parameters[0]
    meta = packed_meta(first.dtype, first._meta.shape, first.device)
    return call_on_host(name, lambda *arrays: [sampler(*arrays)], [each.detach() for each in parameters], [meta])[0]


def _require_within(name: str, parameter: str, values: Array, limit: float) -> None:
    if not (is_inside := (values >= 0) & (values <= limit)).all():
        raise RuntimeError(f"{name}: got the {parameter} {values[~is_inside][0]}; it must lie in [0, {limit:g}]")


@op(FUNCTION, accepts=FLOATS, on_host=True)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson samples, with the rates in `input`."""
    source = generator_for("poisson", generator)

    def sampler(rates: Array) -> Array:
        _require_within("poisson", "rate", rates, _LARGEST_COUNT)
        return draw("poisson", source, rates)

    counts = _drawn("poisson", sampler, input if input.dtype in _WIDE_FLOATS else input.float())
    return with_zero_gradient(counts.to(input.dtype), [input])


@op(FUNCTION, accepts=_WIDE_FLOATS, refusal=ValueError, on_host=True)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in `count` trials, each of which succeeds with the probability `prob`."""
    source = generator_for("binomial", generator)
    if prob.dtype is not count.dtype:
        raise (RuntimeError if prob.dtype in FLOATS else ValueError)(
            f"binomial: got {count.dtype.name} and {prob.dtype.name}; it takes one dtype"
        )

    def sampler(trials: Array, chances: Array) -> Array:
        is_known = ~np.isnan(trials + chances)
        trials, chances = np.where(is_known, trials, 0).clip(min=0), np.where(is_known, chances, 0).clip(0, 1)
        _require_within("binomial", "count", trials, _LARGEST_COUNT)
        return np.where(is_known, draw("binomial", source, trials.astype(np.int64), chances), np.nan)

    return with_zero_gradient(_drawn("binomial", sampler, count, prob.expand(count.shape)), [count, prob])


def _gammas(generator: Generator, shapes: Array) -> Array:
    """Samples in float64, none of which has underflowed to 0."""
    return np.maximum(draw("standard_gamma", generator, np.maximum(shapes, 0)), finfo(float64).tiny)


@differentiable(input=lambda grad, input, result: grad * gamma_slope(result, input))
def _gamma(input: Tensor, generator: Generator) -> Tensor:
    return _drawn(
        "_standard_gamma", lambda shapes: np.maximum(_gammas(generator, shapes), finfo(input.dtype).tiny), input
    )


@op(FUNCTION, accepts=_WIDE_FLOATS, on_host=True)
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Gamma samples of rate 1, which are differentiable in their concentrations, `input`."""
    return _gamma(input, generator_for("_standard_gamma", generator))


def _dirichlet_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    # As one share grows, the others shrink in proportion (Jankowiak and Obermeyer, 2018).
    return dirichlet_slope(result, input) * (grad - (grad * result).sum(-1, keepdim=True))


@differentiable(input=_dirichlet_gradient)
def _dirichlet(input: Tensor, generator: Generator) -> Tensor:
    def sampler(shapes: Array) -> Array:
        weights, limits = _gammas(generator, shapes), finfo(input.dtype)
        shares: Array = weights / weights.sum(-1, keepdims=True)
        return shares.clip(limits.tiny, 1 - limits.eps / 2)

    return _drawn("_sample_dirichlet", sampler, input)


@op(FUNCTION, accepts=_WIDE_FLOATS, on_host=True)
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Dirichlet samples along the last dimension, which are differentiable in their concentrations, `input`."""
    return _dirichlet(input, generator_for("_sample_dirichlet", generator))
