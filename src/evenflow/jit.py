"""TorchScript's decorators and queries. Nothing is scripted or traced here, so the code runs as written."""

from typing import Any, Final as Final, TypeVar

from evenflow.core.namespaces import serve_lazily

T = TypeVar("T")


def is_scripting() -> bool:
    """Always False."""
    return False


def is_tracing() -> bool:
    """Always False."""
    return False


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


serve_lazily(__name__)
