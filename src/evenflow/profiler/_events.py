"""What the profiler records, and its two reports: a table of averages and a Chrome trace."""

from __future__ import annotations

import dataclasses
import gzip
import io
import json
import operator
import os
from collections.abc import Callable
from typing import Any

_TIME_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0}


@dataclasses.dataclass
class Event:
    """One call, or the sum of several. Times are in microseconds. A `self_` figure leaves out nested events."""

    name: str
    start: float = 0.0
    count: int = 1
    input_shapes: list[Any] = dataclasses.field(default_factory=list)
    stack: list[str] = dataclasses.field(default_factory=list)
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    cpu_memory_usage: int = 0  # bytes of new results
    self_cpu_memory_usage: int = 0
    flops: int = 0
    thread: int = 0
    cpu_parent: Event | None = dataclasses.field(default=None, repr=False)

    @property
    def key(self) -> str:
        """The name."""
        return self.name

    @property
    def cpu_time(self) -> float:
        """The mean time of a call."""
        return self.cpu_time_total / self.count


_SUMMED = ("count", "cpu_time_total", "self_cpu_time_total", "cpu_memory_usage", "self_cpu_memory_usage", "flops")


class EventList(list[Event]):
    """Events in the order that they began."""

    @property
    def self_cpu_time_total(self) -> float:
        """The time of all the events, with nested ones counted once."""
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0) -> EventList:
        """One summed event for each name, or for each combination of name, shapes and innermost stack frames."""
        groups: dict[str, Event] = {}
        for event in self:
            shapes, stack = event.input_shapes * group_by_input_shapes, event.stack[:group_by_stack_n]
            total = groups.setdefault(
                repr((event.name, shapes, stack)), Event(event.name, event.start, 0, shapes, stack)
            )
            for field in _SUMMED:
                setattr(total, field, getattr(total, field) + getattr(event, field))
        return EventList(groups.values())

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """The events as text, in descending order of the attribute `sort_by`. A `row_limit` of -1 shows all."""
        if time_unit is not None and time_unit not in _TIME_UNITS:
            raise ValueError(f"table: got time_unit={time_unit!r}; it takes one of {', '.join(_TIME_UNITS)}")
        rows = [event for event in self if not (top_level_events_only and event.cpu_parent)]
        if sort_by is not None:
            rows.sort(key=operator.attrgetter(sort_by), reverse=True)
        total = self.self_cpu_time_total
        columns: dict[str, Callable[[Event], object]] = {
            "Name": lambda event: event.name[:max_name_column_width],
            "Self CPU %": lambda event: f"{event.self_cpu_time_total / total:.2%}",
            "Self CPU": lambda event: _duration(event.self_cpu_time_total, time_unit),
            "CPU total %": lambda event: f"{event.cpu_time_total / total:.2%}",
            "CPU total": lambda event: _duration(event.cpu_time_total, time_unit),
            "CPU time avg": lambda event: _duration(event.cpu_time, time_unit),
        }
        if any(event.cpu_memory_usage for event in self):
            columns["CPU Mem"] = lambda event: f"{event.cpu_memory_usage:,} B"
            columns["Self CPU Mem"] = lambda event: f"{event.self_cpu_memory_usage:,} B"
        columns["# of Calls"] = lambda event: event.count
        if any(event.input_shapes for event in self):
            columns["Input Shapes"] = lambda event: str(event.input_shapes)[:max_shapes_column_width]
        if any(event.stack for event in self):
            columns["Source Location"] = lambda event: "\n".join(line[-max_src_column_width:] for line in event.stack)
        if any(event.flops for event in self):
            columns["Total FLOPs"] = lambda event: f"{event.flops:,}"
        cells = [[cell(event) for cell in columns.values()] for event in (rows if row_limit < 0 else rows[:row_limit])]
        lines = [header, text_table(list(columns), cells), f"Self CPU time total: {_duration(total, time_unit)}"]
        return "\n".join(filter(None, lines))

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in the JSON format that Perfetto opens, compressed if the name ends in `.gz`."""
        entries = [
            {
                "ph": "X",  # a complete event, which has a start and a duration
                "name": event.name,
                "ts": event.start,
                "dur": event.cpu_time_total,
                "pid": os.getpid(),
                "tid": event.thread,
                "args": {"Input Dims": event.input_shapes, "Bytes": event.cpu_memory_usage, "Stack": event.stack},
            }
            for event in self
        ]
        opener: Any = gzip.open if os.fspath(path).endswith(".gz") else open
        with opener(path, "wt", encoding="utf-8") as file:
            json.dump({"traceEvents": entries, "displayTimeUnit": "ms"}, file)


def _duration(microseconds: float, unit: str | None) -> str:
    unit = unit or next((name for name, size in _TIME_UNITS.items() if microseconds >= size), "us")
    return f"{microseconds / _TIME_UNITS[unit]:.3f}{unit}"


def text_table(titles: list[str], rows: list[list[Any]]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(titles[0], *(Column(title, justify="right") for title in titles[1:]), box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # a name with brackets stays text, and is no markup
    Console(file=(output := io.StringIO()), width=10_000).print(table)
    return output.getvalue().strip()
