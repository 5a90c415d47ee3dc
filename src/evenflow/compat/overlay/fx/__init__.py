"""Symbolic tracing. Nothing is traced here, so a function that is marked for it stays as it is."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders
from evenflow.compiler import allow_in_graph

_add_placeholders(__name__, "Graph GraphModule Node Proxy Tracer")


wrap = allow_in_graph
