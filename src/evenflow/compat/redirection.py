"""Makes `torch`, and each module under it, another name for the module of evenflow."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import evenflow
from evenflow.compat import shims
from evenflow.core.devices import DeviceLike
from evenflow.core.namespaces import INTERNAL_PACKAGES, is_public_module, lacks

# A new process inherits no import hook, only the environment and, from `multiprocessing`, the module search path.
_STARTUP_FOLDER = str(Path(__file__).with_name("startup"))
_OPTIONS_VARIABLE = "EVENFLOW_REDIRECT"
_OWN_TOOLS = ("evenflow.compat", "evenflow.parity")  # public, but no part of PyTorch

_modes = contextlib.ExitStack()


class _Aliases:
    """The finder and loader of `torch.*`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        own = _own_name(name)
        if own in _OWN_TOOLS or own.rpartition(".")[0] not in sys.modules or not is_public_module(own):
            raise ModuleNotFoundError(lacks(name), name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]  # `importlib.abc.Loader` is slow to import

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns what is in `sys.modules` afterwards, so no module is run twice or renamed.
        sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))


def _own_name(name: str) -> str:
    return "evenflow" + name.removeprefix("torch")


def redirect(*, checked: bool = False, device: DeviceLike | None = None) -> None:
    """From now on `import torch` gives evenflow, here and in the Python processes that this one starts.

    `checked` turns on checked mode, and `device` sets the default device.
    """
    if sys.modules.get("torch", evenflow) is not evenflow:
        raise RuntimeError("redirect: PyTorch is already imported; restart, and redirect before any `import torch`")
    if device is not None:
        evenflow.set_default_device(device)
    _modes.close()
    if checked:
        _modes.enter_context(evenflow.checked())
    os.environ[_OPTIONS_VARIABLE] = json.dumps({"checked": checked, "device": device and str(device)})
    alias_torch()
    if _STARTUP_FOLDER not in sys.path:
        sys.path.insert(1, _STARTUP_FOLDER)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP_FOLDER, os.environ.get("PYTHONPATH")]))


def alias_torch() -> None:
    """Redirect this process only. The module that `evenflow link` installs calls this, by this name."""
    if "torch" in sys.modules:
        return
    sys.modules["torch"] = evenflow
    # Python binds each imported package to its parent, which is now `torch` too.
    for package in INTERNAL_PACKAGES:
        vars(evenflow).pop(package, None)
    sys.meta_path.insert(0, _Aliases())
    shims.install()


def redirect_as_parent_did() -> None:
    redirect(**json.loads(os.environ.get(_OPTIONS_VARIABLE, "{}")))
