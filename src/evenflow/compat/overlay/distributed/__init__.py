"""Training with a model that is split among processes."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "DeviceMesh all_to_all_single init_device_mesh")
