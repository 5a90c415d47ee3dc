"""Values that steer a trace. When a traced function's own code reads a tensor, it always gets the example's value.

That is PyTorch's rule, whose traces keep the branches that the example took. A read is known by its line of source.
"""

from __future__ import annotations

import sys
from collections import Counter
from types import FrameType
from typing import Any

from evenflow.runtime import backend_of
from evenflow.runtime.interface import Array, Strided
from evenflow.runtime.observer import Observer, observing

Line = tuple[str, int]
Values = dict[tuple[Line, int], Array]  # by the line, and the number of its earlier reads in the run

# The ops that give a tensor's elements to Python. Any other op that reads them on the host does so for its own result.
_CONVERSIONS = frozenset(
    """
    item tolist numpy is_nonzero equal allclose __bool__ __int__ __float__ __complex__ __index__ __contains__ __array__
    """.split()  # noqa: SIM905
)
_PRINTING = frozenset({"__repr__", "__format__"})


class Steering(Observer):
    """Observes one run. On the example it fills `values`, and on later runs it gives them back."""

    def __init__(self, values: Values, is_example: bool = False) -> None:
        self._values, self._is_example, self._reads = values, is_example, Counter[Line]()

    def read(self, tensor: Strided) -> Array | None:
        op, line = _outermost_call()
        if op not in _CONVERSIONS:
            return None
        key = line, self._reads[line]
        self._reads[line] += 1
        if self._is_example:
            with observing(Observer()):
                self._values[key] = backend_of(tensor._meta.device).to_host(tensor).copy()
            return None
        return self._values[key].copy() if key in self._values else None


def is_printing() -> bool:
    return _outermost_call()[0] in _PRINTING


def users_line() -> Line:
    return _outermost_call()[1]


def _outermost_call() -> tuple[str, Line]:
    """The op of evenflow that the user's code is calling, and the line that calls it."""
    frame: Any = sys._getframe(1)
    name = ""
    while frame.f_back and (module := _module_of(frame)).partition(".")[0] in ("evenflow", "contextlib"):
        # Dispatch wraps each op, and its frames do not have the op's name.
        name, frame = name if module.startswith("evenflow.engine.dispatch") else frame.f_code.co_name, frame.f_back
    return name, (frame.f_code.co_filename, frame.f_lineno)


def _module_of(frame: FrameType) -> str:
    is_trampoline = frame.f_code.co_name == "trampoline"  # it has the globals of the op that it stands in for
    return "evenflow.engine.dispatch" if is_trampoline else str(frame.f_globals.get("__name__"))
