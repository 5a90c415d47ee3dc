"""Assertions about tensors, for users' tests."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evenflow import _functions as ops
from evenflow.core import dtypes
from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.core.promotion import promote_types
from evenflow.core.scalars import CARRIERS, as_scalar
from evenflow.core.strides import MemoryFormat
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.from_data import tensor

__all__ = ["assert_close", "make_tensor"]

# The default (rtol, atol), loosest first. Other dtypes must be equal.
TOLERANCES = {
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float16: (1e-3, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise `AssertionError` unless `|actual - expected| <= atol + rtol * |expected|` for every element.

    It takes tensors, NumPy arrays and numbers, and sequences and mappings of them. The tolerances default by dtype.
    `msg` replaces the message, or is a function of it. All tensors have one layout, so `check_layout` always passes.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: got only one of `rtol` and `atol`; pass both or neither")
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    checks = {"shape": True, "device": check_device, "dtype": check_dtype, "stride": check_stride}
    attributes = [name for name, wanted in checks.items() if wanted]

    def complaints(ours: Any, theirs: Any, path: str) -> Iterator[str]:
        if ours is None and theirs is None:
            return
        keys, their_keys = _keys(ours), _keys(theirs)
        if keys is None or their_keys is None or isinstance(ours, Mapping) != isinstance(theirs, Mapping):
            pair = _as_tensors(ours, theirs, allow_subclasses)
            if found := _other_attribute(*pair, attributes) or _other_values(*pair, tolerances, equal_nan):
                yield f"{found} in item {path}" if path else found
        elif set(keys) != set(their_keys):
            yield f"the items differ: {list(keys)} against {list(their_keys)}"
        else:
            for key in keys:
                yield from complaints(ours[key], theirs[key], f"{path}[{key!r}]")

    if complaint := next(complaints(actual, expected, ""), None):
        message = f"assert_close: {complaint}"
        raise AssertionError(message if msg is None else msg(message) if callable(msg) else msg)


def _keys(value: object) -> Sequence[Any] | None:
    if isinstance(value, Mapping):
        return list(value)
    return range(len(value)) if isinstance(value, Sequence) and not isinstance(value, str) else None


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    first, second = as_scalar(actual), as_scalar(expected)
    if first is not None and second is not None:
        return tensor(first, dtype=CARRIERS[type(first)]), tensor(second, dtype=CARRIERS[type(second)])
    if type(actual) is type(expected) or allow_subclasses:
        if isinstance(actual, Tensor) and isinstance(expected, Tensor):
            return actual.detach(), expected.detach()
        if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
            return tensor(actual), tensor(expected)
    raise TypeError(
        f"assert_close: got {type(actual).__name__} and {type(expected).__name__}; "
        "it takes two tensors, two arrays or two numbers, or sequences or mappings of those"
    )


def _other_attribute(actual: Tensor, expected: Tensor, names: Sequence[str]) -> str | None:
    for name in names:
        ours, theirs = (each.stride() if name == "stride" else getattr(each, name) for each in (actual, expected))
        if ours != theirs:
            return f"the {name} is {ours}, not {theirs}"
    return None


def _other_values(
    actual: Tensor, expected: Tensor, tolerances: tuple[float, float] | None, equal_nan: bool
) -> str | None:
    defaults = (TOLERANCES.get(each.dtype.to_real(), (0.0, 0.0)) for each in (actual, expected))
    rtol, atol = tolerances or map(max, *defaults)
    dtype = promote_types(actual.dtype, expected.dtype)
    actual, expected = actual.to("cpu", dtype), expected.to("cpu", dtype)
    apart = ~actual.isclose(expected, rtol, atol, equal_nan)
    if not apart.any():
        return None
    wide = dtypes.complex128 if dtype.is_complex else dtypes.float64
    errors = (actual.to(wide) - expected.to(wide)).abs().where(apart, -1)
    index = tuple(int(each) for each in np.unravel_index(int(errors.argmax()), errors.shape))
    return (
        f"{int(apart.sum())} of {apart.numel()} elements are not close (rtol={rtol}, atol={atol}); "
        f"the furthest, at index {list(index)}, is {actual[index].item()} and not {expected[index].item()}"
    )


def _bounds(dtype: DType, low: float | None, high: float | None) -> tuple[float, float]:
    """The range to draw from: `low` and `high` or their defaults, within what the dtype holds."""
    least: float
    most: float
    if dtype is dtypes.bool_:
        least, most, default = 0, 2, (0, 2)
    elif dtype.is_floating_point or dtype.is_complex:
        least, most, default = dtypes.finfo(dtype).min, dtypes.finfo(dtype).max, (-9, 9)
    else:
        least, most, default = dtypes.iinfo(dtype).min, min(dtypes.iinfo(dtype).max + 1, 2**63 - 1), (-9, 10)
    low, high = default[0] if low is None else low, default[1] if high is None else high
    if not (low < high or (low == high and dtype.is_floating_point)) or high < least or low >= most:
        raise ValueError(f"make_tensor: got {low=} and {high=}; {dtype.name} has no values from the one to the other")
    return max(low, least), min(high, most)


def make_tensor(
    *shape: Any,
    dtype: DType,
    device: DeviceLike,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """A tensor of uniform values from `low` up to `high`: by default -9 to 9, as far as the dtype holds them.

    With `exclude_zero`, a zero becomes 1, or for floats the smallest normal number.
    """
    sizes = list(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
    is_inexact = dtype.is_floating_point or dtype.is_complex
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: give `noncontiguous` or `memory_format`, not both")
    if requires_grad and not is_inexact:
        raise ValueError(f"make_tensor: got {dtype.name}; only floating and complex tensors can require gradients")
    has_gaps = noncontiguous and math.prod(sizes) > 1
    if has_gaps:
        sizes[-1] *= 2
    low, high = _bounds(dtype, low, high)
    if is_inexact:
        result = ops.empty(sizes, dtype=dtype, device=device)
        parts = ops.view_as_real(result) if dtype.is_complex else result
        scale = 2 if high - low > dtypes.finfo(dtype).max else 1  # the range's width must fit the dtype
        parts.uniform_(low / scale, high / scale).mul_(scale)
    else:
        result = ops.randint(math.ceil(low), math.ceil(high), sizes, dtype=dtype, device=device)
    if has_gaps:
        result = result[..., 1::2]
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    if exclude_zero:
        result.masked_fill_(result == 0, dtypes.finfo(dtype).tiny if is_inexact else 1)
    return result.requires_grad_(requires_grad)
