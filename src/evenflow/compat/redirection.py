"""Makes `torch`, and each module under it, another name for the module of evenflow or of its overlay."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import evenflow
from evenflow.compat.placeholders import OVERLAY
from evenflow.core import namespaces
from evenflow.core.devices import DeviceLike
from evenflow.core.namespaces import INTERNAL_PACKAGES, is_public_module, lacks
from evenflow.version import TORCH_VERSION, Version

# A new process inherits no import hook, only the environment and, from `multiprocessing`, the module search path.
_STARTUP_FOLDER = str(Path(__file__).with_name("startup"))
_OVERLAY_FOLDER = str(Path(__file__).with_name("overlay"))
_OPTIONS_VARIABLE = "EVENFLOW_REDIRECT"
_OWN_TOOLS = ("evenflow.compat", "evenflow.parity")  # public, but no part of PyTorch

_modes = contextlib.ExitStack()


class _Aliases:
    """The finder and loader of `torch.*`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        own = "evenflow" + name.removeprefix("torch")
        is_own = own not in _OWN_TOOLS and own.rpartition(".")[0] in sys.modules and is_public_module(own)
        if not (is_own or _overlay_of(name)):
            raise ModuleNotFoundError(lacks(name), name=name)
        target = own if is_own else OVERLAY + name.removeprefix("torch")
        return ModuleSpec(name, self, loader_state=target)  # type: ignore[arg-type]  # `importlib.abc` is slow to import

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        # An import returns what is in `sys.modules` afterwards, so no module is run twice or renamed.
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


@functools.cache
def _overlay_of(name: str) -> ModuleType | None:
    """The overlay's module for a module of `torch`, if it has one."""
    path = name.removeprefix("torch")
    location = _OVERLAY_FOLDER + path.replace(".", os.sep)
    if path.endswith("__") or not (os.path.isdir(location) or os.path.isfile(f"{location}.py")):
        return None
    module = importlib.import_module(OVERLAY + path)
    vars(module)["__getattr__"] = functools.partial(_find_in_overlay, name)
    return module


def _find_in_overlay(namespace: str, name: str) -> object:
    """A member or submodule that the overlay adds to a namespace."""
    namespace = namespace.replace("evenflow", "torch", 1)
    overlay = _overlay_of(namespace)
    # Python imports a submodule only from a module with a `__path__`.
    if overlay and name in vars(overlay) and (name == "__path__" or not name.startswith("__")):
        return vars(overlay)[name]
    if overlay and name.isidentifier() and _overlay_of(f"{namespace}.{name}"):
        return importlib.import_module(f"{namespace}.{name}")
    raise AttributeError(lacks(f"{namespace}.{name}"))


def redirect(*, checked: bool = False, device: DeviceLike | None = None, compile: bool = False) -> None:
    """From now on `import torch` gives evenflow, here and in the Python processes that this one starts.

    `checked` turns on checked mode, `device` sets the default device, and `compile` compiles each call of a module.
    """
    if sys.modules.get("torch", evenflow) is not evenflow:
        raise RuntimeError("redirect: PyTorch is already imported; restart, and redirect before any `import torch`")
    if device is not None:
        evenflow.set_default_device(device)
    _modes.close()
    if checked:
        _modes.enter_context(evenflow.checked())
    if compile:
        _modes.enter_context(_compiling_modules())
    options = {"checked": checked, "device": device and str(device), "compile": compile}
    os.environ[_OPTIONS_VARIABLE] = json.dumps(options)
    alias_torch()
    if _STARTUP_FOLDER not in sys.path:
        sys.path.insert(1, _STARTUP_FOLDER)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP_FOLDER, os.environ.get("PYTHONPATH")]))


@contextlib.contextmanager
def _compiling_modules() -> Iterator[None]:
    from evenflow.fusion.compiled import call_compiled
    from evenflow.nn.modules._calling import Calling

    eager = Calling.__call__

    def call(module: Calling, /, *args: Any, **kwargs: Any) -> Any:
        return call_compiled(eager, (module, *args), kwargs, module)

    Calling.__call__ = call  # type: ignore[method-assign]
    try:
        yield
    finally:
        Calling.__call__ = eager  # type: ignore[method-assign]


def alias_torch() -> None:
    """Redirect this process only. The module that `evenflow link` installs calls this, by this name."""
    if "torch" in sys.modules:
        return
    # Python binds each imported package to its parent, which is now `torch` too.
    for package in INTERNAL_PACKAGES:
        vars(evenflow).pop(package, None)
    sys.meta_path.insert(0, _Aliases())
    namespaces.find_missing = _find_in_overlay
    evenflow.__version__ = Version(TORCH_VERSION)
    sys.modules["torch"] = evenflow  # last, because other threads may use it at once


def redirect_as_parent_did() -> None:
    redirect(**json.loads(os.environ.get(_OPTIONS_VARIABLE, "{}")))
