"""A graph of kernels: launches in the order that they run, and the slots of memory that they read and write."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenflow.core import strides
from evenflow.core.devices import Device
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta
from evenflow.core.shapes import Shape
from evenflow.formula.expr import Expr
from evenflow.formula.program import Fold, Program, program_cache
from evenflow.runtime.interface import Access, Buffer, Launch, origin_of, written_positions


@dataclass(eq=False)
class Slot:
    """A block of memory: an input, a buffer that the graph holds and only reads, or else a temporary."""

    nbytes: int
    is_input: bool = False
    buffer: Buffer | None = None
    is_steady: bool = False  # whether it seldom or never changes between runs, as a weight or a constant

    @property
    def is_temporary(self) -> bool:
        return not self.is_input and self.buffer is None


class Ref(NamedTuple):
    """An operand in memory. The offset counts elements."""

    slot: Slot
    dtype: DType
    offset: int = 0


class Argument:
    """An operand that is a number, and that each run gives anew."""


@dataclass(eq=False)
class Node:
    """One launch of `backend.<kernel>(*arguments)`. An operand that is no `Ref` or `Argument` is passed as it is."""

    kernel: str
    arguments: tuple[Any, ...]
    operands: Sequence[Any]
    launch: Launch | None = None  # None until it is planned

    @functools.cached_property
    def writes(self) -> list[Slot]:
        return [self.operands[position].slot for position in written_positions(self.kernel, self.arguments)]

    @functools.cached_property
    def reads(self) -> list[Slot]:
        written = () if self.kernel in ("scatter", "chain") else written_positions(self.kernel, self.arguments)
        return [each.slot for n, each in enumerate(self.operands) if type(each) is Ref and n not in written]

    @functools.cached_property
    def can_fault(self) -> bool:
        return _can_fault(self.kernel, self.arguments)


class Graph(NamedTuple):
    device: Device
    inputs: Sequence[Ref | Argument]
    nodes: Sequence[Node]
    results: Sequence[tuple[Ref, Meta]]

    @property
    def outputs(self) -> set[Slot]:
        """The slots whose elements are seen after a run."""
        return {ref.slot for ref, _ in self.results} | {each.slot for each in self.inputs if type(each) is Ref}


def flattened(launch: Launch, operands: Sequence[Any]) -> Iterator[tuple[Launch, Sequence[Any]]]:
    """The launch, or its steps if it is a chain that runs once. An operand in memory is a tuple with an `offset`."""
    kernel, arguments = origin_of(launch)
    if kernel != "chain" or arguments[2:] not in ((), (1,)):
        yield launch, operands
        return
    for step, places in arguments[0]:
        yield from flattened(step, [_moved(operands[argument], offset) for argument, offset, _ in places])


def _moved(operand: Any, distance: int) -> Any:
    return operand._replace(offset=operand.offset + distance) if distance else operand


def _can_fault(kernel: str, arguments: Sequence[Any]) -> bool:
    if kernel == "chain":
        return any(_can_fault(*origin_of(launch)) for launch, _ in arguments[0])
    return any("guard" in opcodes_of(each) for each in programs_of(arguments))


def programs_of(value: Any) -> list[Program]:
    """Those among a kernel's arguments that read its operands."""
    if isinstance(value, Program | Fold):
        return [value.element if isinstance(value, Fold) else value]
    return [each for part in value for each in programs_of(part)] if isinstance(value, list | tuple) else []


@program_cache
def opcodes_of(program: Program) -> frozenset[str]:
    return frozenset(node.opcode for node in program.nodes)


def covers(shape: Shape, access: Access, ref: Ref) -> bool:
    """Whether an operand visits each element of its slot once."""
    is_whole = math.prod(shape) * ref.dtype.itemsize == ref.slot.nbytes and not ref.offset
    return is_whole and strides.is_dense(shape, access.strides)


def writers_of(nodes: Iterable[Node]) -> dict[Slot, list[Node]]:
    writers = defaultdict(list)
    for node in nodes:
        for slot in node.writes:
            writers[slot].append(node)
    return writers


def without_dead_nodes(graph: Graph, keeps_faults: bool = True) -> Graph:
    needed, nodes = graph.outputs, []
    for node in reversed(graph.nodes):
        if (keeps_faults and node.can_fault) or not needed.isdisjoint(node.writes):
            needed.update(node.reads)
            nodes.append(node)
    return graph._replace(nodes=nodes[::-1])


def substituted(program: Program, inputs: Sequence[Any], known: dict[Expr, Expr] | None = None) -> list[Expr]:
    """The program's results, with these expressions for its inputs and for the `known` nodes."""
    made = dict(known or {})
    for node in program.nodes:
        if node.opcode == "input":
            made[node] = inputs[node.detail]
        elif node not in made:
            detail = inputs[node.detail].detail if node.opcode == "displaced" else node.detail
            made[node] = Expr(node.opcode, node.dtype, *[made[each] for each in node.operands], detail=detail)
    return [made[result] for result in program.results]
