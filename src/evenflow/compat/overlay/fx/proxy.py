"""The values that symbolic tracing passes to a model."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "Proxy")
