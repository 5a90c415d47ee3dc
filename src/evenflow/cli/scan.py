"""List the `torch` names that some code uses and evenflow lacks, without running the code."""

from __future__ import annotations

import argparse
import sys

from evenflow.compat import redirect


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets", nargs="+", metavar="PATH_OR_PACKAGE", help="a file, a notebook, a folder or an installed package"
    )
    parser.epilog = (
        "Methods that are called on tensors are not seen, nor are arguments. "
        "The exit status is 1 if a name is missing, or else 2 if something could not be read, or else 0."
    )
    parser.set_defaults(refuse=parser.error)


def execute(arguments: argparse.Namespace) -> int:
    from evenflow.compat.scan import missing_uses, sources

    skipped: list[str] = []
    files = set()
    for target in arguments.targets:
        if not (roots := sources.locate(target)):
            arguments.refuse(f"{target!r} is neither a path nor an installed package with Python source")
        found = {file for root in roots for file in sources.source_files(root, skipped.append)}
        if not found:
            skipped.append(f"{target}: it holds no Python files or notebooks")
        files |= found
    redirect()
    uses = missing_uses(sorted(files), skipped.append)
    for use in uses:
        print(_printable(f"{use.file}{f':cell {use.cell}' if use.cell else ''}:{use.line}: {use.name}"))
    for reason in skipped:
        print(_printable(f"skipped {reason}"), file=sys.stderr)
    names = {use.name for use in uses}
    print(f"Files: {len(files):,}. Missing names: {len(names):,}. Uses of them: {len(uses):,}.", file=sys.stderr)
    return 1 if uses else 2 if skipped else 0


def _printable(text: str) -> str:
    """With escapes for what a file's name may hold and a terminal must not get, such as a line break."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
