"""The older ways to make a tensor: `Tensor(2, 3)`, `LongTensor([1, 2])`, `x.new(...)`, and instances of subclasses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import CPU, META, DeviceLike, current
from evenflow.core.dtypes import DType
from evenflow.core.shapes import Size
from evenflow.core.strides import Layout
from evenflow.engine.dispatch.registry import METHOD, op
from evenflow.engine.dispatch.subclasses import with_class
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.casts import LEGACY_NAMES
from evenflow.operators.creation.factories import empty
from evenflow.operators.creation.from_data import as_tensor
from evenflow.operators.shape.views import alias


def _constructed(
    name: str, dtype: DType, given: Sequence[Any], size: Sequence[int] | None, device: DeviceLike | None
) -> Tensor:
    """An empty vector, an uninitialised tensor of the given sizes, an alias of a tensor, or a tensor of data."""
    if device is None and current() is META:  # as in PyTorch: models that are built on meta read these back
        device = CPU
    if len(given) != 1 or isinstance(given[0], (Size, int, np.integer)):
        return empty(*given, size=(0,) if size is None and not given else size, dtype=dtype, device=device)
    (data,) = given
    if isinstance(data, Tensor):
        if data.dtype is not dtype:
            raise TypeError(
                f"{name}: got a tensor of {data.dtype.name}; it takes {dtype.name}, so convert it with to()"
            )
        return alias(data, data._meta)
    if not hasattr(data, "__len__"):
        raise TypeError(f"{name}: got {type(data).__name__}; it takes sizes or a sequence, and tensor() a number")
    return as_tensor(data, dtype, device)


@op(METHOD)
def __new__(
    cls: type[Tensor], *given: Any, size: Sequence[int] | None = None, device: DeviceLike | None = None
) -> Tensor:
    dtype = given[0].dtype if given and isinstance(given[0], Tensor) else dtypes.defaults.dtype
    return with_class(_constructed(cls.__name__, dtype, given, size, device), cls)


@op(METHOD)
def new(input: Tensor, *given: Any, size: Sequence[int] | None = None, device: DeviceLike | None = None) -> Tensor:
    """A tensor of this one's dtype and device, from sizes or from data."""
    return _constructed("new", input.dtype, given, size, device or input.device)


@op(METHOD)
def as_subclass(input: Tensor, cls: type[Tensor]) -> Tensor:
    """A view of the whole tensor, as an instance of `cls`."""
    return with_class(alias(input, input._meta), cls)


@op(METHOD)
def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    """A leaf of class `cls` on the memory of `data`."""
    return with_class(data._alias(), cls).requires_grad_(require_grad)


class LegacyType(type):
    """A class such as `FloatTensor`. It makes plain tensors of its dtype, and any such tensor is an instance of it."""

    dtype: DType
    layout = Layout.strided
    is_cuda = is_sparse = False

    def __call__(cls, *given: Any, size: Sequence[int] | None = None, device: DeviceLike | None = None) -> Tensor:
        return _constructed(cls.__name__, cls.dtype, given, size, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


def legacy_type(dtype: DType) -> LegacyType:
    members = {"dtype": dtype, "__module__": "evenflow", "__doc__": f"Tensors of {dtype.name}."}
    return LegacyType(f"{LEGACY_NAMES[dtype]}Tensor", (), members)


def typename(obj: object, /) -> str:
    """The legacy type of a tensor, or the dotted name of a class, a function or any other object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named: Any = obj if hasattr(obj, "__name__") else type(obj)
    module, name = getattr(named, "__module__", None), getattr(named, "__qualname__", named.__name__)
    return str(name) if module in (None, "builtins") else f"{module}.{name}"
