"""How many threads the host's kernels use."""

from __future__ import annotations

import ctypes
import operator
import os

from evenflow.core import system

MAX_THREADS = 256


def _default_count() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        return int(requested)
    return system.usable_cores()


# The native pool reads this on every launch, for as long as the process lives.
COUNT = ctypes.c_int64(min(_default_count(), MAX_THREADS))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(COUNT))


def get_num_threads() -> int:
    """The number of threads that a large op on `cpu` uses."""
    return COUNT.value


def set_num_threads(num: int) -> None:
    """Use this many threads, up to 256. Results do not depend on it."""
    if operator.index(num) < 1:
        raise RuntimeError(f"set_num_threads: got {num}; it takes a positive number")
    COUNT.value = min(num, MAX_THREADS)
