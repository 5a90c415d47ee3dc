"""Lists and dicts whose entries are registered, so that their parameters belong to the model."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from evenflow.core.devices import CPU
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import Parameter

Pairs = Mapping[str, Any] | Iterable[tuple[str, Any]]


def _position(container: Any, index: int, room: int = 0) -> int:
    if not -len(container) <= operator.index(index) < len(container) + room:
        raise IndexError(f"{type(container).__name__}: index {index} is out of range for {len(container)} entries")
    return int(index) + len(container) if index < 0 else int(index)


class _ModuleSequence(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def _name_at(self, index: int) -> str:
        return list(self._modules)[_position(self, index)]

    def _sliced(self, index: slice) -> Self:
        raise NotImplementedError

    def __getitem__(self, index: int | slice) -> Any:
        return self._sliced(index) if isinstance(index, slice) else self._modules[self._name_at(index)]

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index if isinstance(index, slice) else _position(self, index)]
        self._renumber(modules)

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(number): module for number, module in enumerate(modules)}

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before a position."""
        self._require_member_type(str(index), module, Module, "Module")
        modules = list(self)
        modules.insert(_position(self, index, room=1), module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return what is at an index."""
        removed = self[key]
        del self[key]
        return removed


class Sequential(_ModuleSequence):
    """Calls its modules in turn, each on the output of the one before. An `OrderedDict` gives them names."""

    def __init__(self, *args: Module | OrderedDict[str, Any]) -> None:
        super().__init__()
        entries: Any = args[0].items() if len(args) == 1 and isinstance(args[0], OrderedDict) else enumerate(args)
        for name, module in entries:
            self.add_module(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def _sliced(self, index: slice) -> Self:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        if times <= 0:
            raise ValueError(f"Sequential: cannot be repeated {times} times")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        return self.extend((self * times)[len(self) :])


class ModuleList(_ModuleSequence):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _sliced(self, index: slice) -> Self:
        return type(self)(list(self)[index])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines = []
        for text, run in itertools.groupby(enumerate(map(repr, self)), key=operator.itemgetter(1)):
            first, *rest = (number for number, _ in run)
            lines.append(f"({first}-{rest[-1]}): {len(rest) + 1} x {text}" if rest else f"({first}): {text}")
        return lines


class _Dict(Module):
    """The base of `ModuleDict` and `ParameterDict`. A subclass stores the entries, and returns them from `_entries`."""

    def _entries(self) -> dict[str, Any]:
        raise NotImplementedError

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __delitem__(self, key: str) -> None:
        del self._entries()[key]

    def __len__(self) -> int:
        return len(self._entries())

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._entries())

    def __contains__(self, key: str) -> bool:
        return key in self._entries()

    def keys(self) -> KeysView[str]:
        """The keys, in the order of insertion."""
        return self._entries().keys()

    def values(self) -> ValuesView[Any]:
        """The entries."""
        return self._entries().values()

    def items(self) -> ItemsView[str, Any]:
        """The keys with their entries."""
        return self._entries().items()

    def update(self, entries: Pairs) -> None:
        """Add or replace entries."""
        for key, value in dict(entries).items():
            self[key] = value

    def pop(self, key: str) -> Any:
        """Remove and return an entry."""
        removed = self[key]
        del self[key]
        return removed

    def clear(self) -> None:
        """Remove all entries."""
        for key in list(self):
            del self[key]


class ModuleDict(_Dict):
    """A dict of modules, which are attributes too."""

    def __init__(self, modules: Pairs | None = None) -> None:
        super().__init__()
        self.update(modules or {})

    def _entries(self) -> dict[str, Any]:
        return self._modules

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe_entries(entries: Iterable[tuple[object, Any]], name_dtype: bool) -> str:
    def describe(value: Any) -> str:
        if not isinstance(value, Tensor):
            return f"Object of type: {type(value).__name__}"
        type_name = value.dtype if name_dtype else value.type()
        place = "" if value.device is CPU else f" ({value.device})"
        return f"Parameter containing: [{type_name} of size {'x'.join(map(str, value.shape))}{place}]"

    return "\n".join(f"  ({key}): {describe(value)}" for key, value in entries)


class ParameterList(Module):
    """A list of parameters. A plain tensor becomes one as it is added."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        self.extend(() if values is None else values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        return type(self)(list(self)[index]) if isinstance(index, slice) else getattr(self, str(_position(self, index)))

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_position(self, index)), _as_parameter(value))

    def append(self, value: Any) -> Self:
        """Add a value at the end."""
        self._size += 1
        self[-1] = value
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """Add values at the end."""
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: got one tensor; it takes an iterable of them")
        for value in list(values):
            self.append(value)
        return self

    __iadd__ = extend

    def extra_repr(self) -> str:
        return _describe_entries(enumerate(self), name_dtype=True)


class ParameterDict(_Dict):
    """A dict of parameters. A plain tensor becomes one as it is added."""

    def __init__(self, parameters: Pairs | None = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        self.update(parameters or {})

    def _entries(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._keys}

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def update(self, entries: Pairs) -> None:
        """Add or replace entries. As in PyTorch, those of a plain dict go in the order of their keys."""
        super().update(sorted(entries.items()) if type(entries) is dict else entries)

    def get(self, key: str, default: Any = None) -> Any:
        """An entry, or `default` if there is none."""
        return self._entries().get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """An entry, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def extra_repr(self) -> str:
        return _describe_entries(self.items(), name_dtype=False)
