"""The link: a tiny distribution named `torch`, whose one module is the redirect.

Its files follow the packaging specification "Recording installed projects", so installers take PyTorch as installed.
They would still replace it to satisfy a package that pins another release, as each torchvision does. A constraint in
the environment's own pip configuration prevents that.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import importlib.metadata
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from evenflow.core.files import replacing
from evenflow.core.namespaces import has_pytorch
from evenflow.version import TORCH_VERSION

_SITE = Path(sysconfig.get_path("purelib"))
# A module and not a package, so that it shares no file with a PyTorch that is later installed over it.
_MODULE = _SITE / "torch.py"
_DIST_INFO = _SITE / f"torch-{TORCH_VERSION}.dist-info"
PIP_CONFIG = Path(sys.prefix, "pip.ini" if os.name == "nt" else "pip.conf")
_CONSTRAINTS = Path(sys.prefix, "evenflow-constraints.txt")
# pip's `constraint` option would hide the user's own constraints, so ours come in through a requirements file.
_REQUIREMENTS = Path(sys.prefix, "evenflow-requirements.txt")

PIP_SETTING = f"requirement = {_REQUIREMENTS.as_uri()}"  # a URL, because pip splits the value at spaces

_SIGNATURE = b'"""Written by `evenflow link`'
# This file outlives upgrades of evenflow, so `alias_torch` must keep its name and place.
_MODULE_SOURCE = b'''%s: importing it gives evenflow. `evenflow unlink` removes it."""

import sys

import evenflow
from evenflow.compat.redirection import alias_torch


def __getattr__(name):
    # A thread that waited for another to finish this import receives this module, not its replacement.
    return getattr(evenflow, name)


del sys.modules[__name__]
alias_torch()
'''
_METADATA = f"""\
Metadata-Version: 2.1
Name: torch
Version: {TORCH_VERSION}
Summary: Not PyTorch: a link that makes `import torch` give evenflow. `evenflow unlink` removes it.
"""
# The specification does not ask for this file, but `uv pip check` does.
_WHEEL = b"Wheel-Version: 1.0\nGenerator: evenflow\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class LinkError(Exception):
    """This environment must not be linked."""


def linked_version() -> str | None:
    """The version that the link declares, or None if there is no link."""
    folders = _dist_infos()
    return folders[0].stem.removeprefix("torch-") if folders and _has_our_module() else None


def pip_keeps_link() -> bool:
    """Whether pip's configuration holds the constraint."""
    return PIP_SETTING.encode() in _read(PIP_CONFIG)


def link() -> None:
    """Install the link into the running interpreter's environment, in place of any earlier one."""
    _check_environment()
    unlink()
    files = {
        _DIST_INFO / "METADATA": _METADATA.encode(),
        _DIST_INFO / "WHEEL": _WHEEL,
        _DIST_INFO / "INSTALLER": b"evenflow\n",
        _DIST_INFO / "REQUESTED": b"",
        _MODULE: _MODULE_SOURCE % _SIGNATURE,
    }
    constraint = {
        _CONSTRAINTS: f"torch=={TORCH_VERSION}\n".encode(),
        _REQUIREMENTS: f"--constraint {_CONSTRAINTS.name}\n".encode(),
        PIP_CONFIG: _with_setting(_read(PIP_CONFIG)),
    }
    # `pip uninstall torch` deletes what is recorded, which must not include a configuration that the user wrote.
    files[_DIST_INFO / "RECORD"] = _record(files if PIP_CONFIG.exists() else files | constraint)
    try:
        _DIST_INFO.mkdir()
        for path, content in (files | constraint).items():
            _write(path, content)
    except BaseException:
        unlink()
        raise


def unlink() -> bool:
    """Remove whatever `link` wrote, in any version of evenflow, and return whether there was anything."""
    # The setting goes first, because pip fails while its configuration names a missing file.
    config = _read(PIP_CONFIG)
    if (rest := _without_setting(config)) != config:
        if rest:
            _write(PIP_CONFIG, rest)
        else:
            PIP_CONFIG.unlink()
    files = [path for path in (_REQUIREMENTS, _CONSTRAINTS) if path.exists()]
    if _has_our_module():
        files += [*_SITE.glob("__pycache__/torch.*.pyc"), _MODULE]
    for path in files:
        path.unlink()
        if path.suffix == ".pyc":
            with contextlib.suppress(OSError):  # it holds other modules' bytecode
                path.parent.rmdir()
    for folder in (folders := _dist_infos()):
        shutil.rmtree(folder)
    return bool(files or folders)


def _check_environment() -> None:
    if sys.prefix == sys.base_prefix and Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").is_file():
        raise LinkError(f"{sys.prefix} is externally managed; make a virtual environment, and install evenflow there")
    versions = [each.version for each in importlib.metadata.distributions(name="torch")]
    if has_pytorch() or any("+evenflow." not in version for version in versions):
        raise LinkError(
            "PyTorch is installed here; uninstall it, use a new virtual environment, or keep it and use `evenflow run`"
        )
    if _MODULE.exists() and not _has_our_module():
        raise LinkError(f"{_MODULE} exists, and evenflow did not write it")


def _dist_infos() -> list[Path]:
    return sorted(_SITE.glob("torch-*+evenflow.*.dist-info"))


def _has_our_module() -> bool:
    return _read(_MODULE).startswith(_SIGNATURE)


def _record(files: dict[Path, bytes]) -> bytes:
    """The RECORD file: each path with its hash and size, and then itself with neither."""
    lines = []
    for path, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        lines.append(f"{Path(os.path.relpath(path, _SITE)).as_posix()},sha256={digest},{len(content)}\n")
    return "".join([*lines, f"{_DIST_INFO.name}/RECORD,,\n"]).encode()


def _with_setting(config: bytes) -> bytes:
    """pip's configuration with our section at its end, or unchanged if it has that section: pip refuses two."""
    if b"[install]" in config:
        return config
    section = f"[install]\n{PIP_SETTING}\n".encode()
    return config + b"\n" + section if config else section


def _without_setting(config: bytes) -> bytes:
    """The inverse of `_with_setting`, also if the file was edited or the environment was moved since."""
    setting = rb"requirement = file:\S*/%s\r?\n?" % re.escape(_REQUIREMENTS.name.encode())
    section = rb"\[install\]\s+" + setting  # which goes too, if nothing else is in it
    return re.sub(rb"\n?%s\s*\Z|%s(?=\s*\[)|%s" % (section, section, setting), b"", config)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
