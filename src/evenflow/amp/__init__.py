"""Mixed precision."""

from evenflow.amp.autocast_mode import (
    autocast as autocast,
    custom_bwd as custom_bwd,
    custom_fwd as custom_fwd,
    is_autocast_available as is_autocast_available,
    is_autocast_enabled as is_autocast_enabled,
)
from evenflow.amp.grad_scaler import GradScaler as GradScaler
from evenflow.core.namespaces import serve_lazily

serve_lazily(__name__)
