"""Helpers for the rules that export ops."""

from collections.abc import Callable

from evenflow.compiler import allow_in_graph


def parse_args(*arg_descriptors: str) -> Callable[..., object]:
    """A decorator that leaves a rule as it is."""
    return allow_in_graph
