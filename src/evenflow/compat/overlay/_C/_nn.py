"""The parser of `to`'s arguments, for libraries that override `Module.to`."""

from typing import Any

import evenflow


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The device, dtype, `non_blocking` and memory format that the arguments ask for."""
    found = {"device": None, "dtype": None, "non_blocking": False, "memory_format": None}
    for value in (*args, kwargs.pop("tensor", None)):
        if isinstance(value, evenflow.Tensor):
            kwargs = {"device": value.device, "dtype": value.dtype, **kwargs}
        elif isinstance(value, bool):
            kwargs.setdefault("non_blocking", value)
        elif value is not None:
            kwargs.setdefault("dtype" if isinstance(value, evenflow.dtype) else "device", value)
    if unknown := kwargs.keys() - found.keys():
        raise TypeError(f"to: got the unknown argument {unknown.pop()!r}")
    if kwargs.get("device") is not None:
        kwargs["device"] = evenflow.device(kwargs["device"])
    return tuple((found | kwargs).values())
