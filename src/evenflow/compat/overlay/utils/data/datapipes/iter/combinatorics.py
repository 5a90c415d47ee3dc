"""The class that accelerate tests each iterable dataset against."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "ShufflerIterDataPipe")
