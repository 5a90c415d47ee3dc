"""The `_foreach_*` functions, with which libraries write optimizers. Each applies one op to each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflow import _functions as ops, linalg
from evenflow._foreach_names import NAMES
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor


def _powsum(tensor: Tensor, ord: float = 2, dtype: DType | None = None) -> Tensor:
    return tensor.to(dtype or tensor.dtype).abs().pow(ord).sum()


def _method(name: str) -> Callable[..., Any]:
    return lambda tensor, *args, **kwargs: getattr(tensor, name)(*args, **kwargs)


def _with_value(name: str) -> Callable[..., Any]:
    return lambda tensor, tensor1, tensor2, value=1: getattr(tensor, name)(tensor1, tensor2, value=value)


# Those that are not simply the tensor's method of the same name.
_SPECIAL: dict[str, Callable[..., Any]] = {
    **{name: _with_value(name) for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")},
    **{f"maximum{ending}": _method(f"clamp_min{ending}") for ending in ("", "_")},  # these take a number too
    **{f"minimum{ending}": _method(f"clamp_max{ending}") for ending in ("", "_")},
    "norm": lambda tensor, ord=2, dtype=None: linalg.vector_norm(tensor, ord, dtype=dtype),
    "pow": lambda base, exponent: ops.pow(base, exponent),
    "powsum": _powsum,
}
_KEYWORDS = {"scalar": "other", "scalars": "other", "tensors1": "end", "weights": "weight"}


def _for_each(public_name: str) -> Callable[..., Any]:
    name = public_name.removeprefix("_foreach_")
    apply, takes_value = _SPECIAL.get(name) or _method(name), name.startswith("addc")
    renamed = {"scalars": "value"} if takes_value else _KEYWORDS

    def function(*args: Any, **kwargs: Any) -> Sequence[Tensor]:
        named = {renamed.get(key, key): value for key, value in kwargs.items()}
        arguments = [*args, *named.values()]
        if takes_value and isinstance(arguments[-1], Tensor):  # the values, as one tensor
            arguments[-1] = arguments[-1].tolist()
        lengths = {len(each) for each in arguments if isinstance(each, list | tuple)}
        if len(lengths) != 1 or 0 in lengths:
            raise RuntimeError(f"{public_name}: got lists of lengths {sorted(lengths)}; it takes one length, above 0")
        count = lengths.pop()
        rows = zip(*(each if isinstance(each, list | tuple) else [each] * count for each in arguments), strict=True)
        results = [apply(*row[: len(args)], **dict(zip(named, row[len(args) :], strict=True))) for row in rows]
        return args[0] if name.endswith("_") else tuple(results)

    function.__module__, function.__name__, function.__qualname__ = "evenflow", public_name, public_name
    function.__doc__ = f"`{name}` of each tensor in a list. Another argument is a list too, or the same for all."
    return function


globals().update({name: _for_each(name) for name in NAMES})
