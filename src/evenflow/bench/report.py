"""Benchmark results as text, Markdown and JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from evenflow.bench.comparison import Row, Timing
from evenflow.core.devices import GPU_TYPES
from evenflow.core.system import processor_name
from evenflow.runtime import gpus

ALONE = "PyTorch is not installed, so these are evenflow's times alone."


def _duration(timing: Timing) -> str:
    """The best round, and how much longer the worst took."""
    scale, unit = (1e3, "ms") if timing.best >= 1e-4 else (1e6, "µs")
    value = timing.best * scale
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit} +{timing.worst / timing.best - 1:.0%}"


def _machine(row: Row) -> str:
    theirs = f" (PyTorch: {row.pytorch.threads})" if row.pytorch and row.pytorch.threads != row.evenflow.threads else ""
    host = f"{processor_name()}, {row.evenflow.threads} threads{theirs}"
    if (device := row.evenflow.device) not in GPU_TYPES:
        return host
    beside = f", with PyTorch on {row.pytorch.device}" if row.pytorch else ""
    return f"{device} ({gpus(device)[0].name}){beside}; {host}"


def _timings(row: Row) -> dict[str, Timing]:
    each = {"evenflow": row.evenflow, "PyTorch": row.pytorch, "NumPy": row.numpy, **row.engines}
    return {name: timing for name, timing in each.items() if timing}


def _cell(timing: Timing) -> str:
    return _duration(timing) + (f", {timing.peak_bytes / 1e9:.2f} GB" if timing.peak_bytes else "")


def as_text(row: Row) -> str:
    lines = [f"{row.name}, input {list(row.shape)}, {'with' if row.backward else 'no'} backward, on {_machine(row)}"]
    width = max(8, *map(len, _timings(row)))
    lines += [f"  {name:{width}} {_cell(timing)}" for name, timing in _timings(row).items()]
    if row.relative_speed:
        lines.append(f"  Relative speed: {row.relative_speed:.2f} (= PyTorch's time / ours)")
    return "\n".join(lines)


def as_markdown(rows: Sequence[Row]) -> str:
    compared = rows[0].pytorch is not None
    names = list(dict.fromkeys(name for row in rows for name in _timings(row)))
    table = Table("Case", "Input", "Backward", *names, *["Relative speed"] * compared, box=box.MARKDOWN)
    for row in rows:
        ratio = [f"{row.relative_speed:.2f}"] if compared else []
        table.add_row(
            f"`{row.name}`",
            str(list(row.shape)),
            "yes" if row.backward else "no",
            *(_cell(_timings(row)[name]) if name in _timings(row) else "" for name in names),
            *ratio,
        )
    console = Console(markup=False, color_system=None, width=400)
    with console.capture() as capture:
        console.print(table)
    legend = "Relative speed = PyTorch's time / ours." if compared else ALONE
    caption = f"{_machine(rows[0])}. Each time is the best round, with the worst round's excess. {legend}"
    return f"{caption}\n\n{capture.get().strip()}"


def as_json(rows: Sequence[Row]) -> str:
    cases = [dataclasses.asdict(row) | {"relative_speed": row.relative_speed} for row in rows]
    return json.dumps(
        {"processor": processor_name(), "note": None if rows[0].pytorch else ALONE, "cases": cases}, indent=2
    )
