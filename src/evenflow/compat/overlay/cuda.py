"""CUDA's streams, events and graphs. evenflow has one queue for each device."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "CUDAGraph Event Stream StreamContext current_stream graph stream")
