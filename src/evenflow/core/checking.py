"""Whether this thread is in checked mode, and the error that ops raise there."""

from __future__ import annotations

import threading

from evenflow.core import dtypes
from evenflow.core.dtypes import DType


class CheckError(ArithmeticError):
    """Raised inside `checked()`, where PyTorch would silently lose information."""

    __module__ = "evenflow"


class _Checking(threading.local):
    enabled = False


CHECKING = _Checking()


def remedy(failed: DType, low: float, high: float, *, exactly: bool = False) -> str:
    """Advice for an error message: the narrowest dtype that holds `low` to `high`, which `failed` does not."""
    for dtype in dtypes.FLOATS if failed in dtypes.DIFFERENTIABLE else dtypes.INTEGERS:
        if exactly:
            top: float = 2 ** (dtype.fraction_bits + 1) - 1
        else:
            top = (dtypes.finfo if dtype.is_floating_point else dtypes.iinfo)(dtype).max
        if dtype.itemsize > failed.to_real().itemsize and -top - 1 <= low and high <= top:
            return f"{dtype.name} would hold it"
    if exactly:
        return "no floating dtype is sure to hold it, so compare in int64"
    return "no integer dtype would hold it; float64 comes nearest"
