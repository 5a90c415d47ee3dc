"""Capturing a model as a graph."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "Dim ExportedProgram export")
