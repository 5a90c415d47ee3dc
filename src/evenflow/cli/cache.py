"""Manage the compiled kernels that are kept on disk."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from evenflow.core import system
from evenflow.runtime.shared import disk_cache


def _clear(folder: Path, entries: list[Path]) -> str:
    for entry in entries:
        entry.unlink(missing_ok=True)
    return f"Removed {len(entries):,} kernels from {folder}"


def _share(folder: Path, entries: list[Path]) -> str:
    if not entries:
        sys.exit(f"evenflow cache: {folder} holds no kernels; first run your program with the same EVENFLOW_CACHE_DIR")
    # Anyone who could write here may have planted code, and sharing the folder must not make that code trusted.
    if system.others_can_write(folder.stat()):
        sys.exit(f"evenflow cache: other users can write to {folder}, so it is not used; choose a private folder")
    for entry in entries:
        entry.chmod(0o644)
    folder.chmod(0o755)
    return f"Every user can now read the {len(entries):,} kernels in {folder}"


_ACTIONS = {"clear": _clear, "share": _share}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=list(_ACTIONS),
        help="clear: delete them, to be compiled again when needed; share: let every user read them, as in an image",
    )


def execute(arguments: argparse.Namespace) -> int:
    try:
        folder = disk_cache.folder()
        print(_ACTIONS[arguments.action](folder, disk_cache.entries(folder)))
    except OSError as error:
        sys.exit(f"evenflow cache: {error}")
    return 0
