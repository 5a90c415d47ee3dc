"""Counts the floating-point operations of matrix products, convolutions and attention, by module."""

from __future__ import annotations

import bisect
import collections
import contextlib
from typing import Any, Self

from evenflow.engine.autograd.graph import Node
from evenflow.nn.modules import module as _modules
from evenflow.profiler._events import text_table
from evenflow.profiler._flops import FlopWatcher


class FlopCounterMode:
    """A context manager that counts the operations of forward and backward passes, and prints them if `display`."""

    def __init__(
        self, mods: object = None, depth: int = 2, display: bool = True, custom_mapping: dict[Any, Any] | None = None
    ) -> None:
        if custom_mapping:
            raise NotImplementedError("FlopCounterMode: `custom_mapping` is not supported")
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._names: dict[int, str] = {}
        # The running modules, from each point in the sequence of graph nodes on. A node's backward counts for them.
        self._timeline: list[tuple[int, tuple[str, ...]]] = [(-1, ("Global",))]
        self._contexts = contextlib.ExitStack()
        self._contexts.enter_context(_modules.register_module_forward_pre_hook(self._enter_module))
        self._contexts.enter_context(_modules.register_module_forward_hook(self._leave_module, always_call=True))
        self._contexts.enter_context(FlopWatcher(self._count))
        return self

    def __exit__(self, *exception: object) -> None:
        self._contexts.close()
        if self.display:
            print(self.get_table())

    def _enter_module(self, module: _modules.Module, inputs: object) -> None:
        if id(module) not in self._names:
            for name, member in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(id(member), name)
        self._mark((*self._timeline[-1][1], self._names[id(module)]))

    def _leave_module(self, *call: object) -> None:
        self._mark(self._timeline[-1][1][:-1])

    def _mark(self, running: tuple[str, ...]) -> None:
        self._timeline.append((Node("", ()).sequence, running))

    def _count(self, name: str, count: int, node: Node | None) -> None:
        position = bisect.bisect(self._timeline, (node.sequence,)) - 1 if node else -1
        for module in dict.fromkeys(self._timeline[position][1]):
            self.flop_counts[module][f"aten.{name}"] += count

    def get_total_flops(self) -> int:
        """The count of the whole block."""
        return self.flop_counts["Global"].total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """For each module's dotted name, and for "Global", the count of each op by its name."""
        return {module: dict(counts) for module, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """The counts as text, for modules that are nested at most `depth` deep."""
        total, rows = self.get_total_flops() or 1, []
        for module, counts in sorted(self.flop_counts.items(), key=lambda item: (item[0] != "Global", item[0])):
            if module.count(".") < (depth or self.depth):
                entries = {module: counts.total()} | {f" - {name}": count for name, count in counts.items()}
                rows += [[name, f"{count:,}", f"{count / total:.2%}"] for name, count in entries.items()]
        return text_table(["Module", "FLOP", "% Total"], rows)
