"""Values that steer a trace. When a traced function's own code reads a tensor, it always gets the example's value.

That is PyTorch's rule, whose traces keep the branches that the example took. A read is known by its line of source.
"""

from __future__ import annotations

from collections import Counter

from evenflow.core.callers import Line, outermost_call
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Array, Strided
from evenflow.runtime.observer import Observer, observing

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
        op, line = outermost_call()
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
    return outermost_call()[0] in _PRINTING
