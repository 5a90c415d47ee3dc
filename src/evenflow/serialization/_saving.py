"""`save`: a pickle that names only what PyTorch has, and the bytes of each storage, once."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import pickle
import struct
import zipfile
from collections import OrderedDict
from typing import IO, Any, cast

from evenflow import nn
from evenflow.core import dtypes
from evenflow.core.files import replacing
from evenflow.core.shapes import Size
from evenflow.core.strides import Layout
from evenflow.engine.tensor import Tensor
from evenflow.nn.parameter import is_lazy
from evenflow.operators.creation import typed_storage
from evenflow.operators.creation.interop import host_array
from evenflow.operators.creation.pickling import added_attributes
from evenflow.operators.creation.storage import UntypedStorage
from evenflow.serialization import _vocabulary
from evenflow.serialization._loading import File
from evenflow.serialization._vocabulary import TypedStorage
from evenflow.version import Version

_ALIGNMENT = 64  # each entry's data starts at a multiple of this, for readers that memory-map the file
_CHUNK = 1 << 18

_crc32_wanted = True


def set_crc32_options(compute_crc32: bool) -> None:
    """Say whether `save` must write checksums. It writes them either way."""
    global _crc32_wanted
    _crc32_wanted = compute_crc32


def get_crc32_options() -> bool:
    """What `set_crc32_options` was last given."""
    return _crc32_wanted


def save(
    obj: object,
    f: File,
    pickle_module: object = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write any picklable object. Views keep sharing their storage. A path is replaced atomically."""
    if pickle_module is not pickle:
        raise NotImplementedError("save: `pickle_module` must be Python's own pickle")
    if isinstance(f, str | os.PathLike) and not os.path.isdir(folder := os.path.dirname(f) or "."):
        raise RuntimeError(f"save: the folder {folder} does not exist")
    if not (isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise AttributeError(f"save: got {type(f).__name__} for `f`; it takes a path, or a file that has `write`")
    pickler = _Pickler(pickle_protocol, is_legacy=not _use_new_zipfile_serialization)
    pickler.dump(obj)
    with replacing(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        (_write_legacy if pickler.is_legacy else _write_zip)(cast("IO[bytes]", _Sink(file)), pickler)


class _Sink:
    """A stream that only goes forward, counts from where the checkpoint starts, and writes all that it is given.

    It has no `seek`, so zipfile puts each checksum after its entry, which suits appending and compressing streams.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._written = file, 0

    def write(self, data: bytes | memoryview) -> int:
        rest = data
        while rest:
            count: int | None = self._file.write(rest)
            if count == 0 or (count is None and isinstance(self._file, io.RawIOBase)):
                raise BlockingIOError(errno.EAGAIN, "save: the stream takes no more bytes")
            rest = rest[count:] if count else b""  # a simple writer returns nothing
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()


class _Pickler(pickle._Pickler):
    """The pure-Python pickler, which can be made to write PyTorch's name for a class without importing PyTorch."""

    def __init__(self, protocol: int, is_legacy: bool) -> None:
        self.output, self.is_legacy = io.BytesIO(), is_legacy
        self.storages: dict[str, TypedStorage] = {}
        self._keys: dict[tuple[int, int, int], str] = {}
        super().__init__(self.output, protocol)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if name := _vocabulary.pytorch_name(obj):
            self.write(pickle.GLOBAL + "{0}\n{2}\n".format(*name.rpartition(".")).encode())  # type: ignore[attr-defined]
        elif isinstance(obj, Version):  # as text, which every reader allows
            self.save(str(obj))
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Size):
            return Size, (tuple(obj),)
        if isinstance(obj, Layout):
            return _vocabulary.layout_named, (str(obj),)
        if not isinstance(obj, Tensor) or is_lazy(obj):
            return NotImplemented
        if obj.is_sparse:
            parts = obj._indices().contiguous(), obj._values(), obj.shape, obj.is_coalesced()
            return _vocabulary.rebuild_sparse_tensor, (obj.layout, parts)
        state = added_attributes(obj)
        hooks: object = OrderedDict()  # the format has a field for backward hooks, which is always empty
        if isinstance(obj, nn.Parameter):
            if state:
                return _vocabulary.rebuild_parameter_with_state, (obj.data, obj.requires_grad, hooks, state)
            return _vocabulary.rebuild_parameter, (obj.data, obj.requires_grad, hooks)
        data = obj._alias()  # another thread may convert `obj` meanwhile
        layout = data.storage_offset(), tuple(data.shape), data.stride(), obj.requires_grad, hooks
        rebuild: object = _vocabulary.rebuild_tensor
        arguments: tuple[object, ...] = (TypedStorage(data.untyped_storage(), data.dtype), *layout)
        if data.dtype not in _vocabulary.STORAGE_TYPES:
            rebuild, arguments = _vocabulary.rebuild_tensor_of_dtype, (data.untyped_storage(), *layout, data.dtype)
        cls = Tensor if type(obj) is nn.Buffer else type(obj)  # in PyTorch, a buffer is a tensor with attributes
        if cls is Tensor and not state:
            return rebuild, arguments
        return _vocabulary.rebuild_subclass, (rebuild, cls, arguments, state)

    def persistent_id(self, obj: object) -> tuple[object, ...] | None:
        if isinstance(obj, typed_storage.TypedStorage):
            obj = TypedStorage(obj.untyped(), obj.dtype)
        if not isinstance(obj, TypedStorage | UntypedStorage):
            return None
        storage = obj if isinstance(obj, TypedStorage) else TypedStorage(obj, dtypes.uint8)
        memory = storage.untyped._bytes
        key = self._keys.setdefault((id(memory._buffer), memory._offset, len(memory)), str(len(self._keys)))
        if self.storages.setdefault(key, storage).dtype is not storage.dtype:
            raise RuntimeError("save: two tensors view one storage as different dtypes; clone one of them")
        storage_type = _vocabulary.STORAGE_TYPES[storage.dtype] if storage is obj else UntypedStorage
        location = str(memory.device) if memory.is_cuda else "cpu"  # PyTorch could not read the name of any other
        return "storage", storage_type, key, location, _count(storage), *[None] * self.is_legacy


def _count(storage: TypedStorage) -> int:
    return storage.untyped.nbytes() // storage.dtype.itemsize


def _contents(storage: TypedStorage) -> memoryview:
    return host_array(storage.untyped._bytes)[: _count(storage) * storage.dtype.itemsize].data


def _write_zip(file: IO[bytes], pickler: _Pickler) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _add_entry(archive, "data.pkl", pickler.output.getbuffer())
        _add_entry(archive, "byteorder", b"little")
        for key, storage in pickler.storages.items():
            _add_entry(archive, f"data/{key}", _contents(storage))
        _add_entry(archive, "version", b"3\n")


def _add_entry(archive: zipfile.ZipFile, name: str, contents: bytes | memoryview) -> None:
    entry, is_large = zipfile.ZipInfo(f"archive/{name}"), len(contents) > 1 << 30
    # The data follows the 30-byte header, the name, the padding's tag and length, and any 20-byte zip64 field.
    start = archive.start_dir + 30 + len(entry.filename) + 4 + 20 * is_large
    padding = -start % _ALIGNMENT
    entry.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
    with archive.open(entry, "w", force_zip64=is_large) as stream:
        # Each chunk is copied, so that the checksum is of the bytes written even if another thread trains on.
        for offset in range(0, len(contents), _CHUNK):
            stream.write(bytes(contents[offset : offset + _CHUNK]))


def _write_legacy(file: IO[bytes], pickler: _Pickler) -> None:
    version = _vocabulary.LEGACY_VERSION
    machine = {"protocol_version": version, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
    for part in (_vocabulary.LEGACY_MAGIC, version, machine):
        pickle.dump(part, file, 2)
    file.write(pickler.output.getbuffer())
    pickle.dump(list(pickler.storages), file, 2)
    for storage in pickler.storages.values():
        file.write(_count(storage).to_bytes(8, "little"))
        file.write(_contents(storage))
    file.flush()
