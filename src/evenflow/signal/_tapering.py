"""What the window functions share: their checks, and the positions that they are evaluated at."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from evenflow.core.dtypes import float32, float64
from evenflow.core.strides import Layout
from evenflow.engine.dispatch.registry import require_dtype
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import Options, resolved
from evenflow.operators.creation.tapers import tabulated
from evenflow.runtime.interface import Array


def window(name: str, length: int, sym: bool, options: Options, values: Callable[[int], Array]) -> Tensor:
    """A window, given the `values` of a symmetric one of any length."""
    if operator.index(length) < 0:
        raise ValueError(f"{name}: got M={length}; it must not be negative")
    if options.get("layout") not in (None, Layout.strided):
        raise ValueError(f"{name}: got layout {options['layout']}; it takes {Layout.strided}")
    require_dtype(name, resolved(name, options)[0], (float32, float64), ValueError)
    return tabulated(name, length, not sym, values, options)


def offsets(length: int) -> Array:
    """The signed distance of each point from the middle."""
    return np.arange(length) - (length - 1) / 2
