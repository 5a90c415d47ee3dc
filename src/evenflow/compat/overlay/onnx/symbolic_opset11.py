"""The rules that export ops."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "select squeeze unsqueeze")
