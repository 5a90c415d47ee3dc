"""Settings that programs assign. Nothing reads them."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def patch(*changes: object, **named_changes: object) -> Iterator[None]:
    """A context manager and decorator that would change settings for a while."""
    yield
