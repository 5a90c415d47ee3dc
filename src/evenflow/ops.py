"""The operators that were defined through `library`: "mine::scale" is `ops.mine.scale`."""

import typing as _typing

from evenflow.core.namespaces import lacks as _lacks
from evenflow.library._operator import OPERATORS as _OPERATORS, CustomOpDef as _CustomOpDef

# Old pickles name modules under this one (see `_moved.py`), and Python imports those only from a package.
__path__: list[str] = []


def load_library(path: str) -> _typing.NoReturn:
    """Raise, because a C++ extension needs PyTorch's own libraries."""
    raise OSError(f"cannot load {path}: {_lacks('torch.ops.load_library')}")


def _defined() -> dict[str, _CustomOpDef]:
    return {name: op for name, op in list(_OPERATORS.items()) if op._signature is not None}


class _Overloads:
    """The operators of one name, as attributes. A call goes to the first whose parameters the arguments fit."""

    def __init__(self, found: dict[str, _CustomOpDef]) -> None:
        vars(self).update(found)

    def overloads(self) -> list[str]:
        """The names of the overloads."""
        return list(vars(self))

    def __call__(self, /, *args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        *others, last = vars(self).values()
        return next((op for op in others if op._takes(args, kwargs)), last)(*args, **kwargs)


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> _Overloads:
        parts = ((each.partition("."), op) for each, op in _defined().items())
        found = {overload or "default": op for (base, _, overload), op in parts if base == f"{self._name}::{name}"}
        if not found:
            raise AttributeError(_lacks(f"torch.ops.{self._name}.{name}"))
        return _Overloads(found)


def __getattr__(name: str) -> _Namespace:
    if not any(each.startswith(f"{name}::") for each in _defined()):
        raise AttributeError(_lacks(f"torch.ops.{name}"))
    return _Namespace(name)
