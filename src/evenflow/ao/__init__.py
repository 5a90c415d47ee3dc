"""Architecture optimisation, of which evenflow has dynamic quantization."""

from evenflow.core.namespaces import serve_lazily as _serve_lazily

_serve_lazily(__name__, "nn", "quantization")
