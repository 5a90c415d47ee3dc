"""Assertions about tensors, for users' tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.promotion import promote_types
from evenflow.core.scalars import CARRIERS, as_scalar
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.from_data import tensor

__all__ = ["assert_close"]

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
