"""What is known of a buffer beyond its bytes: who else can reach it, and whether it has been written to.

A tensor's version counter misses writes through `.data` and other aliases, so a packed copy of a weight relies on this.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any


class Notes(dict[Any, Any]):
    """Whatever holds for the buffer's present bytes. A backend that `tracks_writes` empties it after each write."""

    is_exported = False  # whether another library or process can write to the memory at any time
    is_aliased = False  # whether several buffers share the memory, and so these notes


TRACKED: dict[int, Notes] = {}  # by the buffer's id; the `cpu` backend's native entry reads it
_REFERENCES: dict[int, object] = {}


def notes_on(buffer: object) -> Notes:
    notes = TRACKED.get(id(buffer))
    return _track(buffer, Notes()) if notes is None else notes


def _track(buffer: object, notes: Notes) -> Notes:
    # The callbacks run no Python code, which could swallow a Ctrl-C. Each `pop` takes the reference as its default.
    key = id(buffer)
    _REFERENCES[key] = [weakref.ref(buffer, functools.partial(table.pop, key)) for table in (_REFERENCES, TRACKED)]
    return TRACKED.setdefault(key, notes)


def version_of(buffer: object) -> object:
    """An object that stays the same until the buffer is written to. An exported buffer has a new one each time."""
    notes = notes_on(buffer)
    return object() if notes.is_exported else notes.setdefault("version", object())


def note_write(buffer: object) -> None:
    if notes := TRACKED.get(id(buffer)):
        notes.clear()


def note_export(buffer: object) -> None:
    notes_on(buffer).is_exported = True
    note_write(buffer)


def note_alias(new: object, old: object) -> None:
    _track(new, notes_on(old)).is_aliased = True
