"""Downloading checkpoints, into the folder where PyTorch keeps them."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import evenflow
from evenflow.core.files import replacing
from evenflow.core.namespaces import serve_lazily
from evenflow.serialization._loading import MapLocation

HASH_REGEX = re.compile(r"-([0-9a-f]+)\.")
_SILENCE_LIMIT_SECONDS = 60
_chosen_dir: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    """The folder for downloads: that of `set_dir`, or else `$TORCH_HOME/hub`."""
    return _chosen_dir or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Keep downloads in this folder."""
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download to `dst`, which appears only when it is whole and its SHA-256 starts with `hash_prefix`."""
    import urllib.request

    from rich.console import Console
    from rich.progress import Progress

    digest, received = hashlib.sha256(), 0
    with (
        urllib.request.urlopen(url, timeout=_SILENCE_LIMIT_SECONDS) as response,
        replacing(os.path.expanduser(dst)) as file,
        Progress(console=Console(stderr=True), disable=not progress) as display,
    ):
        expected = int(response.headers.get("Content-Length", 0))
        task = display.add_task("", total=expected or None)
        while chunk := response.read(1 << 18):
            digest.update(chunk)
            received += file.write(chunk)
            display.update(task, completed=received)
        if received < expected:
            raise RuntimeError(f"the download of {url} ended after {received:,} of {expected:,} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(f"{url} has the SHA-256 {digest.hexdigest()}, which should start with {hash_prefix}")


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """`load` a checkpoint that is downloaded once. `check_hash` verifies the hash in a name like `net-0a1b2c3d.pth`."""
    path = Path(model_dir or Path(get_dir(), "checkpoints"), file_name or os.path.basename(urlparse(url).path))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        print(f"Downloading {url} to {path}", file=sys.stderr)
        named_hash = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    return evenflow.load(path, map_location, weights_only=weights_only)


serve_lazily(__name__)
