"""The ways to split a tensor."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "Partial Placement Replicate Shard _StridedShard")
