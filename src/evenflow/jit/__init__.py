"""Tracing, and TorchScript's decorators. Nothing is scripted here, so decorated code runs as written."""

from typing import Any, Final as Final, TypeVar

from evenflow.core.namespaces import adopt_exports, serve_lazily
from evenflow.jit import _function
from evenflow.jit._freezing import freeze as freeze, optimize_for_inference as optimize_for_inference
from evenflow.jit._function import ScriptFunction as ScriptFunction, TracerWarning as TracerWarning
from evenflow.jit._module import ScriptModule as ScriptModule, TopLevelTracedModule as TopLevelTracedModule
from evenflow.jit._trace import trace as trace, trace_module as trace_module

T = TypeVar("T")


def is_scripting() -> bool:
    """Always False."""
    return False


def is_tracing() -> bool:
    """Whether this thread is running the Python of a traced function."""
    return _function.TRACING.is_on


def script(obj: T) -> T:
    """The function or module itself, which runs eagerly."""
    return obj


export = interface = script_if_tracing = unused = script


def ignore(drop: Any = False) -> Any:
    """A decorator, with or without parentheses, that leaves the function as it is."""
    return drop if callable(drop) else script


def annotate(the_type: object, the_value: T) -> T:
    """The value itself."""
    return the_value


adopt_exports(__name__)
serve_lazily(__name__)
