"""The part of `Module` that holds parameters, buffers and submodules by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

from evenflow.engine.tensor import Tensor
from evenflow.nn.modules import _global_hooks
from evenflow.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from evenflow.nn.modules.module import Module

# Pickles and third-party code know the tables by these names.
_TABLES = ("_parameters", "_modules", "_buffers")
_REGISTRATION_HOOKS = {
    "_parameters": _global_hooks._global_parameter_registration_hooks,
    "_modules": _global_hooks._global_module_registration_hooks,
    "_buffers": _global_hooks._global_buffer_registration_hooks,
}


def require_member_type(owner: object, name: str, value: object, expected: type, label: str) -> None:
    if value is not None and not isinstance(value, expected):
        raise TypeError(f"{type(owner).__name__}: {name!r} takes a {label} or None, not {type(value).__name__}")


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Tree:
    # Helpers have mangled names, because models define private attributes of their own.

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for table in _TABLES:
            if table in attributes and name in attributes[table]:
                return attributes[table][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        table = self.__table_of(name)
        if isinstance(value, Parameter) or table == "_parameters":
            if isinstance(value, Parameter) and table != "_parameters":
                self.__forget(name)
            self.register_parameter(name, value)
        elif isinstance(value, Tree) or table == "_modules":
            require_member_type(self, name, value, Tree, "Module")
            if table != "_modules":
                self.__forget(name)
            self.__store("_modules", name, value)
        elif isinstance(value, Buffer):
            vars(self).pop(name, None)
            self.register_buffer(name, value, value.persistent)
        elif table == "_buffers":
            require_member_type(self, name, value, Tensor, "tensor")
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self.__table_of(name):
            self.__forget(name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        members = [name for table in _TABLES for name in self.__table(table) if not name[0].isdigit()]
        return [*super().__dir__(), *members]

    def __table(self, table: str) -> dict[str, Any]:
        if table not in self.__dict__:
            raise AttributeError(f"{type(self).__name__}: call super().__init__() before adding tensors or modules")
        return cast("dict[str, Any]", self.__dict__[table])

    def __table_of(self, name: str) -> str | None:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                return table
        return None

    def __forget(self, name: str) -> None:
        for members in (vars(self), *map(self.__table, _TABLES)):
            members.pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def __store(self, table: str, name: str, value: object) -> None:
        if value is not None or table != "_parameters":
            for hook in _REGISTRATION_HOOKS[table].values():
                value = value if (answer := hook(self, name, value)) is None else answer
        self.__table(table)[name] = value

    def __register(self, table: str, name: str, value: object, expected: type, label: str) -> None:
        members, owner = self.__table(table), type(self).__name__
        if not isinstance(name, str):
            raise TypeError(f"{owner}: the name of a {label} must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"{owner}: got {name!r}; the name of a {label} cannot be empty or contain a dot")
        if name not in members and hasattr(self, name):
            raise KeyError(f"{owner}: the attribute {name!r} already exists")
        require_member_type(self, name, value, expected, label)
        self.__store(table, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None keeps the name, and is left out of `parameters` and `state_dict`."""
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(f"register_parameter: {name!r} has a history; a parameter must be a leaf")
        self.__register("_parameters", name, param, Parameter, "Parameter")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module and is not trained. A `persistent` one is in the `state_dict`."""
        self.__register("_buffers", name, tensor, Tensor, "tensor")
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self.__register("_modules", name, module, Tree, "Module")

    def register_module(self, name: str, module: Module | None) -> None:
        """`add_module`."""
        self.add_module(name, module)

    def __member(self, target: str, table: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        member = getattr(owner, name)
        if not (name in owner._buffers if table == "_buffers" else isinstance(member, Parameter)):
            raise AttributeError(f"{target!r} is not one of the {table[1:]} of {type(self).__name__}")
        return member

    def get_submodule(self, target: str) -> Module:
        """The submodule at a dotted path. The empty path leads to this module."""
        module = self
        for name in target.split(".") if target else ():
            if not isinstance(module := getattr(module, name), Tree):
                raise AttributeError(f"{target!r} is not one of the modules of {type(self).__name__}")
        return cast("Module", module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return cast(Parameter, self.__member(target, "_parameters"))

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return cast(Tensor, self.__member(target, "_buffers"))

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, it must replace one."""
        if not target or not isinstance(module, Tree):
            raise ValueError(f"set_submodule: got {target!r} and {type(module).__name__}; it takes a path and a Module")
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path) if path else self
        if strict or hasattr(owner, name):
            Tree.get_submodule(owner, name)
        setattr(owner, name, module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules with their names, each once."""
        seen: set[int] = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it with their paths, parents first. Those in `memo` are skipped."""
        seen, module = set() if memo is None else memo, cast("Module", self)
        if module in seen:
            return
        if remove_duplicate:
            seen.add(module)
        yield prefix, module
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(seen, _joined(prefix, name), remove_duplicate)

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen: set[int] = set()
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in modules:
            for name, member in get_members_fn(module):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their paths. A tied parameter appears once, under its first path."""
        return self._named_members(lambda module: module._parameters.items(), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their paths."""
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        """The direct submodules."""
        return (child for _, child in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, as an optimizer takes them."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))
