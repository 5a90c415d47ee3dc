"""Switches for cuDNN."""

import contextlib as _contextlib
from collections.abc import Iterator as _Iterator

allow_tf32 = True
benchmark = False
deterministic = False
enabled = True


@_contextlib.contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    *,
    deterministic: bool = False,
    allow_tf32: bool = True,
    **others: object,
) -> _Iterator[None]:
    """Set the switches for a block."""
    chosen = {"enabled": enabled, "benchmark": benchmark, "deterministic": deterministic, "allow_tf32": allow_tf32}
    before = {name: globals()[name] for name in chosen}
    globals().update(chosen)
    try:
        yield
    finally:
        globals().update(before)


def version() -> int | None:
    """None, as in a build of PyTorch without cuDNN."""
    return None


def is_available() -> bool:
    """False: evenflow does not use cuDNN."""
    return False


def is_built() -> bool:
    """False: evenflow does not use cuDNN."""
    return False
