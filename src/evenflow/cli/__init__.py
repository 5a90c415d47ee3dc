"""The `evenflow` command. Each subcommand is a module with `configure(parser)` and `execute(arguments) -> status`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from evenflow.cli import bench, cache, info, link, parity, run, scan, unlink
from evenflow.version import __version__

SUBCOMMANDS = {
    "link": link,
    "unlink": unlink,
    "run": run,
    "scan": scan,
    "parity": parity,
    "bench": bench,
    "info": info,
    "cache": cache,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit status."""
    parser = argparse.ArgumentParser(prog="evenflow", description="Run PyTorch programs on evenflow.")
    parser.add_argument("--version", action="version", version=f"evenflow {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name, module in SUBCOMMANDS.items():
        module.configure(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = parser.parse_args(argv)
    status: int = SUBCOMMANDS[arguments.command].execute(arguments)
    return status
