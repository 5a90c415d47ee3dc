"""The handle that each `register_*_hook` returns, for libraries that offer hooks of their own."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily as _serve_lazily
from evenflow.engine.handles import RemovableHandle as RemovableHandle

_serve_lazily(__name__)
_adopt_exports(__name__)
