"""Collectives for the compiler."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "all_to_all_single_autograd wait_tensor")
