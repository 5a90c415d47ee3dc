"""The compiler behind PyTorch's `compile`. Here `compile` reads no Python, so the hints for it do nothing."""

from evenflow.compiler import (
    OptimizedModule as OptimizedModule,
    allow_in_graph as allow_in_graph,
    assume_constant_result as assume_constant_result,
    disable as disable,
    is_compiling as is_compiling,
    reset as reset,
)


def _hint(*args: object, **kwargs: object) -> None:
    """A hint about a tensor or a place in the code."""


graph_break = mark_dynamic = mark_static = mark_static_address = maybe_mark_dynamic = _hint
