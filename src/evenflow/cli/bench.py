"""Time evenflow beside PyTorch, each in a process of its own, after checking that their results agree."""

from __future__ import annotations

import argparse
import sys

from evenflow.runtime import NAMES, usable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", choices=["resnet50", "models", "generation", "serving", "shapes", "everyday", "ops"])
    parser.add_argument("--device", choices=NAMES, default="cpu", help="evenflow's device, and PyTorch's if cuda")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose name and shape contain this")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each library (default: 5)")
    parser.add_argument("--min-ratio", type=float, metavar="R", help="exit with 1 if any relative speed is below R")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON, with times in seconds")
    formats.add_argument("--markdown", action="store_true", help="print a table for a pull-request comment")
    parser.set_defaults(refuse=parser.error)


def execute(arguments: argparse.Namespace) -> int:
    from evenflow.bench import comparison, report
    from evenflow.bench.contestant import BenchmarkError

    numbers, is_text = comparison.chosen(arguments.suite, arguments.only), not (arguments.json or arguments.markdown)
    if not numbers:
        arguments.refuse(f"no case of {arguments.suite} contains {arguments.only!r}")
    if arguments.rounds < 1:
        arguments.refuse("--rounds must be at least 1")
    try:
        usable(arguments.device)
    except RuntimeError as error:
        arguments.refuse(str(error))
    if not comparison.has_pytorch():
        if arguments.min_ratio is not None:
            arguments.refuse("--min-ratio needs PyTorch to compare with, and it is not installed")
        if is_text:
            print(report.ALONE)
    rows = []
    try:
        for row in comparison.compare(arguments.suite, numbers, arguments.device, arguments.rounds):
            rows.append(row)
            if is_text:
                print(report.as_text(row), flush=True)
    except BenchmarkError as error:
        print(f"evenflow bench: {error}", file=sys.stderr)
        return 2
    if not is_text:
        print(report.as_json(rows) if arguments.json else report.as_markdown(rows))
    slow = [row for row in rows if row.relative_speed and row.relative_speed < (arguments.min_ratio or 0)]
    for row in slow:
        print(f"{row.name} {list(row.shape)}: {row.relative_speed:.2f} is below {arguments.min_ratio}", file=sys.stderr)
    return int(bool(slow))
