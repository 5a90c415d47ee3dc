"""The classes and functions that a program trusts `load` to use, beyond tensors and plain data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evenflow.serialization._vocabulary import pytorch_name

# A class or function, or a pair of one and the dotted name under which files refer to it.
Global = Callable[..., Any] | tuple[Callable[..., Any], str]

_trusted: list[Global] = []


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Let `load` call these, and set the state of their instances, with whatever a file gives."""
    _trusted.extend(safe_globals)


def get_safe_globals() -> list[Global]:
    """The classes and functions that `add_safe_globals` has added."""
    return list(dict.fromkeys(_trusted))


def clear_safe_globals() -> None:
    """Remove everything that `add_safe_globals` has added."""
    _trusted.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a block."""
    added = list(safe_globals)
    add_safe_globals(added)
    try:
        yield
    finally:
        for entry in added:
            with contextlib.suppress(ValueError):  # the block may have called `clear_safe_globals`
                _trusted.remove(entry)


def trusted_by_name() -> dict[str, Callable[..., Any]]:
    named = [entry if isinstance(entry, tuple) else (entry, pytorch_name(entry)) for entry in _trusted]
    return {name or f"{value.__module__}.{value.__qualname__}": value for value, name in named}
