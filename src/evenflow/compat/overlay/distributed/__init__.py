"""Training with a model that is split among processes, and PyTorch's launcher."""

import os as _os

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "DeviceMesh all_to_all_single init_device_mesh")


def is_torchelastic_launched() -> bool:
    """Whether `torchrun` started this process."""
    return "TORCHELASTIC_RUN_ID" in _os.environ
