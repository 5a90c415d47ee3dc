"""Making a module's tensor a function of other tensors, which are then the ones that it stores and trains."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.container import ModuleDict, ModuleList
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]


class _Cache(threading.local):
    values: dict[ParametrizationList, Tensor] | None = None


_CACHE = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """A block in which this thread computes each parametrized tensor only once."""
    outer = _CACHE.values
    _CACHE.values = {} if outer is None else outer
    try:
        yield
    finally:
        _CACHE.values = outer


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_like(what: str, value: object, expected: Tensor, any_shape: bool = False) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"parametrize: {what} gave a {type(value).__name__}; it must give a tensor")
    if value.dtype is not expected.dtype or not (any_shape or value.shape == expected.shape):
        raise ValueError(f"parametrize: {what} gave {value._meta}; it must be like {expected._meta}")


def _preimage(step: Module, value: Any) -> Any:
    """What `step` maps to `value`. Without a right inverse, that is taken to be `value` itself."""
    if hasattr(step, "right_inverse"):
        with contextlib.suppress(NotImplementedError):
            return step.right_inverse(value)
    return value


def _originals(steps: ParametrizationList) -> dict[str, Tensor]:
    names = ["original"] if steps.is_tensor else [f"original{number}" for number in range(steps.ntensors)]
    return {name: getattr(steps, name) for name in names}


class ParametrizationList(ModuleList):
    """The functions that give one tensor, in order, and what the first takes: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: it takes at least one module")
        super().__init__(modules)
        before = original.detach()
        stored: Any = original
        with no_grad():
            for step in reversed(list(self)):
                stored = _preimage(step, stored)
        self.unsafe, self.is_tensor = unsafe, isinstance(stored, Tensor)
        if not (self.is_tensor or (isinstance(stored, Sequence) and all(isinstance(each, Tensor) for each in stored))):
            raise ValueError(f"parametrize: right_inverse gave {stored!r}; it must give a tensor, or several")
        self.ntensors = 1 if self.is_tensor else len(stored)
        if self.is_tensor:
            _require_like("right_inverse", stored, original, any_shape=True)
            original.data = stored  # it stays the same object, which an optimizer may hold
            _register(self, "original", original)
        else:
            for number, part in enumerate(stored):
                part = Parameter(part) if isinstance(original, Parameter) else part
                _register(self, f"original{number}", part.requires_grad_(original.requires_grad))
        if not unsafe:
            _require_like("the parametrization", self(), before)

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the functions give `value`."""
        for step in reversed(list(self)):
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(f"parametrize: cannot assign, as {type(step).__name__} has no right_inverse")
            value = step.right_inverse(value)
        parts = [value] if self.is_tensor else value
        if not isinstance(parts, Sequence) or len(parts) != self.ntensors:
            raise ValueError(f"parametrize: right_inverse must give {self.ntensors} tensors, as it did at first")
        for original, part in zip(_originals(self).values(), parts, strict=True):
            _require_like("right_inverse", part, original, any_shape=True)
            original.set_(part)

    def forward(self) -> Any:
        first, *rest = self
        value = first(*_originals(self).values())
        for step in rest:
            value = step(value)
        return value


def _computed_attribute(name: str) -> property:
    def get(module: Module) -> Any:
        steps, cache = module.parametrizations[name], _CACHE.values
        if cache is None:
            return steps()
        if steps not in cache:
            cache[steps] = steps()
        return cache[steps]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refuse_pickling(module: Module) -> NoReturn:
    raise RuntimeError("a parametrized module cannot be pickled; save its state_dict()")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    # The copy gets a class of its own, so that removing a parametrization from one leaves the other's.
    twin = memo[id(module)] = object.__new__(_private_class(type(module).__bases__[0], module.parametrizations))
    vars(twin).update(copy.deepcopy(vars(module), memo))
    return twin


def _private_class(base: type, names: Any = ()) -> type[Module]:
    """A subclass for one module. Its properties compute the tensors, since an instance cannot have properties."""
    members: dict[str, Any] = {name: _computed_attribute(name) for name in names}
    if not hasattr(base, "__deepcopy__"):
        members["__deepcopy__"] = _deep_copy
    return type(f"Parametrized{base.__name__}", (base,), {"__getstate__": _refuse_pickling, **members})


def register_parametrization(module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> Any:
    """Make a parameter or buffer the result of `parametrization`, after any that it has. Returns the module.

    Unless `unsafe`, the result must keep the tensor's shape and dtype. If the parametrization has a `right_inverse`
    method, the tensor keeps its value and can be assigned to.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        steps = module.parametrizations[tensor_name]
        if not unsafe:
            before = getattr(module, tensor_name)
            _require_like("the parametrization", after := parametrization(before), before)
            _require_like("right_inverse", _preimage(parametrization, after), before)
        steps.append(parametrization)
        steps.unsafe |= unsafe
        return module
    if tensor_name not in module._parameters and tensor_name not in module._buffers:
        raise ValueError(f"register_parametrization: {type(module).__name__} has no tensor named {tensor_name!r}")
    steps = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = _private_class(type(module))
        module.parametrizations = ModuleDict()
    setattr(type(module), tensor_name, _computed_attribute(tensor_name))
    module.parametrizations[tensor_name] = steps
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module, or without a name any of them, is parametrized."""
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (len(table) > 0 if tensor_name is None else tensor_name in table)


def type_before_parametrizations(module: Module) -> type:
    """The class that the module had before it was parametrized."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    """Store the tensor again, with its present value or else the original's. Returns the module."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} of {type(module).__name__} is not parametrized")
    steps = module.parametrizations[tensor_name]
    if steps.is_tensor:
        tensor = steps.original
        if leave_parametrized:
            with no_grad():
                tensor.data = getattr(module, tensor_name)
    elif leave_parametrized:
        tensor = getattr(module, tensor_name)
        tensor = Parameter(tensor) if tensor.requires_grad else tensor
    else:
        raise ValueError(f"remove_parametrizations: {tensor_name!r} has several originals; use leave_parametrized=True")
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    _register(module, tensor_name, tensor)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = type(module).__bases__[0]
    return module


def transfer_parametrizations_and_params(from_module: Module, to_module: Any, tensor_name: str | None = None) -> Any:
    """Give `to_module` the parametrizations and originals of one tensor of `from_module`, or of all. Returns it."""
    if not is_parametrized(from_module):
        return to_module
    for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        for step in from_module.parametrizations[name]:
            register_parametrization(to_module, name, step)
        for key, original in _originals(from_module.parametrizations[name]).items():
            setattr(to_module.parametrizations[name], key, original)
    return to_module
