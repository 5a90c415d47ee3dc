"""Values that follow from weights and constants alone, such as a packed weight, a norm's factor or a causal mask.

Each is computed once, and again after a write to one of its sources. Graphs for other shapes share it.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from evenflow.core.meta import packed_meta
from evenflow.engine.tensor import Tensor
from evenflow.fusion.chains import Chains, tensor_at
from evenflow.fusion.graph import Argument, Graph, Ref, Slot, without_dead_nodes, writers_of
from evenflow.runtime.interface import Buffer
from evenflow.runtime.tracking import notes_on, version_of

# A value that is far larger than its sources is cheaper to compute again than to keep.
_MAX_GROWTH, _ALLOWANCE = 4, 1 << 20

_SHARED: weakref.WeakValueDictionary[Hashable, Buffer] = weakref.WeakValueDictionary()


def mark_steady(graph: Graph) -> Graph:
    """Set `is_steady` on each temporary that is computed from steady slots alone."""
    writers, read = writers_of(graph.nodes), set[Slot]()
    # A check whose result nothing reads has to stay in the graph.
    candidates = {slot for node in graph.nodes for slot in node.reads} - graph.outputs
    for node in graph.nodes:
        read.update(node.reads)
        for slot in (each for each in node.writes if each.is_temporary):
            slot.is_steady = False
        if any(writers[each][-1] is not node or each in read or each not in candidates for each in node.writes):
            continue
        own = [each for slot in node.writes for each in writers[slot]]
        sources = {slot for each in own for slot in each.reads}
        limit = _MAX_GROWTH * sum(slot.nbytes for slot in sources) + _ALLOWANCE
        is_closed = all(each.writes == node.writes and Argument not in map(type, each.operands) for each in own)
        if is_closed and all(slot.is_steady for slot in sources) and all(each.nbytes <= limit for each in node.writes):
            for slot in node.writes:
                slot.is_steady = True
    return graph


class _Recipe(NamedTuple):
    """How one derived value is computed."""

    key: Hashable  # equal for the same computation in another graph
    sources: Sequence[int]
    chains: Chains


class Derived:
    """The derived values of a graph. `rest` is the graph without their nodes, which takes them as further inputs."""

    def __init__(self, graph: Graph) -> None:
        steady = {node for node in graph.nodes if all(slot.is_steady and slot.is_temporary for slot in node.writes)}
        nodes, own = ([node for node in graph.nodes if (node in steady) is side] for side in (False, True))
        refs = [each._replace(offset=0) for node in nodes for each in node.operands if type(each) is Ref]
        wanted = list(dict.fromkeys(ref for ref in refs if ref.slot.is_steady and ref.slot.is_temporary))
        self._device, self._wanted, self._given = graph.device, wanted, {ref: n for n, ref in enumerate(graph.inputs)}
        self._sources: dict[Ref, int] = {}
        self._recipes = [self._recipe(graph._replace(inputs=(), nodes=own), ref) for ref in wanted]
        self._held = [None if ref.slot.is_input else tensor_at(ref, graph.device) for ref in self._sources]
        self._positions = [self._given.get(ref, 0) for ref in self._sources]
        self._without_sources: dict[str, Any] = {}
        for ref in wanted:
            ref.slot.is_input = True
        self.rest = graph._replace(inputs=[*graph.inputs, *wanted], nodes=nodes)

    def _recipe(self, graph: Graph, result: Ref) -> _Recipe:
        results = [(result, packed_meta(result.dtype, (), graph.device))]
        graph = without_dead_nodes(graph._replace(results=results), keeps_faults=False)
        refs = dict.fromkeys(x._replace(offset=0) for node in graph.nodes for x in node.operands if type(x) is Ref)
        sources = [ref for ref in refs if not ref.slot.is_temporary]
        numbers = {slot: n for n, slot in enumerate(dict.fromkeys(ref.slot for ref in refs))}

        def key_of(value: Any) -> Hashable:
            if type(value) is Ref:
                return numbers[value.slot], value.slot.nbytes, *value[1:]
            if isinstance(value, list | tuple):
                return tuple(map(key_of, value))
            return repr(value) if isinstance(value, float) else value  # which tells -0.0 from 0.0

        key = key_of([result, *[(node.kernel, node.arguments, node.operands) for node in graph.nodes]])
        chains = Chains(graph._replace(inputs=[ref for ref in sources if ref.slot.is_input]))
        return _Recipe(key, [self._sources.setdefault(ref, len(self._sources)) for ref in sources], chains)

    def values(self, inputs: Sequence[Any]) -> Sequence[Tensor] | None:
        """The further inputs of `rest`, or None if a kernel reported a fault."""
        sources = [inputs[n] if held is None else held for n, held in zip(self._positions, self._held, strict=True)]
        # The slices of a storage share one version.
        versions = [(version_of(each._buffer), id(each._buffer), each._offset) for each in sources]
        # They are kept with a weight, so that they are freed with the model as well as with this object.
        notes = notes_on(sources[-1]._buffer) if sources else self._without_sources
        kept = notes.get("derived") or notes.setdefault("derived", weakref.WeakKeyDictionary())
        found: tuple[object, Sequence[Tensor]] = kept.get(self, (None, ()))
        if found[0] == versions:
            return found[1]
        values = []
        for ref, (key, numbers, chains) in zip(self._wanted, self._recipes, strict=True):
            full_key = self._device, key, *[versions[n] for n in numbers]
            if (buffer := _SHARED.get(full_key)) is None:
                if (made := chains.run([sources[n] for n in numbers if self._held[n] is None])) is None:
                    return None
                buffer = _SHARED[full_key] = made[ref.slot]
            values.append(tensor_at(ref, self._device, buffer))
        kept[self] = versions, values
        return values
