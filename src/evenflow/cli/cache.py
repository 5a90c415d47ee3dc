"""Manage the compiled kernels that are kept on disk."""

from __future__ import annotations

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["clear"], help="clear: delete them; they are compiled again when needed")


def execute(arguments: argparse.Namespace) -> int:
    from evenflow.backends import disk_cache

    folder = disk_cache.folder()
    # The user may have chosen a folder that holds other files.
    entries = list(folder.glob("evenflow_*"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError as error:
        sys.exit(f"evenflow cache: {error}")
    print(f"Removed {len(entries):,} kernels from {folder}")
    return 0
