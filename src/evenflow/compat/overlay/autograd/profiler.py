"""Marks for NVIDIA's profiler."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "emit_nvtx")
