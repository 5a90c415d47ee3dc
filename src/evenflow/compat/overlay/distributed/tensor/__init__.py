"""Tensors that are split among processes."""

from evenflow.compat.overlay.distributed.tensor.placement_types import (
    Partial as Partial,
    Placement as Placement,
    Replicate as Replicate,
    Shard as Shard,
)
from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "DTensor distribute_tensor")
