"""Undo `evenflow link`. A real PyTorch is never removed."""

from __future__ import annotations

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def execute(arguments: argparse.Namespace) -> int:
    from evenflow.compat import link

    try:
        print(f"Removed the link from {sys.prefix}" if link.unlink() else f"There is no link in {sys.prefix}")
    except OSError as error:
        sys.exit(f"evenflow unlink: {error}")
    return 0
