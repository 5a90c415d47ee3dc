"""Entering and leaving checked mode."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from evenflow.core.checking import CHECKING
from evenflow.engine.dispatch import plans


@contextlib.contextmanager
def checked(enabled: bool = True) -> Iterator[None]:
    """Raise `CheckError` in this thread where PyTorch would silently lose information.

    That is an integer overflow, a scalar or a cast out of range, or an integer that a comparison rounds.
    `checked(False)` lifts the checks for a while. It also works as a decorator.
    """
    before, CHECKING.enabled = CHECKING.enabled, bool(enabled)
    try:
        with plans.fast_paths_disabled() if enabled else contextlib.nullcontext():
            yield
    finally:
        CHECKING.enabled = before
