"""The part of a split tensor that a rank holds."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "compute_local_shape_and_global_offset")
