"""Ranks arranged in a grid."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "DeviceMesh init_device_mesh")
