"""Compiled kernels on disk. Entries are executable code, so the folder is private, and any doubt means a recompile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from evenflow.core import system

SIZE_LIMIT = 256 << 20
_PREFIX = "evenflow_"
_DIGEST_BYTES = hashlib.sha256().digest_size
_PATIENCE = 2.0  # seconds of compiling, after which a user at a terminal is told why they are waiting

_seconds_compiling = 0.0


def folder() -> Path:
    if chosen := os.environ.get("EVENFLOW_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    try:
        return platformdirs.user_cache_path("evenflow") / "kernels"
    except RuntimeError:  # as in a container that runs under a user id with no account
        raise FileNotFoundError("this user has no home folder; set EVENFLOW_CACHE_DIR") from None


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        entry = (_private_folder() / name).read_bytes()
        code = entry[_DIGEST_BYTES:]
        # The loader crashes on a damaged object.
        if entry[:_DIGEST_BYTES] == _digest(name, code):
            return code
    return None


def compile_and_store(name: str, compile: Callable[[], bytes]) -> bytes:
    """The code of a kernel that `read` did not find. Every compilation runs here, where the profiler times it."""
    global _seconds_compiling
    start = time.perf_counter()
    write(name, code := compile())
    before, _seconds_compiling = _seconds_compiling, _seconds_compiling + time.perf_counter() - start
    if before < _PATIENCE <= _seconds_compiling and sys.stderr is not None and sys.stderr.isatty():
        print(
            "evenflow: compiling kernels for this machine. They are cached, so later runs start sooner.",
            file=sys.stderr,
        )
    return code


def write(name: str, code: bytes) -> None:
    import tempfile  # a run with a warm cache never needs it

    with contextlib.suppress(OSError):
        place = _private_folder()
        # Names are hashes, so this looks at the folder's size on one write in 256.
        if name.endswith("00"):
            _trim(place)
        descriptor, draft = tempfile.mkstemp(dir=place, prefix=_PREFIX)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(name, code) + code)
            os.replace(draft, place / name)
        finally:
            Path(draft).unlink(missing_ok=True)


def entries(place: Path) -> list[Path]:
    """The cache's own files. The user may have chosen a folder that holds other files."""
    return list(place.glob(f"{_PREFIX}*"))


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@functools.cache
def _private_folder() -> Path:
    place = folder()
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    if system.others_can_write(place.stat()):
        raise PermissionError(f"others can write to {place}")
    return place


def _trim(place: Path) -> None:
    """Delete the oldest entries beyond the limit."""
    found = []
    for entry in entries(place):
        with contextlib.suppress(FileNotFoundError):  # another process has just renamed or deleted it
            found.append((entry.stat(), entry))
    total = 0
    for status, entry in sorted(found, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > SIZE_LIMIT:
            entry.unlink(missing_ok=True)
