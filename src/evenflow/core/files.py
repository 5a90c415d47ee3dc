"""Writing a file so that readers see all of it or none."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_OPEN_FILES = "/proc/self/fd"
_ABANDONED_SECONDS = 3600  # a draft that nothing has written to for this long belongs to a killed process


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` when the block succeeds. A link stays a link, and permissions are kept."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:  # a pipe or a device must not be replaced
            yield stream
        return
    target = Path(path).resolve()
    stem = f".{target.name[:40]}."
    draft = target.with_name(f"{stem}{os.urandom(6).hex()}.partial")
    if (nameless := _nameless_file(target.parent)) is None:
        _remove_abandoned(target.parent, f"{glob.escape(stem)}{'[0-9a-f]' * 12}.partial")
    try:
        with nameless or draft.open("xb") as file:
            if target.exists():
                os.chmod(file.fileno() if nameless else draft, stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # with a `src_dir_fd`, Python calls linkat, which follows the link in /proc
                os.link(f"{_OPEN_FILES}/{file.fileno()}", draft, src_dir_fd=file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> IO[bytes] | None:
    """A file that vanishes if the process is killed, or None if the system or the file system has no such files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with contextlib.suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _remove_abandoned(folder: Path, pattern: str) -> None:
    for draft in folder.glob(pattern):
        with contextlib.suppress(OSError):  # another process may remove it first, or own it
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()
