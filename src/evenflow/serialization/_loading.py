"""`load`: telling the formats apart, and finding each storage's bytes."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import re
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, cast

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import Device, DeviceLike
from evenflow.core.namespaces import lacks
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.interop import borrowed, from_numpy
from evenflow.operators.creation.storage import UntypedStorage
from evenflow.runtime import usable
from evenflow.runtime.interface import Array
from evenflow.serialization._safetensors import read_safetensors
from evenflow.serialization._unpickling import RestrictedUnpickler, Unpickler
from evenflow.serialization._vocabulary import LEGACY_MAGIC, LEGACY_VERSION, StorageType, TypedStorage

File = str | os.PathLike[str] | IO[bytes]
MapLocation = DeviceLike | Mapping[str, str] | Callable[[UntypedStorage, str], UntypedStorage | None] | None

MAX_EXPANSION = 100  # the largest allowed ratio of an archive's expanded size to the file's size
_CHUNK = 1 << 20
_ZIP_HEADER = struct.Struct("<26xHH")  # a local file header, which ends with the lengths of the name and the padding
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile cannot limit how far other methods expand
_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"\s*<": "HTML or XML, perhaps the error page of a failed download",
    rb"\x93NUMPY": "a NumPy array; open it with numpy.load",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb".{8}\{\"": "in the safetensors format; give it a name that ends in .safetensors",
    rb".{257}ustar": "a tar archive; unpack it or, if PyTorch 0.1 wrote it, save it again in a later one",
    rb"\x80": "a plain pickle; open it with pickle.load",
}


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Open what `save` or PyTorch's `save` wrote, or a `.safetensors` file.

    Only tensors, plain data and `safe_globals` are built, unless `weights_only` is False: then the file can run any
    code. `map_location` chooses the device. With `mmap`, a tensor's bytes are read when they are first used.
    """
    if pickle_module not in (None, pickle):
        raise NotImplementedError("load: `pickle_module` must be Python's own pickle")
    if mmap and not isinstance(f, str | os.PathLike):
        raise ValueError("load: `mmap` needs a path, not a file object")
    if not (map_location is None or callable(map_location) or isinstance(map_location, Mapping)):
        map_location = usable(map_location)
    if isinstance(f, str | os.PathLike) and os.fspath(f).endswith(".safetensors"):
        return _load_safetensors(f, map_location)
    unpickler = RestrictedUnpickler if _is_restricted(weights_only) else Unpickler
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        start = file.tell()
        opening, size = file.read(512), file.seek(0, os.SEEK_END) - start
        file.seek(start)
        reader = _format_of(opening)(file, size, map_location, bool(mmap))
        with _reporting_damage(unpickler is RestrictedUnpickler):
            return reader.read(lambda source: unpickler(source, reader.find_storage, **pickle_load_args).load())


def _is_restricted(weights_only: bool | None) -> bool:
    """Whether to build only plain data. The environment can force that, or lift it where the call does not say."""
    names = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
    is_forced, is_lifted = (os.environ.get(name) in ("1", "y", "yes", "true") for name in names)
    if is_forced and is_lifted:
        raise RuntimeError(f"load: both {' and '.join(names)} are set; unset one")
    if is_lifted and weights_only is None:
        warnings.warn(f"load: {names[1]} is set, so the file can run any code", stacklevel=3)
        return False
    return is_forced or weights_only is None or bool(weights_only)


def _format_of(opening: bytes) -> type[_Reader]:
    if not opening:
        raise EOFError("load: the file is empty, or has been read to its end")
    if opening.startswith(b"PK\x03\x04"):
        return _ZipReader
    if any(opening.startswith(pickle.dumps(LEGACY_MAGIC, n)) for n in range(pickle.HIGHEST_PROTOCOL + 1)):
        return _LegacyReader
    descriptions = (
        description for pattern, description in _LOOKALIKES.items() if re.match(pattern, opening, re.DOTALL)
    )
    raise pickle.UnpicklingError(
        f"load: the file is not a checkpoint; it is {next(descriptions, 'of no known format')}"
    )


@contextlib.contextmanager
def _reporting_damage(is_restricted: bool) -> Iterator[None]:
    """Report errors as damage to the file.

    An unrestricted pickle's errors pass unchanged, because they may come from the program's own classes.
    """
    try:
        yield
    except zipfile.BadZipFile as error:
        raise RuntimeError(f"load: the checkpoint is cut short or damaged: {error}") from None
    except Exception as error:
        if not is_restricted or str(error).startswith("load: "):
            raise
        error_class = RuntimeError if isinstance(error, RuntimeError) else pickle.UnpicklingError
        raise error_class(f"load: the checkpoint is cut short or damaged: {error!r}") from error


def _restore_location(storage: UntypedStorage, location: str, map_location: MapLocation) -> UntypedStorage:
    if callable(map_location):
        if (chosen := map_location(storage, location)) is not None:
            return chosen
    elif isinstance(map_location, Mapping):
        location = map_location.get(location, location)
    elif map_location is not None:
        location = str(map_location)
    try:
        return storage.to(device=location)
    except RuntimeError as error:
        raise RuntimeError(f"load: {error}; choose one with map_location, as in map_location='cpu'") from None


class _Reader:
    """The base of the zip and legacy readers. Both formats hold a pickle that refers to storages by key."""

    def __init__(self, file: IO[bytes], size: int, map_location: MapLocation, mmap: bool) -> None:
        self.file, self.size, self.map_location, self.mmap = file, size, map_location, mmap
        self.storages: dict[str, UntypedStorage] = {}

    def read(self, unpickle: Callable[[IO[bytes]], Any]) -> Any:
        raise NotImplementedError

    def memory(self, key: str, count: int, itemsize: int) -> Array:
        raise NotImplementedError

    def find_storage(self, reference: Any) -> object:
        if type(reference) is not tuple:
            raise ValueError("a reference to a storage is not a tuple")
        if reference[0] == "module":  # the legacy format wraps a module's class, to keep its source beside it
            return reference[1]
        _, storage_type, key, location, count, *view = reference
        if (type(key), type(location), type(count)) != (str, str, int) or count < 0 or view not in ([], [None]):
            raise ValueError("a storage is not described by a key, a device and a size")
        dtype = storage_type.dtype if isinstance(storage_type, StorageType) else dtypes.uint8
        if key not in self.storages:
            storage = UntypedStorage._holding(borrowed("load", self.memory(key, count, dtype.itemsize)))
            self.storages[key] = _restore_location(storage, location, self.map_location)
        return self.storages[key] if storage_type is UntypedStorage else TypedStorage(self.storages[key], dtype)


def _fill(memory: Array, source: IO[bytes]) -> Array:
    for start in range(0, len(memory), _CHUNK):
        part = memory[start : start + _CHUNK]
        if len(chunk := source.read(len(part))) != len(part):
            raise RuntimeError("a storage ends early")
        part[:] = np.frombuffer(chunk, np.uint8)
    return memory


class _ZipReader(_Reader):
    """An archive of `NAME/data.pkl`, and `NAME/data/KEY` for each storage."""

    def read(self, unpickle: Callable[[IO[bytes]], Any]) -> Any:
        start = self.file.tell()
        with zipfile.ZipFile(self.file) as self.archive:
            self.entries = {entry.filename.partition("/")[2]: entry for entry in self.archive.infolist()}
            if min((entry.header_offset for entry in self.archive.infolist()), default=start) > start:
                raise RuntimeError("load: the file holds several archives, one after another; seek to the last one")
            if not any(entry.CRC for entry in self.entries.values()):  # PyTorch after `set_crc32_options(False)`
                for entry in self.entries.values():
                    del entry.CRC  # zipfile then checks none
            if "constants.pkl" in self.entries:
                raise NotImplementedError(f"load: the file is a TorchScript program, and {lacks('torch.jit.load')}")
            if "data.pkl" not in self.entries:
                raise RuntimeError("load: the file is a zip archive but not a checkpoint, as it has no data.pkl")
            if sum(entry.file_size for entry in self.entries.values()) > MAX_EXPANSION * self.size:
                raise RuntimeError(f"load: the archive would expand to over {MAX_EXPANSION} times its size")
            if any(entry.compress_type not in _ZIP_METHODS for entry in self.entries.values()):
                raise RuntimeError("load: the archive is damaged, or compressed with another method than deflate")
            if "byteorder" in self.entries and self._contents("byteorder") != b"little":
                raise NotImplementedError("load: the file is from a big-endian machine")
            self.mapped = np.memmap(self.file, mode="c") if self.mmap else None
            return unpickle(io.BytesIO(self._contents("data.pkl")))

    def _contents(self, name: str) -> bytes:
        # Without a count, zipfile inflates the whole entry before it truncates it to the declared size.
        with self.archive.open(self.entries[name]) as source:
            return source.read(self.entries[name].file_size)

    def memory(self, key: str, count: int, itemsize: int) -> Array:
        entry, nbytes = self.entries.get(f"data/{key}"), count * itemsize
        if entry is None or entry.file_size != nbytes:
            raise RuntimeError(f"storage {key} should have {nbytes} bytes, and has {entry.file_size if entry else 0}")
        if self.mapped is not None and entry.compress_type == zipfile.ZIP_STORED:
            lengths = _ZIP_HEADER.unpack_from(self.mapped.data, entry.header_offset)
            start = entry.header_offset + _ZIP_HEADER.size + sum(lengths)
            if start % itemsize == 0:
                return self.mapped[start : start + nbytes]
        with self.archive.open(entry) as source:
            return _fill(np.empty(nbytes, np.uint8), source)


class _BoundedFile:
    """A file whose reads are capped at its size.

    Pickle asks for any length that the data declares, and a real file would allocate that much before it reads.
    """

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self.readline = file, size, file.readline

    def read(self, count: int) -> bytes:
        return self._file.read(min(count, self._size))


class _LegacyReader(_Reader):
    """Five pickles (a magic number, a version, the machine, the object, the keys), and then the storages."""

    def read(self, unpickle: Callable[[IO[bytes]], Any]) -> Any:
        if self.mmap:
            raise RuntimeError("load: `mmap` needs the zip format; load the file without it, and save it again")
        self.unread: dict[str, tuple[int, Array]] = {}
        self.declared_bytes = 0
        source = cast("IO[bytes]", _BoundedFile(self.file, self.size))
        _, version, _, result, keys = (unpickle(source) for _ in range(5))
        if version != LEGACY_VERSION or type(keys) is not list or sorted(keys) != sorted(self.unread):
            raise RuntimeError("the version or the list of storages is wrong")
        for key in keys:
            count, memory = self.unread.pop(key)
            if int.from_bytes(self.file.read(8), "little") != count:
                raise RuntimeError(f"storage {key} does not have the {count} elements that it should")
            self.storages[key]._bytes.data.copy_(from_numpy(_fill(memory, self.file)))
        return result

    def memory(self, key: str, count: int, itemsize: int) -> Array:
        self.declared_bytes += count * itemsize
        if self.declared_bytes > self.size:
            raise RuntimeError(f"the storages need {self.declared_bytes} bytes, and the file has {self.size}")
        self.unread[key] = count, np.zeros(count * itemsize, np.uint8)
        return self.unread[key][1]


def _load_safetensors(path: str | os.PathLike[str], map_location: MapLocation) -> dict[str, Tensor]:
    if not isinstance(map_location, str | Device | None):
        raise RuntimeError("load: for a safetensors file, `map_location` must be a device")
    return {name: tensor.to(map_location) for name, tensor in read_safetensors(path).items()}
