"""Lists and dicts whose entries are registered, so that their parameters belong to the model."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from evenflow.core.devices import CPU
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules._tree import require_member_type
from evenflow.nn.modules.module import Module, described
from evenflow.nn.parameter import Parameter

Pairs = Mapping[str, Any] | Iterable[tuple[str, Any]]


def _position(container: Any, index: int, room: int = 0) -> int:
    if not -len(container) <= operator.index(index) < len(container) + room:
        raise IndexError(f"{type(container).__name__}: index {index} is out of range for {len(container)} entries")
    return int(index) + len(container) if index < 0 else int(index)


def _name_at(sequence: Module, index: int) -> str:
    return list(sequence._modules)[_position(sequence, index)]


def _renumber(sequence: Module, modules: list[Module | None]) -> None:
    sequence._modules = {str(number): module for number, module in enumerate(modules)}


def _add_all(sequence: Any, modules: Iterable[Module]) -> None:
    for number, module in enumerate(list(modules), len(sequence)):
        sequence.add_module(str(number), module)


class Container(Module):
    """An old way to make a module, from submodules given by keyword."""

    def __init__(self, **kwargs: Module) -> None:
        super().__init__()
        for name, module in kwargs.items():
            self.add_module(name, module)


class _ModuleSequence(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, _name_at(self, index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self._modules.values())
        del modules[index if isinstance(index, slice) else _position(self, index)]
        _renumber(self, modules)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        self.add_module(str(len(self)), module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before a position."""
        require_member_type(self, str(index), module, Module, "Module")
        modules = list(self._modules.values())
        modules.insert(_position(self, index, room=1), module)
        _renumber(self, modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return what is at an index."""
        removed = self[key]  # type: ignore[index]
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

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(OrderedDict(list(self._modules.items())[index]))
        return self._modules[_name_at(self, index)]

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        _add_all(self, modules)
        return self

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        if times <= 0:
            raise ValueError(f"Sequential: cannot be repeated {times} times")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        _add_all(self, list(Sequential.__mul__(self, times))[len(self) :])
        return self


class ModuleList(_ModuleSequence):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self += modules

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            modules: list[Any] = list(self._modules.values())
            return type(self)(modules[index])
        return self._modules[self._get_abs_string_index(index)]

    def _get_abs_string_index(self, idx: int) -> str:
        return _name_at(self, idx)

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        _add_all(self, modules)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        lines = []
        for text, run in itertools.groupby(enumerate(map(repr, self)), key=operator.itemgetter(1)):
            first, *rest = (number for number, _ in run)
            lines.append(f"({first}-{rest[-1]}): {len(rest) + 1} x {text}" if rest else f"({first}): {text}")
        return described(self, lines)


class ModuleDict(Module):
    """A dict of modules, which are attributes too."""

    def __init__(self, modules: Pairs | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def keys(self) -> KeysView[str]:
        """The keys, in the order of insertion."""
        return self._modules.keys()

    def values(self) -> ValuesView[Any]:
        """The modules."""
        return self._modules.values()

    def items(self) -> ItemsView[str, Any]:
        """The keys with their modules."""
        return self._modules.items()

    def update(self, modules: Pairs) -> None:
        """Add or replace modules."""
        for key, module in _pairs(modules):
            self[key] = module

    def pop(self, key: str) -> Any:
        """Remove and return a module."""
        removed = self[key]
        del self[key]
        return removed

    def clear(self) -> None:
        """Remove all modules."""
        self._modules.clear()


def _pairs(entries: Any) -> list[tuple[str, Any]]:
    return list(entries.items() if isinstance(entries, Mapping | ModuleDict | ParameterDict) else entries)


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
        if values is not None:
            self += values

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return getattr(self, str(_position(self, index)))
        part = type(self)()
        for number in range(len(self))[index]:
            part.append(self[number])
        return part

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

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def extra_repr(self) -> str:
        return _describe_entries(enumerate(self), name_dtype=True)


class ParameterDict(Module):
    """A dict of parameters. A plain tensor becomes one as it is added."""

    def __init__(self, parameters: Pairs | None = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __or__(self, other: Pairs) -> ParameterDict:
        merged = self.copy()
        merged.update(other)
        return merged

    def __ror__(self, other: Any) -> Any:
        merged = other.copy()
        merged.update(self)
        return merged

    def __ior__(self, other: Pairs) -> Self:
        self.update(other)
        return self

    def keys(self) -> KeysView[str]:
        """The keys, in the order of insertion."""
        return self._keys.keys()

    def values(self) -> ValuesView[Any]:
        """The entries."""
        return {key: self[key] for key in self._keys}.values()

    def items(self) -> ItemsView[str, Any]:
        """The keys with their entries."""
        return {key: self[key] for key in self._keys}.items()

    def copy(self) -> ParameterDict:
        """A new dict of the same entries."""
        return ParameterDict([(key, self[key]) for key in self._keys])

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """A new dict with `default` under each key."""
        return ParameterDict([(key, default) for key in keys])

    def update(self, parameters: Pairs) -> None:
        """Add or replace entries. As in PyTorch, those of an unordered mapping go in the order of their keys."""
        pairs = _pairs(parameters)
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            pairs.sort(key=operator.itemgetter(0))
        for key, value in pairs:
            self[key] = value

    def pop(self, key: str) -> Any:
        """Remove and return an entry."""
        removed = self[key]
        del self[key]
        return removed

    def popitem(self) -> tuple[str, Any]:
        """Remove the last entry, and return it with its key."""
        if not self._keys:
            raise KeyError("popitem: the ParameterDict is empty")
        key = next(reversed(self._keys))
        return key, ParameterDict.pop(self, key)

    def clear(self) -> None:
        """Remove all entries."""
        for key in list(self._keys):
            del self[key]

    def get(self, key: str, default: Any = None) -> Any:
        """An entry, or `default` if there is none."""
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        """An entry, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def extra_repr(self) -> str:
        return _describe_entries(self.items(), name_dtype=False)
