"""A graph that is ready to run: the passes in their order, and what a run does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from evenflow.engine.tensor import Tensor, as_view_of, wrap_buffer
from evenflow.fusion.chains import Chains, launch_of
from evenflow.fusion.derived import Derived, mark_steady
from evenflow.fusion.fusing import hoisted, with_epilogues, with_maps_merged
from evenflow.fusion.graph import Graph, Slot, without_dead_nodes
from evenflow.fusion.layouts import with_channels_last
from evenflow.fusion.packing import with_packed_weights
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Buffer, Strided
from evenflow.runtime.observer import settle_all


def _optimised(graph: Graph) -> Graph:
    graph = mark_steady(without_dead_nodes(graph))
    if backend_of(graph.device).panel_width():
        packed = with_packed_weights(with_channels_last(graph))
        # A tuned kernel may turn down its new strides.
        if all(
            launch_of(node, graph.device) for node in packed.nodes if node.kernel in ("fused_contract", "normalize")
        ):
            graph = mark_steady(packed)
    return mark_steady(with_epilogues(mark_steady(hoisted(with_maps_merged(graph)))))


class Executable:
    def __init__(self, graph: Graph) -> None:
        inputs = {each: number for number, each in enumerate(graph.inputs)}
        self._results = [(inputs.get(ref._replace(offset=0)), ref, meta) for ref, meta in graph.results]
        self._derived = Derived(_optimised(graph))
        self._kernels = Counter(node.kernel for node in self._derived.rest.nodes)
        self._chains = Chains(self._derived.rest)

    def summary(self, launches: int) -> str:
        """What became of that many launches."""
        count, size = self._kernels.total(), self._chains.arena_bytes
        first = f"{launches} launches became {count}, with {size:,} bytes of temporaries."
        return "\n".join([first, *(f"{count:6} {kernel}" for kernel, count in self._kernels.most_common())])

    def launch(self, inputs: Sequence[Any]) -> dict[Slot, Buffer] | None:
        """Run the kernels. Returns the new buffers, or None if a kernel reported a fault."""
        derived = self._derived.values(inputs)
        return None if derived is None else self._chains.run([*inputs, *derived])

    def run(self, inputs: Sequence[Tensor], snapshots: Sequence[Strided]) -> list[Tensor] | None:
        """The results, or None if a kernel reported a fault. The snapshots of the inputs have the graph's metas."""
        settle_all()
        if (buffers := self.launch(snapshots)) is None:
            return None
        results: list[Tensor] = []
        firsts: dict[int, Tensor] = {}
        for input, (slot, _, offset), meta in self._results:
            if input is not None:
                view = wrap_buffer(snapshots[input]._buffer, meta, snapshots[input]._offset + offset)
                results.append(as_view_of(inputs[input], view))
                continue
            results.append(result := wrap_buffer(buffers.get(slot, slot.buffer), meta, offset))
            # Results that share memory share a version counter, so that autograd notices a write to any of them.
            if (first := firsts.setdefault(id(result._buffer), result)) is not result:
                result._writes = first._write_counter()
        return results
