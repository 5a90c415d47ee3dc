"""How gamma and beta samples move with their parameters, if each keeps its quantile (Figurnov et al., 2018).

For a density `p`, a sample `y` moves at the rate `-(d cdf / d parameter) / p(y)`. That is an integral over either
tail of `p(t) / p(y)` times the score `d log p(t) / d parameter`. Here `y` is the logarithm or the logit of the sample,
where both tails are smooth and fall at least exponentially, so one fixed quadrature rule serves all parameters.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from evenflow.engine.autograd.derivatives import differentiable, undefined
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.host_calls import call_on_host
from evenflow.operators.creation.interop import from_numpy
from evenflow.runtime.interface import Array

# The double exponential rule for integrands that decay over a length of about 1 (Takahasi and Mori, 1974).
_STEP = 0.15
_GRID = np.arange(-3.3, 4.2, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_BLOCK = 1024  # samples at a time, which bounds the memory for the nodes


def _digamma(values: Array) -> Array:
    return from_numpy(values).digamma().numpy()


def _integral(at_nodes: Array) -> Array:
    return np.asarray(at_nodes @ _WEIGHTS)


def _gamma_rate(x: Array, a: Array, mean_log: Array) -> Array:
    steepness = abs(a - x) + np.sqrt(x)
    reach = np.where(x > a + 1, 1 / steepness, -1 / np.minimum(a, steepness))
    offsets = reach * _NODES
    scores = np.log(x) + offsets - mean_log
    return _integral(x * reach * np.exp(a * offsets - x * np.expm1(offsets)) * scores)


def _beta_rate(x: Array, a: Array, b: Array, mean_log: Array) -> Array:
    steepness = abs(a - (a + b) * x) + np.sqrt((a + b) * x * (1 - x))
    reach = np.where(x > (a + 1) / (a + b + 2), 1 / np.minimum(b, steepness), -1 / np.minimum(a, steepness))
    offsets = reach * _NODES
    growth = -np.logaddexp(np.log(x), np.log1p(-x) - offsets)  # of log(x); that of log(1 - x) is `offsets` less
    scores = np.log(x) + growth - mean_log
    return _integral(x * reach * np.exp((a + b) * growth - b * offsets) * scores)


def _in_blocks(rate: Callable[..., Array], *arrays: Array) -> list[Array]:
    columns, result = [each.reshape(-1, 1) for each in arrays], np.empty(arrays[0].size)
    for start in range(0, result.size, _BLOCK):
        result[start : start + _BLOCK] = rate(*(each[start : start + _BLOCK] for each in columns))
    return [result.reshape(arrays[0].shape)]


@differentiable({("sample", "concentration"): undefined("the gradient of a gamma sample")})
def gamma_slope(sample: Tensor, concentration: Tensor) -> Tensor:
    """d sample / d concentration."""

    def slope(x: Array, a: Array) -> list[Array]:
        x, a = x.astype(np.float64), a.astype(np.float64)
        return _in_blocks(_gamma_rate, x, a, _digamma(a))

    return call_on_host("_standard_gamma", slope, [sample, concentration], [sample._meta])[0]


@differentiable({("sample", "concentration"): undefined("the gradient of a Dirichlet sample")})
def dirichlet_slope(sample: Tensor, concentration: Tensor) -> Tensor:
    """d sample[i] / d concentration[i], divided by 1 - sample[i]. Each element alone has a beta distribution."""

    def slope(x: Array, a: Array) -> list[Array]:
        x, a = x.astype(np.float64), a.astype(np.float64)
        total = a.sum(-1, keepdims=True)
        others = np.maximum(total - a, total * np.finfo(np.float64).eps)
        return _in_blocks(_beta_rate, x, a, others, _digamma(a) - _digamma(total))

    return call_on_host("_sample_dirichlet", slope, [sample, concentration], [sample._meta])[0]
