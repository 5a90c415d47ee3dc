"""The older view of a tensor's memory, as elements of a dtype, and tensors on the memory of a file."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

from evenflow.core import dtypes
from evenflow.core.devices import CPU, Device, DeviceLike
from evenflow.core.dtypes import DType
from evenflow.core.meta import packed_meta
from evenflow.engine.dispatch.registry import FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor, view_of_buffer
from evenflow.operators.creation.casts import LEGACY_NAMES
from evenflow.operators.creation.factories import Options, empty, finished, resolved
from evenflow.operators.creation.from_data import tensor
from evenflow.operators.creation.storage import UntypedStorage, data_ptr, untyped_storage


class TypedStorage:
    """A run of elements on one device. It is made from a size, a sequence of numbers, or an `UntypedStorage`."""

    def __init__(
        self,
        contents: int | Sequence[Any] = 0,
        *,
        wrap_storage: UntypedStorage | None = None,
        dtype: DType | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.dtype = dtype = dtype or dtypes.defaults.dtype
        if wrap_storage is None:
            make: Any = empty if isinstance(contents, int) else tensor
            wrap_storage = untyped_storage(make(contents, dtype=dtype, device=device))
        self._untyped_storage = wrap_storage

    @property
    def _elements(self) -> Tensor:
        return _elements_of(self._untyped_storage, self.dtype)

    @property
    def device(self) -> Device:
        """The device that holds the elements."""
        return self._untyped_storage.device

    def untyped(self) -> UntypedStorage:
        """The same memory, as bytes."""
        return self._untyped_storage

    def size(self) -> int:
        """The number of elements."""
        return self.nbytes() // self.dtype.itemsize

    __len__ = size

    def nbytes(self) -> int:
        """The number of bytes."""
        return self._untyped_storage.nbytes()

    def element_size(self) -> int:
        """The size of one element, in bytes."""
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._untyped_storage.data_ptr()

    def is_shared(self) -> bool:
        """Whether `share_memory_` has moved the memory."""
        return self._elements.is_shared()

    def tolist(self) -> list[Any]:
        """The elements as Python numbers."""
        return list(self._elements.tolist())

    def clone(self) -> TypedStorage:
        """A copy."""
        return storage(self._elements.clone())

    def copy_(self, source: TypedStorage, non_blocking: bool | None = None) -> TypedStorage:
        """Overwrite the bytes with those of a storage of the same size."""
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: got a storage of {source.nbytes()} bytes; it takes one of {self.nbytes()}")
        self._untyped_storage._bytes.copy_(source.untyped()._bytes)
        return self

    def fill_(self, value: Any) -> TypedStorage:
        """Set every element to one value."""
        self._elements.fill_(value)
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int):
            raise RuntimeError(f"TypedStorage: got an index of type {type(index).__name__}; it takes an int")
        return self._elements[index].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._elements[index] = value

    def __repr__(self) -> str:
        summary = f"[torch.storage.TypedStorage(dtype={self.dtype}, device={self.device}) of size {len(self)}]"
        return "".join(f" {each}\n" for each in self) + summary


class _StorageType(type):
    """A class such as `FloatStorage`. It makes a `TypedStorage` of its dtype, and any such is an instance of it."""

    dtype: DType

    def __call__(cls, contents: int | Sequence[Any] = 0) -> TypedStorage:
        return TypedStorage(contents, dtype=cls.dtype)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, TypedStorage) and instance.dtype is cls.dtype


@functools.cache
def storage_class(dtype: DType) -> type:
    members = {"dtype": dtype, "__module__": "evenflow", "__doc__": f"Storages of {dtype.name}."}
    return _StorageType(f"{LEGACY_NAMES[dtype]}Storage", (), members)


def _elements_of(untyped: UntypedStorage, dtype: DType) -> Tensor:
    memory = untyped._bytes
    return view_of_buffer(memory._buffer, packed_meta(dtype, (len(memory) // dtype.itemsize,), memory.device), 0)


@op(METHOD)
def storage(input: Tensor) -> TypedStorage:
    """The whole storage that the tensor is a view of, as elements of its dtype."""
    return TypedStorage(wrap_storage=untyped_storage(input), dtype=input.dtype)


@op(METHOD)
def storage_type(input: Tensor) -> type:
    """The class of the tensor's storage, such as `FloatStorage`."""
    if input.dtype not in (*dtypes.STANDARD, dtypes.complex64, dtypes.complex128):
        raise RuntimeError(f"storage_type: {input.dtype.name} has no storage class; use untyped_storage()")
    return storage_class(input.dtype)


@op(FUNCTION)
def is_storage(obj: object, /) -> bool:
    """Whether `obj` is a typed or an untyped storage."""
    return isinstance(obj, TypedStorage | UntypedStorage)


@op(METHOD)
def const_data_ptr(input: Tensor) -> int:
    """The same as `data_ptr`."""
    return data_ptr(input)


@op(METHOD)
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether the two tensors have the same storage, offset, shape and strides."""
    ours, theirs = ((each._offset, each._meta.shape, each._meta.strides) for each in (input, tensor))
    return input._buffer is tensor._buffer and ours == theirs


@op(FUNCTION)
def from_file(
    filename: str | os.PathLike[str], shared: bool | None = None, size: int | None = 0, **options: Unpack[Options]
) -> Tensor:
    """A vector of the first `size` elements of a file, mapped into memory.

    If `shared`, writes reach the file, which is created or lengthened as needed.
    """
    dtype, device = resolved("from_file", options)
    if device is not CPU or (size or 0) < 0:
        raise RuntimeError(f"from_file: got {size} elements on {device}; it takes a size >= 0, on cpu")
    nbytes = (size or 0) * dtype.itemsize
    try:
        if shared and nbytes:
            with open(filename, "ab"):  # the mapping lengthens a file, but does not create it
                pass
        untyped = UntypedStorage.from_file(filename, bool(shared), nbytes)
    except (OSError, ValueError) as error:
        raise RuntimeError(f"from_file: cannot map {nbytes} bytes of {os.fspath(filename)!r}: {error}") from error
    return finished(_elements_of(untyped, dtype), options)
