"""Which line of the user's code is calling evenflow."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

Line = tuple[str, int]


def users_line() -> Line:
    return outermost_call()[1]


def outermost_call() -> tuple[str, Line]:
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
