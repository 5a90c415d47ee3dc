"""Layers with 8-bit weights."""

from evenflow.core.namespaces import serve_lazily as _serve_lazily

_serve_lazily(__name__, "dynamic")
