"""Tools around training: `data`, `checkpoint` and `tensorboard`."""

from typing import TYPE_CHECKING

from evenflow.core.namespaces import serve_lazily

if TYPE_CHECKING:
    from evenflow.utils import checkpoint as checkpoint, data as data, hooks as hooks

serve_lazily(__name__)
