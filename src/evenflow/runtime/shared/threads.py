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


_requested = _interop_count = min(_default_count(), MAX_THREADS)
# The threads that really run. Any beyond the cores would only take turns, and spin while the others wait for a core.
# The native pool reads this on every launch, for as long as the process lives.
ACTIVE = ctypes.c_int64(min(_requested, system.usable_cores()))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(ACTIVE))


def get_num_threads() -> int:
    """The number of threads that a large op on `cpu` may use."""
    return _requested


def set_num_threads(num: int) -> None:
    """Use this many threads, up to 256 and to the number of cores. Results do not depend on it."""
    global _requested
    _requested = min(_positive("set_num_threads", num), MAX_THREADS)
    ACTIVE.value = min(_requested, system.usable_cores())


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was given, or else the default number of threads."""
    return _interop_count


def set_num_interop_threads(num: int) -> None:
    """Accepted and remembered. It changes nothing, as only the program's own threads run two ops at once."""
    global _interop_count
    _interop_count = _positive("set_num_interop_threads", num)


def _positive(name: str, count: int) -> int:
    if operator.index(count) < 1:
        raise RuntimeError(f"{name}: got {count}; it takes a positive number")
    return operator.index(count)
