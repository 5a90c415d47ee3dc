"""Layers that compute with fewer bits."""

from evenflow.core.namespaces import serve_lazily as _serve_lazily

_serve_lazily(__name__, "quantized")
