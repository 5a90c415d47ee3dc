"""Tensors as text. Programs and doctests compare this text, so it is PyTorch's to the character."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.core import devices, dtypes
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.interop import widened_array
from evenflow.runtime.interface import Array


@dataclasses.dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_OPTIONS = _Options()


@op(FUNCTION)
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print. Above `threshold` elements, only `edgeitems` entries at each end are shown."""
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: got profile {profile!r}; it takes one of {', '.join(_PROFILES)}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    vars(_OPTIONS).update(vars(_PROFILES[profile]) if profile else {})
    vars(_OPTIONS).update({name: value for name, value in given.items() if value is not None}, sci_mode=sci_mode)


def _float_style(values: Array) -> tuple[Callable[[float], str], Array]:
    """A function that formats all of the values in one notation, and the values that decide a column's width."""
    significant = values[np.isfinite(values) & (values != 0)]
    is_whole, scientific = bool((significant == np.ceil(significant)).all()), _OPTIONS.sci_mode
    if scientific is None and significant.size:
        least, most = float(abs(significant).min()), float(abs(significant).max())
        scientific = most / least > 1000 or most > 1e8 or least < 1e-4
    if is_whole and not (scientific and significant.size):
        return lambda value: f"{value:.0f}{'.' * math.isfinite(value)}", significant
    return f"{{:.{_OPTIONS.precision}{'e' if scientific else 'f'}}}".format, significant


def _real_style(values: Array) -> tuple[Callable[[Any], str], int]:
    """A function that formats any of the values, padded to the width of a column, and that width."""
    style, significant = _float_style(values.astype(np.float64)) if values.dtype.kind == "f" else (str, values)
    width = max((len(style(each)) for each in significant.ravel().tolist()), default=1)
    return lambda value: style(value).rjust(width), width


def _complex_style(values: Array) -> tuple[Callable[[Any], str], int]:
    """`_real_style` for complex values. Each part has its own notation, and only the real one is padded."""
    (real, real_width), (imag, imag_width) = _real_style(values.real), _real_style(values.imag)

    def style(value: complex) -> str:
        second = imag(value.imag).lstrip()
        return f"{real(value.real)}{'' if second[0] == '-' else '+'}{second}j"

    return style, real_width + imag_width + 1


class _Formatter:
    """Formats the elements that are shown, in nested brackets and columns of equal width."""

    def __init__(self, tensor: Tensor) -> None:
        values, self._edge = widened_array(tensor), _OPTIONS.edgeitems
        is_summary = tensor.numel() > _OPTIONS.threshold
        self._cut = [is_summary and size > 2 * self._edge for size in tensor.shape]
        if any(self._cut):
            ends = np.arange(-self._edge, self._edge)
            kept = [
                np.roll(ends, self._edge) if cut else range(n) for cut, n in zip(self._cut, tensor.shape, strict=True)
            ]
            values = values[np.ix_(*kept)]
        self._style, self._width = _complex_style(values) if tensor.dtype.is_complex else _real_style(values)
        self._values = values.tolist()

    def text(self, indent: int) -> str:
        return self._block(self._values, self._cut, indent)

    def _block(self, values: Any, cut: Sequence[bool], indent: int) -> str:
        if not cut:
            return self._style(values)
        entries = [self._block(each, cut[1:], indent + 1) for each in values]
        if cut[0]:
            entries.insert(self._edge, " ..." if len(cut) == 1 and entries else "...")
        if len(cut) == 1:
            count = max((_OPTIONS.linewidth - indent) // (self._width + 2), 1)
            entries = [", ".join(entries[start : start + count]) for start in range(0, len(entries), count)]
        return "[" + ("," + "\n" * max(len(cut) - 1, 1) + " " * (indent + 1)).join(entries) + "]"


def elements(tensor: Tensor, indent: int) -> str:
    """The elements in brackets, for a text in which they start at column `indent`."""
    return "..." if tensor.is_meta else _Formatter(tensor).text(indent) if tensor.numel() else "[]"


def suffixes(tensor: Tensor) -> list[str]:
    """The suffixes, such as `dtype=...`, that tell what the elements alone do not."""
    notes, is_empty = [], not tensor.numel()
    if tensor.device.type != devices.current().type or tensor.is_meta:
        notes.append(f"device='{tensor.device}'")
    if tensor.is_meta or ((tensor.ndim != 1) if is_empty else not _OPTIONS.edgeitems):
        notes.append(f"size={tensor._meta.shape}")
    default = dtypes.defaults.dtype
    implied = (dtypes.int64, dtypes.bool_, dtypes.complex128 if default is dtypes.float64 else dtypes.complex64)
    if tensor.dtype is not default and (is_empty or tensor.is_meta or tensor.dtype not in implied):
        notes.append(f"dtype={tensor.dtype}")
    try:
        origin = tensor.grad_fn and type(tensor.grad_fn).__name__
    except RuntimeError:  # a view whose history autograd has lost
        origin = "Invalid"
    if origin or tensor.requires_grad:
        notes.append(f"grad_fn=<{origin}>" if origin else "requires_grad=True")
    return notes


@op(METHOD)
def __repr__(input: Tensor) -> str:
    class_name = type(input).__name__
    opening = "tensor(" if class_name in ("Tensor", "Parameter") else f"{class_name}("
    text = opening + elements(input, len(opening))
    column = len(text.rpartition("\n")[2]) + 2
    for suffix in suffixes(input):
        if column + len(suffix) + 2 > _OPTIONS.linewidth:
            text, column = f"{text},\n{' ' * len(opening)}{suffix}", len(opening) + len(suffix)
        else:
            text, column = f"{text}, {suffix}", column + len(suffix) + 2
    return text + ")"


@op(METHOD)
def __format__(input: Tensor, format_spec: str) -> str:
    if not input.ndim and type(input) is Tensor and not input.is_meta:
        return format(input.item(), format_spec)
    return object.__format__(input, format_spec)
