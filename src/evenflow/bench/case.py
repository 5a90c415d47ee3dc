"""One row of a benchmark."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evenflow.bench.models import Library
from evenflow.core.shapes import Shape

Step = Callable[[], Any]  # returns a tensor, by which the libraries are compared
Function = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    prepare: Callable[[Library, str, bool], Step]  # takes the device, and whether to use channels last
    backward: bool = False
    has_halves: bool = False
    tries_channels_last: bool = False  # PyTorch is given the better of its two memory formats
    in_numpy: Callable[[], Step] | None = None
    in_engine: Callable[[str], Step] | None = None  # takes the name of one of `engines`
    engines: tuple[str, ...] = ()
    is_quantized: bool = False
    shares_process: bool = False  # it is too small for its peak memory to mean anything
