"""The names by which a checkpoint's pickle refers to PyTorch, and what each one means here."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

from evenflow import _functions, nn, optim
from evenflow.core import dtypes
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType
from evenflow.core.meta import meta_of
from evenflow.core.namespaces import lacks
from evenflow.core.shapes import Size
from evenflow.core.strides import Layout, MemoryFormat
from evenflow.engine.dispatch import registry
from evenflow.engine.dispatch.subclasses import with_class
from evenflow.engine.tensor import Tensor, view_of_buffer
from evenflow.operators.creation.casts import LEGACY_NAMES
from evenflow.operators.creation.storage import UntypedStorage

# The first two pickles of a file in the format that came before zip archives.
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001


@dataclass(frozen=True, eq=False)
class StorageType:
    """The stand-in for `torch.FloatStorage` and the other typed storage classes."""

    dtype: DType


@dataclass(frozen=True, eq=False)
class TypedStorage:
    untyped: UntypedStorage
    dtype: DType


def require_new_attributes(cls: type, state: object) -> None:
    """Raise unless `state` only adds attributes: a file must not replace those that the class itself defines."""
    if type(state) is not dict:
        raise ValueError(f"the attributes of a {cls.__name__} are a {type(state).__name__}, not a dict")
    for name in state:
        if type(name) is not str or name.startswith("__") or hasattr(cls, name):
            raise ValueError(f"the file replaces the attribute {name!r} of a {cls.__name__}")


def rebuild_tensor(
    storage: TypedStorage,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool = False,
    hooks: object = None,
    flags: dict[str, bool] | None = None,
) -> Tensor:
    if not (isinstance(storage, TypedStorage) and isinstance(shape, tuple) and isinstance(strides, tuple)):
        raise ValueError("a tensor is not described by a storage, a shape and strides")
    if len(shape) != len(strides) or any(type(n) is not int or not 0 <= n < 2**63 for n in (offset, *shape, *strides)):
        raise ValueError("a tensor's offset, shape and strides are not matching counts of elements")
    if flags and (type(flags) is not dict or not flags.keys() <= {"conj", "neg"}):
        raise ValueError("a tensor has unknown flags")
    memory = storage.untyped._bytes
    tensor = view_of_buffer(memory._buffer, meta_of(storage.dtype, tuple(shape), tuple(strides), memory.device), offset)
    tensor._writes = memory._write_counter()
    if flags:  # PyTorch saved a view whose conjugation or sign change was still pending
        tensor = tensor.conj() if flags.get("conj") else tensor
        tensor = -tensor if flags.get("neg") else tensor
    return tensor.requires_grad_(requires_grad)


def rebuild_tensor_of_dtype(
    storage: UntypedStorage,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool,
    hooks: object,
    dtype: DType,
    flags: dict[str, bool] | None = None,
) -> Tensor:
    """`rebuild_tensor`, for the newer dtypes, which have no storage class of their own."""
    if not (isinstance(storage, UntypedStorage) and isinstance(dtype, DType)):
        raise ValueError("a tensor is not described by an untyped storage and a dtype")
    return rebuild_tensor(TypedStorage(storage, dtype), offset, shape, strides, requires_grad, hooks, flags)


def rebuild_sparse_tensor(layout: Layout, parts: tuple[Any, ...]) -> Tensor:
    """`parts` are the indices, the values, the shape and, in newer files, whether it is coalesced."""
    is_described = type(parts) is tuple and len(parts) in (3, 4) and isinstance(parts[2], tuple)
    if layout is not Layout.sparse_coo or not is_described or any(type(each) is not Tensor for each in parts[:2]):
        raise ValueError("a sparse tensor is not described by indices, values and a shape")
    if (
        parts[0].numel() * parts[0].element_size() > parts[0].untyped_storage().nbytes()
    ):  # checking them could take ages
        raise ValueError("a sparse tensor has more indices than the file holds")
    return _functions.sparse_coo_tensor(*parts[:3], is_coalesced=parts[3:] == (True,))


def rebuild_parameter(data: Tensor, requires_grad: bool, hooks: object) -> Tensor:
    return nn.Parameter(data, requires_grad)


def rebuild_parameter_with_state(data: Tensor, requires_grad: bool, hooks: object, state: dict[str, Any]) -> Tensor:
    return _with_attributes(nn.Parameter(data, requires_grad), state)


def rebuild_subclass(rebuild: Any, cls: type, arguments: tuple[Any, ...], state: dict[str, Any] | None) -> Tensor:
    if (
        rebuild not in (rebuild_tensor, rebuild_tensor_of_dtype)
        or not issubclass(cls, Tensor)
        or type(arguments) is not tuple
    ):
        raise ValueError("a tensor with attributes is not a dense tensor")
    return _with_attributes(with_class(rebuild(*arguments), cls), state or {})


def _with_attributes(tensor: Tensor, state: dict[str, Any]) -> Tensor:
    require_new_attributes(Tensor, state)
    vars(tensor).update(state)
    return tensor


def layout_named(name: object) -> Layout:
    if type(name) is not str or name.removeprefix("torch.") not in Layout.__members__:
        raise NotImplementedError(f"load: {lacks(name if type(name) is str else 'that layout')}")
    return Layout[name.removeprefix("torch.")]


REBUILDERS = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": rebuild_tensor_of_dtype,
    "torch._utils._rebuild_sparse_tensor": rebuild_sparse_tensor,
    "torch.serialization._get_layout": layout_named,
    "torch._utils._rebuild_parameter": rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": rebuild_parameter_with_state,
    "torch._tensor._rebuild_from_type_v2": rebuild_subclass,
}
STORAGE_TYPES = {dtype: StorageType(dtype) for dtype in (*dtypes.STANDARD, dtypes.complex64, dtypes.complex128)}
MEANINGS: dict[str, object] = {
    **REBUILDERS,
    **{str(dtype): dtype for dtype in dtypes.ALL},
    **{f"torch.{LEGACY_NAMES[dtype]}Storage": storage_type for dtype, storage_type in STORAGE_TYPES.items()},
    **{str(each): each for each in MemoryFormat},
    "torch.Size": Size,
    "torch.Tensor": Tensor,
    "torch.device": Device,
    "torch.nn.parameter.Parameter": nn.Parameter,
    "torch.storage.UntypedStorage": UntypedStorage,
}


# The classes that PyTorch defines in another file than we do.
_MOVED: dict[str, object] = {
    "torch.nn.modules.activation.MultiheadAttention": nn.MultiheadAttention,
    "torch.nn.parallel.data_parallel.DataParallel": nn.DataParallel,
    "torch.optim.adamw.AdamW": optim.AdamW,
}
_NAMES = {id(meaning): name for name, meaning in (MEANINGS | _MOVED).items()}
# Names that are read but not written: PyTorch's for a memory format from protocol 4 on, and an earlier release's.
MEANINGS |= {f"torch._utils.{each}": each for each in MemoryFormat}
MEANINGS |= {f"evenflow.{each.name}": each for each in (*MemoryFormat, *Layout)}
_MIRRORED = ("evenflow.nn.", "evenflow.optim", "evenflow.utils.hooks")  # modules whose classes PyTorch has in the same
_OP_MODULES = {registry.FUNCTIONAL: "torch.nn.functional", registry.FUNCTION: "torch"}


def pytorch_name(value: Any) -> str | None:
    """The dotted name that PyTorch has for a class, function or constant of ours."""
    if id(value) in _NAMES:
        return _NAMES[id(value)]
    if not (
        callable(value) and hasattr(value, "__qualname__") and str(value.__module__).partition(".")[0] == "evenflow"
    ):
        return None
    for form, module in _OP_MODULES.items():
        if registry.PUBLISHED[form].get(name := value.__name__) is value:
            return f"{module}.{name}"
    home = value.__module__
    if home == "evenflow.nn.modules.lazy" and getattr(
        value, "cls_to_become", None
    ):  # PyTorch has it beside the layer that it becomes
        home = value.cls_to_become.__module__
    is_mirrored = home.startswith(_MIRRORED) and "." not in value.__qualname__
    return f"torch{home.removeprefix('evenflow')}.{value.__name__}" if is_mirrored else None


def counterpart(module: str, name: str) -> object:
    """Our class or function for one in a module of PyTorch's."""
    if name == "_VariableFunctionsClass":  # the owner of the top-level ops
        return importlib.import_module("evenflow")
    own = "evenflow" + module.replace("._C._nn", ".nn.functional").removeprefix("torch")
    if module.startswith("torch.nn.modules.") and name.startswith("Lazy"):
        own = "evenflow.nn.modules.lazy"
    try:
        return _MOVED.get(f"{module}.{name}") or getattr(importlib.import_module(own), name)
    except (ImportError, AttributeError):
        raise NotImplementedError(f"load: {lacks(f'{module}.{name}')}") from None
