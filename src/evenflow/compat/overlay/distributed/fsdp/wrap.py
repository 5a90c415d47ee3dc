"""Policies that choose the modules to shard."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "transformer_auto_wrap_policy")
