"""Helpers for layers: `@layer` for those that only store their arguments, and parameter initialisation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar, dataclass_transform

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import init
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import Parameter
from evenflow.operators.creation.factories import empty

M = TypeVar("M", bound=Module)
Ints = int | Sequence[int]


@dataclass_transform(eq_default=False)
def layer(shows: str | None = None, *, kw_only: bool = False) -> Callable[[type[M]], type[M]]:
    """Like `dataclass`, which takes too long to run on a hundred classes at import.

    The annotated names become the constructor's parameters and the layer's attributes, and `__after_init__` may check
    or convert them. `shows` is a format for `extra_repr`; by default that is each setting, and `inplace` if it is on.
    """

    def decorate(cls: type[M]) -> type[M]:
        parameter_kind = inspect.Parameter.KEYWORD_ONLY if kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        fields = [
            inspect.Parameter(
                name, parameter_kind, default=vars(cls).get(name, inspect.Parameter.empty), annotation=annotation
            )
            for name, annotation in cls.__annotations__.items()
        ]
        signature = inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *fields])

        def __init__(self: Module, /, *args: Any, **kwargs: Any) -> None:
            Module.__init__(self)
            try:
                given = signature.bind(self, *args, **kwargs).arguments
            except TypeError as error:
                raise TypeError(f"{type(self).__name__}: {error}") from None
            vars(self).update({field.name: given.get(field.name, field.default) for field in fields})
            if hasattr(cls, "__after_init__"):
                self.__after_init__()

        def extra_repr(self: Module) -> str:
            if shows is not None:
                return shows.format_map(vars(self))
            settings = {field.name: getattr(self, field.name) for field in fields}
            return ", ".join(f"{name}={value!r}" for name, value in settings.items() if value or name != "inplace")

        vars(__init__)["__signature__"] = signature
        for name in vars(cls).keys() & signature.parameters.keys():
            delattr(cls, name)  # a default left on the class would hide a buffer of that name
        for method in (__init__, extra_repr):
            if method.__name__ not in vars(cls):
                setattr(cls, method.__name__, method)
        return cls

    return decorate


def variant(**constants: object) -> Callable[[type[M]], type[M]]:
    """Give a layer the constants that set it apart from its siblings, such as its rank, as `__variant__`.

    They share one reserved name because a subclass may use any ordinary one, such as `_rank`, for itself.
    """

    def decorate(cls: type[M]) -> type[M]:
        setattr(cls, "__variant__", SimpleNamespace(**constants))  # noqa: B010
        return cls

    return decorate


def factory_kwargs(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """A constructor's `device`, `dtype` and `memory_format`, merged with those in its entry `factory_kwargs`."""
    given = dict(kwargs or {})
    nested = dict(given.pop("factory_kwargs", {}))
    if wrong := (given.keys() - {"device", "dtype", "memory_format"}) | (given.keys() & nested.keys()):
        raise TypeError(f"factory_kwargs: got {sorted(wrong)}; it takes device, dtype and memory_format, each once")
    return nested | given


def empty_parameter(shape: Ints, device: DeviceLike | None, dtype: DType | None, wanted: bool = True) -> Any:
    """An uninitialised parameter, or None if it is not `wanted`."""
    return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None


def fill_uniform(fan_in: int, *parameters: Tensor | None) -> None:
    """The default initialisation: uniform within 1 / sqrt(fan_in)."""
    bound = fan_in**-0.5 if fan_in else 0.0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)


def fill_affine(module: Module) -> None:
    """Set a norm's weight to 1 and its bias to 0, where it has them."""
    if module.weight is not None:
        init.ones_(module.weight)
    if getattr(module, "bias", None) is not None:
        init.zeros_(module.bias)


def non_default_settings(module: Module, **defaults: object) -> str:
    """Text for the end of an `extra_repr`: the settings that differ from these defaults."""
    return "".join(f", {name}={getattr(module, name)}" for name in defaults if getattr(module, name) != defaults[name])
