"""Tensors that are split among processes."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "DTensor Partial Replicate Shard distribute_tensor")
