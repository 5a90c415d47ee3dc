"""A scan with any function. State-space models import it, and call it only when compiled."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "associative_scan")
