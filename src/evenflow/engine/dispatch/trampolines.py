"""Redirects a Python function in place, by swapping its code.

Wrapping a function would cost every call some time, and replacing it would miss the references that programs already
hold. A function whose code is swapped keeps its identity, and costs nothing once the original code is back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

Target = Callable[[tuple[Any, ...], dict[str, Any]], Any]

# A function accepts only code with as many free variables as its closure has cells, so the template declares them.
_TEMPLATE = """
def enclosing({cells}):
    def trampoline(*args, **kwargs):
        {declaration}
        target = "TARGET"
        return target(args, kwargs)
    return trampoline
"""


def copy_of(function: Any) -> Callable[..., Any]:
    """A second function with the same code, which a later swap of the first one's does not affect."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def trampoline_code(function: Callable[..., Any], target: Target) -> CodeType:
    """Code that `function` can take as its `__code__`, and that calls `target(args, kwargs)`."""
    code = _template(len(function.__code__.co_freevars))
    return code.replace(co_consts=tuple(target if each == "TARGET" else each for each in code.co_consts))


@functools.cache
def _template(cell_count: int) -> CodeType:
    cells = ", ".join(f"cell{number}" for number in range(cell_count))
    source = _TEMPLATE.format(cells=cells, declaration=f"nonlocal {cells}" if cells else "")
    namespace: dict[str, Any] = {}
    exec(compile(source, "<evenflow trampoline>", "exec"), namespace)
    code: CodeType = namespace["enclosing"](*range(cell_count)).__code__
    return code
