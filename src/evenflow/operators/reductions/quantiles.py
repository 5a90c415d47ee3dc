"""Quantiles, with and without NaN."""

from __future__ import annotations

from evenflow.core import dtypes
from evenflow.core.shapes import wrap_dim
from evenflow.engine.dispatch.registry import BOTH, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.reductions.sorting import numbers_in, sort

_ROUNDINGS = {"linear": "floor", "midpoint": "floor", "lower": "floor", "higher": "ceil", "nearest": "round"}
_QUANTILE_DTYPES = (dtypes.float32, dtypes.float64)


def _fractions(name: str, input: Tensor, q: Tensor | float) -> Tensor:
    if isinstance(q, Tensor) and (q.ndim > 1 or q.dtype is not input.dtype):
        raise RuntimeError(f"{name}: got a `q` of {q._meta}; it takes a number, or a vector of {input.dtype.name}")
    fractions = q if isinstance(q, Tensor) else input.new_tensor(float(q))
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise RuntimeError(f"{name}: `q` must lie in [0, 1]")
    return fractions


def _quantile(
    name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    if interpolation not in _ROUNDINGS:
        raise RuntimeError(f"{name}: got interpolation {interpolation!r}; it takes {', '.join(_ROUNDINGS)}")
    gone = range(input.ndim) if dim is None else [wrap_dim(name, dim, input.ndim)]
    if not input.numel():
        raise RuntimeError(f"{name}: a tensor of shape {list(input.shape)} has no element to choose")
    fractions = _fractions(name, input, q)
    ordered = sort(input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)).values
    numbers, length = numbers_in(ordered, -1), ordered.shape[-1]
    ranks = fractions * (numbers - 1).clamp_min(0).to(input.dtype)
    if name == "quantile":
        ranks = ranks.where(numbers == length, length - 1)

    def at(positions: Tensor) -> Tensor:
        # In a long dimension, the last rank can round up past the end.
        return ordered.gather(-1, positions.to(dtypes.int64).clamp_max(length - 1))

    rounded = getattr(ranks.detach(), _ROUNDINGS[interpolation])()
    found = at(rounded)
    if interpolation in ("linear", "midpoint"):
        found = found.lerp(at(ranks.ceil()), ranks - rounded if interpolation == "linear" else 0.5)
    shape = [1 if d in gone else size for d, size in enumerate(input.shape) if keepdim or d not in gone]
    return found.view(*shape, len(fractions)).movedim(-1, 0) if fractions.ndim else found.view(shape)


@op(BOTH, accepts=_QUANTILE_DTYPES, refusal=RuntimeError)
def quantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value a fraction `q` of the way through the sorted elements. A vector `q` adds a first dimension."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@op(BOTH, accepts=_QUANTILE_DTYPES, refusal=RuntimeError)
def nanquantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
