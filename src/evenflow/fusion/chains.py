"""Turns a graph into chains of launches. A run allocates its own arena and results, so threads can share the chains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from evenflow.core.devices import Device
from evenflow.core.meta import packed_meta
from evenflow.engine.tensor import Tensor, wrap_buffer
from evenflow.fusion.arena import planned_arena
from evenflow.fusion.graph import Argument, Graph, Node, Ref, Slot
from evenflow.runtime import backend_of
from evenflow.runtime.interface import MAX_OPERANDS, Buffer, Launch, Place, Step


def tensor_at(ref: Ref, device: Device, buffer: Buffer | None = None) -> Tensor:
    """An operand for a launch, in the buffer that the slot holds unless another is given."""
    return wrap_buffer(ref.slot.buffer if buffer is None else buffer, packed_meta(ref.dtype, (), device), ref.offset)


def launch_of(node: Node, device: Device) -> Launch | None:
    """The node's launch, or None if it is a tuned kernel that does not suit its strides."""
    node.launch = node.launch or getattr(backend_of(device), node.kernel)(*node.arguments)
    return node.launch


class Chains:
    """A run's arguments are the inputs, a tensor for each dtype of each new buffer, and the fixed ones."""

    def __init__(self, graph: Graph) -> None:
        backend = backend_of(graph.device)
        self._kept = kept = list(dict.fromkeys(ref.slot for ref, _ in graph.results if ref.slot.is_temporary))
        offsets, self.arena_bytes = planned_arena(graph.nodes, set(kept))
        self._allocators = [backend.allocator(size) for size in (self.arena_bytes, *(slot.nbytes for slot in kept))]
        homes = dict.fromkeys(offsets, 0) | {slot: number for number, slot in enumerate(kept, 1)}
        refs = [each for node in graph.nodes for each in node.operands if type(each) is Ref]
        new = list(dict.fromkeys((homes[ref.slot], ref.dtype) for ref in refs if ref.slot in homes))
        self._new = [(home, packed_meta(dtype, (), graph.device)) for home, dtype in new]
        self._fixed: list[Any] = []
        numbers: dict[object, int] = {each: number for number, each in enumerate([*graph.inputs, *new])}

        def place_of(operand: Any) -> Place:
            if type(operand) is Argument:
                return Place(numbers[operand])
            if type(operand) is Ref and operand.slot.is_input:
                return Place(numbers[operand._replace(offset=0)], operand.offset)
            if type(operand) is Ref and operand.slot in homes:
                start = offsets.get(operand.slot, 0) // operand.dtype.itemsize
                return Place(numbers[homes[operand.slot], operand.dtype], start + operand.offset)
            self._fixed.append(tensor_at(operand, graph.device) if type(operand) is Ref else operand)
            return Place(len(numbers) + len(self._fixed) - 1)

        steps = [Step(cast(Launch, launch_of(n, graph.device)), list(map(place_of, n.operands))) for n in graph.nodes]
        self._chains = [(backend.chain(own, len(taken)), taken) for own, taken in _in_chains(steps)]

    def run(self, inputs: Sequence[Any]) -> dict[Slot, Buffer] | None:
        """Run the kernels. Returns the new buffers of the results, or None if a kernel reported a fault."""
        buffers = [allocate() for allocate in self._allocators]
        arguments = [*inputs, *[wrap_buffer(buffers[home], meta, 0) for home, meta in self._new], *self._fixed]
        for chain, numbers in self._chains:
            if chain(*[arguments[number] for number in numbers]):
                return None
        return dict(zip(self._kept, buffers[1:], strict=True))


def _in_chains(steps: Sequence[Step]) -> list[tuple[list[Step], list[int]]]:
    """The steps in runs that a chain has enough arguments for, each with the numbers of the arguments that it takes."""
    chains: list[tuple[list[Step], dict[int, int]]] = []
    for launch, places in steps:
        if not chains or len(chains[-1][1]) + len(places) > MAX_OPERANDS:
            chains.append(([], {}))
        own, numbers = chains[-1]
        own.append(
            Step(launch, [Place(numbers.setdefault(number, len(numbers)), offset) for number, offset, _ in places])
        )
    return [(own, list(numbers)) for own, numbers in chains]
