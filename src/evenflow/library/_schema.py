"""An operator's parameters, from a schema such as `scale(Tensor x, float by=2.0, *, bool clip=False) -> Tensor`."""

from __future__ import annotations

import ast
import inspect
import re

_SCHEMA = re.compile(r"\s*(?P<name>[\w:.]*)\s*\((?P<parameters>.*?)\)\s*->", re.DOTALL)
# A type may hold parentheses, as `Tensor(a!)` does, and a default may hold commas.
_PARAMETER = re.compile(
    r"\s*(?:\*|(?P<type>(?:\([^)]*\)|[^\s(,])+)\s+(?P<name>\w+)\s*"
    r"""(?:=\s*(?P<default>\[[^]]*]|"[^"]*"|'[^']*'|[^,]+))?)\s*(?:,|$)"""
)


def parse_schema(schema: str) -> tuple[str, inspect.Signature]:
    """The name that the schema begins with, which may be empty, and the signature."""
    whole = _SCHEMA.match(schema)
    text = whole["parameters"].strip() if whole else ""
    parts = list(_PARAMETER.finditer(text))
    if not whole or sum(len(part[0]) for part in parts) != len(text):
        raise RuntimeError(f"got the schema {schema!r}; one looks like '(Tensor x, int n=1) -> Tensor'")
    parameters, is_keyword_only = [], False
    for part in parts:
        if not part["name"]:
            is_keyword_only = True
            continue
        kind = inspect.Parameter.KEYWORD_ONLY if is_keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        default = _default(schema, part["default"]) if part["default"] else inspect.Parameter.empty
        parameters.append(inspect.Parameter(part["name"], kind, default=default, annotation=part["type"]))
    return whole["name"], inspect.Signature(parameters)


def _default(schema: str, text: str) -> object:
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError):
        raise RuntimeError(f"the schema {schema!r} has the default {text}; it must be a Python literal") from None
