"""The older names of what `hub` has."""

import importlib
from typing import Any

from evenflow.hub import load_state_dict_from_url

load_url = load_state_dict_from_url


def tqdm(*args: Any, **kwargs: Any) -> Any:
    """A progress bar of the tqdm package, which torchvision shows while it downloads a dataset."""
    return importlib.import_module("tqdm").tqdm(*args, **kwargs)
