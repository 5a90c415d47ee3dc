"""Python's `multiprocessing`. A tensor that is sent to another process is copied, unless `share_memory_` was called."""

from __future__ import annotations

from multiprocessing import *  # noqa: F403

from evenflow.core.namespaces import adopt_exports as _adopt_exports, serve_lazily
from evenflow.distributed._spawning import (
    ProcessExitedException as ProcessExitedException,
    ProcessRaisedException as ProcessRaisedException,
    spawn as spawn,
)

serve_lazily(__name__)

_adopt_exports(__name__)
