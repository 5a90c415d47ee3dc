"""The `fft` namespace: each transform over one, two or any dimensions, and helpers for its frequencies."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Unpack

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, INTEGRAL, DTypes, complex64, complex128, float32, float64
from evenflow.core.promotion import Promotion
from evenflow.core.shapes import Dims, Shape, unpacked, wrap_dims
from evenflow.engine.dispatch.registry import FFT, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import Options, finished, resolved
from evenflow.operators.creation.ranges import arange
from evenflow.operators.fourier.primitives import (
    Transform,
    complex_to_complex,
    complex_to_real,
    real_to_complex,
    resized,
)

_REAL: DTypes = (*INTEGRAL, float32, float64)
_ANY: DTypes = (*_REAL, complex64, complex128)
_FORWARD_SCALING = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


class _Family(NamedTuple):
    """A transform that exists over one, two and any number of dimensions."""

    primitive: Callable[..., Tensor]
    is_inverse: bool
    summary: str


_FAMILIES = {
    "fft": _Family(complex_to_complex, False, "The discrete Fourier transform"),
    "ifft": _Family(complex_to_complex, True, "The inverse of `fft`"),
    "rfft": _Family(real_to_complex, False, "The non-negative frequencies of a real signal's transform"),
    "irfft": _Family(complex_to_real, True, "The inverse of `rfft`"),
    "hfft": _Family(complex_to_real, False, "The real transform of a Hermitian signal, given by its first half,"),
    "ihfft": _Family(real_to_complex, True, "The inverse of `hfft`"),
}


def _chosen_dims(name: str, input: Tensor, sizes: Shape | None, dim: Dims | None) -> Shape:
    """The dimensions to transform. By default they are the last, as many as there are sizes."""
    if dim is None:
        if sizes is not None and len(sizes) > input.ndim:
            raise RuntimeError(f"{name}: got {len(sizes)} sizes for a tensor of {input.ndim} dimensions")
        return tuple(range(0 if sizes is None else input.ndim - len(sizes), input.ndim))
    dims = wrap_dims(name, dim, input.ndim)
    if dims and not input.ndim:
        raise IndexError(f"{name}: a 0-dim tensor has no dimension to transform")
    if sizes is not None and len(sizes) != len(dims):
        raise RuntimeError(f"{name}: got {len(sizes)} sizes for {len(dims)} dimensions; each takes one")
    return dims


def _transformed(
    name: str, family: _Family, input: Tensor, s: Dims | None, dim: Dims | None, norm: str | None
) -> Tensor:
    """The result of any of the transforms. A size of -1 in `s` stands for the default."""
    if norm not in _FORWARD_SCALING:
        raise RuntimeError(f"{name}: got norm {norm!r}; it takes 'backward', 'ortho' or 'forward'")
    given = None if s is None else unpacked([s])
    dims, primitive = _chosen_dims(name, input, given, dim), family.primitive
    input = input.to(Promotion.TO_FLOAT.operand_dtype(input.dtype))
    require_dtype(name, input.dtype, _ANY, RuntimeError)
    if not dims:
        if primitive is not complex_to_complex:
            raise RuntimeError(f"{name}: got no dimensions; it transforms at least one")
        return input.to(input.dtype.to_complex(), copy=True)
    defaults = [input.shape[each] for each in dims]
    if primitive is complex_to_real:
        defaults[-1] = 2 * (defaults[-1] - 1)
    sizes = [default if size == -1 else size for size, default in zip(given or defaults, defaults, strict=True)]
    if min(sizes) < 1:
        raise RuntimeError(f"{name}: got {min(sizes)} points along a dimension; it takes at least 1")
    stored = [*sizes[:-1], sizes[-1] // 2 + 1] if primitive is complex_to_real else sizes
    for each, size in zip(dims, stored, strict=True):
        input = resized(input, each, size)
    scaling = _FORWARD_SCALING[norm]
    transform = Transform(dims, family.is_inverse, 1 - scaling if family.is_inverse else scaling)
    return primitive(input, transform, sizes[-1]) if primitive is complex_to_real else primitive(input, transform)


def _declare(stem: str, family: _Family) -> None:
    def over_one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and n < 1:
            raise RuntimeError(f"{stem}: got n={n}; it takes at least 1 point")
        return _transformed(stem, family, input, n, operator.index(dim), norm)

    def over_two(input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return _transformed(f"{stem}2", family, input, s, dim, norm)

    def over_any(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
        return _transformed(f"{stem}n", family, input, s, dim, norm)

    accepts = _REAL if family.primitive is real_to_complex else _ANY
    for function, suffix, extent in (
        (over_one, "", "one dimension. The signal is cut or zero-padded to `n` points"),
        (over_two, "2", "two dimensions. The signal is cut or zero-padded to the sizes `s`"),
        (over_any, "n", "any dimensions, by default all. The signal is cut or zero-padded to the sizes `s`"),
    ):
        function.__name__, function.__doc__ = stem + suffix, f"{family.summary} over {extent}."
        op(FFT, accepts=accepts, refusal=RuntimeError, on_host=True)(function)


for _stem, _family in _FAMILIES.items():
    _declare(_stem, _family)


def _frequencies(name: str, cycles: Callable[[Tensor], Tensor], n: int, d: float, options: Options) -> Tensor:
    """`cycles(arange(n))` divided by the length of the signal."""
    dtype, device = resolved(name, options)
    require_dtype(name, dtype, FLOATS, RuntimeError)
    counts = cycles(arange(operator.index(n), device=device)).to(dtypes.widened(dtype))
    return finished((counts / (n * d)).to(dtype), options)


@op(FFT)
def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each entry of `fft`'s result, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", lambda index: (index + n // 2) % max(n, 1) - n // 2, n, d, options)


@op(FFT)
def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each entry of `rfft`'s result, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", lambda index: index[: n // 2 + 1], n, d, options)


def _rolled(name: str, input: Tensor, dim: Dims | None, direction: int) -> Tensor:
    dims: Sequence[int] = range(input.ndim) if dim is None else wrap_dims(name, dim, input.ndim)
    if not (dims and input.ndim):
        raise RuntimeError(f"{name}: got no dimensions; it shifts at least one")
    return input.roll([direction * (input.shape[each] // 2) for each in dims], tuple(dims))


@op(FFT)
def fftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """The spectrum, rolled so that the zero frequency is in the middle."""
    return _rolled("fftshift", input, dim, 1)


@op(FFT)
def ifftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _rolled("ifftshift", input, dim, -1)
