"""Printing tensors."""

import contextlib
from collections.abc import Iterator
from typing import Any

from evenflow.operators.creation.printing import _OPTIONS, set_printoptions


@contextlib.contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    """`set_printoptions`, for a block."""
    before = dict(vars(_OPTIONS))
    set_printoptions(**options)
    try:
        yield
    finally:
        vars(_OPTIONS).update(before)
