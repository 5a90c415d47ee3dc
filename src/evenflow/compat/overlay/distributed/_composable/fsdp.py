"""The older home of `fully_shard`."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "fully_shard")
