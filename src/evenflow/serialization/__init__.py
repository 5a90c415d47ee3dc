"""Checkpoints in PyTorch's formats, which either library can open."""

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily
from evenflow.operators.creation.pickling import rebuild_tensor as rebuild_tensor
from evenflow.serialization._allowed import (
    add_safe_globals as add_safe_globals,
    clear_safe_globals as clear_safe_globals,
    get_safe_globals as get_safe_globals,
    safe_globals as safe_globals,
)
from evenflow.serialization._loading import load as load
from evenflow.serialization._saving import (
    get_crc32_options as get_crc32_options,
    save as save,
    set_crc32_options as set_crc32_options,
)

serve_lazily(__name__)

_adopt_exports(__name__)
