"""Window functions of `M` points. `sym=True` suits filter design, and `sym=False` spectral analysis."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack

import numpy as np

from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import Options
from evenflow.runtime.interface import Array
from evenflow.signal._tapering import offsets, window

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """The sum of `a[k] * cos(k * angle)`, for angles from -pi to pi."""
    if not isinstance(a, Iterable):
        raise TypeError(f"general_cosine: got {type(a).__name__} for `a`; it takes a sequence of weights")
    if not (weights := list(a)):
        raise ValueError("general_cosine: got no weights in `a`; it takes at least one")

    def values(length: int) -> Array:
        harmonics = np.cos(np.outer(np.linspace(-np.pi, np.pi, length), range(len(weights))))
        return np.ones(1) if length == 1 else harmonics @ np.array(weights, float)

    return window("general_cosine", M, sym, options, values)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine whose mean is `alpha`."""
    return general_cosine(M, a=[alpha, 1 - alpha], sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that cancels its first side lobe."""
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that starts at 0."""
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's window of three cosine terms."""
    return general_cosine(M, a=[0.42, 0.5, 0.08], sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Nuttall's window of four cosine terms, which has the lowest side lobes."""
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], sym=sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle that starts at 0."""
    return window("bartlett", M, sym, options, np.bartlett)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """One arch of a cosine, which is also called the sine window."""
    return window("cosine", M, sym, options, lambda length: np.cos(np.pi * offsets(length) / max(length, 1)))


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A peak at `center`, by default the middle, that decays by a factor of e every `tau` points."""
    if tau <= 0:
        raise ValueError(f"exponential: got tau={tau}; it must be positive")
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window peaks in the middle; leave out `center`, or pass sym=False")

    def values(length: int) -> Array:
        decay: Array = np.exp(-abs(offsets(length) if center is None else np.arange(length) - center) / tau)
        return decay

    return window("exponential", M, sym, options, values)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell curve with a standard deviation of `std` points."""
    if std <= 0:
        raise ValueError(f"gaussian: got std={std}; it must be positive")
    return window("gaussian", M, sym, options, lambda length: np.exp(-0.5 * (offsets(length) / std) ** 2))


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, in which a larger `beta` trades a wider main lobe for lower side lobes."""
    if beta < 0:
        raise ValueError(f"kaiser: got beta={beta}; it must not be negative")
    return window("kaiser", M, sym, options, lambda length: np.kaiser(length, beta))
