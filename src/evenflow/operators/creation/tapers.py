"""The tapers of signal processing, which PyTorch calls window functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Unpack

import numpy as np

from evenflow.core import dtypes
from evenflow.engine.dispatch.registry import FUNCTION, op, require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import Options, finished, resolved
from evenflow.operators.creation.from_data import tensor
from evenflow.operators.creation.ranges import arange
from evenflow.runtime.interface import Array


def _cosine_taper(name: str, length: int, periodic: bool, weights: list[float], options: Options) -> Tensor:
    """The sum of `weights[k] * cos(k * angle)`, for angles that cover one full turn."""
    dtype, device = resolved(name, options)
    require_dtype(name, dtype, dtypes.FLOATS, RuntimeError)
    angles = arange(operator.index(length), dtype=dtypes.widened(dtype), device=device)
    if length < 2:
        return finished(angles.to(dtype), options, 1)
    angles = angles * (2 * math.pi / (length if periodic else length - 1))
    terms = [(angles * k).cos() * weight for k, weight in enumerate(weights)]
    return finished(sum(terms[1:], terms[0]).to(dtype), options)


@op(FUNCTION)
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that starts at 0. A periodic taper is a symmetric one without its last point."""
    return _cosine_taper("hann_window", window_length, periodic, [0.5, -0.5], options)


@op(FUNCTION)
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]
) -> Tensor:
    """The taper `alpha - beta * cos(angle)`."""
    return _cosine_taper("hamming_window", window_length, periodic, [alpha, -beta], options)


@op(FUNCTION)
def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A taper of three cosine terms, with lower side lobes than Hann's."""
    return _cosine_taper("blackman_window", window_length, periodic, [0.42, -0.5, 0.08], options)


def tabulated(name: str, length: int, periodic: bool, values: Callable[[int], Array], options: Options) -> Tensor:
    """A taper, given the `values` of a symmetric one of any length."""
    dtype, device = resolved(name, options)
    require_dtype(name, dtype, dtypes.FLOATS, RuntimeError)
    if operator.index(length) < 0:
        raise RuntimeError(f"{name}: got a length of {length}; it must not be negative")
    return finished(tensor(values(length + (periodic and length > 1))[:length], dtype=dtype, device=device), options)


@op(FUNCTION)
def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle that starts at 0."""
    return tabulated("bartlett_window", window_length, periodic, np.bartlett, options)


@op(FUNCTION)
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    """Kaiser's taper, in which a larger `beta` trades a wider main lobe for lower side lobes."""
    return tabulated("kaiser_window", window_length, periodic, lambda length: np.kaiser(length, beta), options)
