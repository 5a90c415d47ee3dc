"""Fusion, by substituting one kernel's formula into another's. Each value is still rounded where it was before."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from evenflow.core import strides
from evenflow.core.shapes import Shape
from evenflow.engine.dispatch import plans
from evenflow.formula.expr import Expr, constant
from evenflow.formula.program import Program
from evenflow.fusion.graph import Argument, Graph, Node, Ref, Slot, covers, opcodes_of, substituted, writers_of
from evenflow.runtime.interface import Access, Source
from evenflow.runtime.shared.dims import Dim, coalesced, dims_of

# Past these sizes, a kernel is slow to compile and runs out of registers.
_MAX_NODES, _MAX_OPERANDS, _MAX_EPILOGUE_NODES = 160, 24, 100
_LEAST_REUSE = 16  # how often a value must be repeated for a kernel of its own to pay
_NOT_PLAIN = frozenset({"guard", "loop", "displaced", "libm"})

_PROGRAMS: dict[str, Program] = plans.new_cache()

_Operand = tuple[Access, Any]


def with_maps_merged(graph: Graph) -> Graph:
    """The graph with each map merged with the maps that only it reads."""
    return _merged(graph, _into_map)


def with_epilogues(graph: Graph) -> Graph:
    """The graph with each map merged into the product that only it reads."""
    return _merged(graph, lambda *pair: _into_packed(*pair) or _into_epilogue(*pair))


def _merged(graph: Graph, merge: Callable[[Node, Node, Slot], Node | None]) -> Graph:
    nodes: list[Node | None] = list(graph.nodes)
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    writes = {slot: [numbers[node] for node in own] for slot, own in writers_of(graph.nodes).items()}
    readers: dict[Slot, set[int]] = defaultdict(set, {slot: {len(nodes)} for slot in graph.outputs})
    for number, node in enumerate(graph.nodes):
        for slot in node.reads:
            readers[slot].add(number)

    def absorb(number: int, node: Node) -> Node | None:
        for slot in node.reads:
            source = writes[slot][0] if len(writes.get(slot, ())) == 1 and readers[slot] == {number} else number
            producer = nodes[source] if source < number else None
            # The producer will run later than it did, so nothing may write to its inputs after it.
            is_movable = producer and all(writes.get(each, [-1])[-1] < source for each in producer.reads)
            is_kept = slot.is_steady and not node.writes[0].is_steady and producer and producer.reads
            if producer and is_movable and not is_kept and (merged := merge(producer, node, slot)):
                for each in producer.reads:
                    readers[each] = readers[each] - {source} | {number}
                nodes[source], nodes[number] = None, merged
                return merged
        return None

    for number, current in enumerate(nodes):
        while current and current.kernel == "map":
            current = absorb(number, current)
    return graph._replace(nodes=[node for node in nodes if node])


def _side_by_side(first_shape: Shape, theirs: Sequence[_Operand], consumer: Node) -> tuple[list[Dim], list[int]] | None:
    """Dimensions with the strides of a map's operands and then of its producer's, whose output is the first of those.

    They come with the positions of the map's operands that are that output.
    """
    (program, shape, outputs, _), ours = consumer.arguments, _operands_of(consumer)
    uses = [n for n, (_, each) in enumerate(ours) if type(each) is Ref and each.slot is theirs[0][1].slot]
    if (
        len(theirs) + len(ours) > _MAX_OPERANDS
        or any(node.opcode == "displaced" and node.detail + len(outputs) in uses for node in program.nodes)
        or len({ours[n] for n in uses}) > 1
        or ours[uses[0]][1] != theirs[0][1]
        or not (covers(first_shape, *theirs[0]) and covers(shape, *ours[uses[0]]))
    ):
        return None
    dims = _zipped(_dims_by(uses[0], shape, ours), _dims_by(0, first_shape, theirs))
    return None if dims is None else (dims, uses)


def _along(dims: Sequence[Dim], operands: Sequence[_Operand]) -> list[_Operand]:
    return [(a._replace(strides=tuple(dim.strides[n] for dim in dims)), each) for n, (a, each) in enumerate(operands)]


def _into_map(producer: Node, consumer: Node, slot: Slot) -> Node | None:
    if producer.kernel != "map" or len(producer.writes) > 1 or producer.can_fault:
        return None
    (first, first_shape, *_), (second, _, outputs, _) = producer.arguments, consumer.arguments
    theirs = _operands_of(producer)
    if len(first.nodes) + len(second.nodes) > _MAX_NODES or not (found := _side_by_side(first_shape, theirs, consumer)):
        return None
    dims, uses = found
    both = _along(dims, _operands_of(consumer) + theirs)

    def formula(*values: Expr) -> list[Expr]:
        count = len(second.inputs)
        (result,) = substituted(first, values[count + 1 :])
        return substituted(second, [result if n + len(outputs) in uses else values[n] for n in range(count)])

    return _map_node(tuple(dim.size for dim in dims), both[: len(outputs)], both[len(outputs) :], formula)


def _suits_an_epilogue(node: Node) -> bool:
    program, _, _, inputs = node.arguments
    is_plain = opcodes_of(program).isdisjoint(_NOT_PLAIN) and Argument not in map(type, node.operands)
    is_small = len(program.outputs) == 1 and len(program.nodes) <= _MAX_EPILOGUE_NODES
    return is_plain and is_small and all(access.source is not Source.POSITION for access in inputs)


def _into_packed(producer: Node, consumer: Node, slot: Slot) -> Node | None:
    if producer.kernel != "packed_contract" or not _suits_an_epilogue(consumer):
        return None
    (product,), ours = producer.arguments, _operands_of(consumer)
    # The weight's stride marks the columns among the dimensions.
    marker = Access(product.left.dtype, (*[0] * (len(product.shape) - 1), 1))
    theirs = list(zip([product.out, product.left, marker, *product.others], producer.operands, strict=True))
    if not (found := _side_by_side(product.shape, theirs, consumer)):
        return None
    dims, uses = coalesced(found[0]), found[1]
    both = _along(dims, ours + theirs)
    out, inputs, (_, left, weight, *others) = both[0], both[1 : len(ours)], both[len(ours) :]
    tensors = list(dict.fromkeys(others + [x for n, x in enumerate(inputs, 1) if type(x[1]) is Ref and n not in uses]))
    is_whole = dims[-1].size == product.shape[-1] and out[0].strides[-1] == weight[0].strides[-1] == 1
    if not is_whole or any(access.strides[-1] not in (0, 1) for access, _ in tensors):
        return None

    def finish(total: Expr, *values: Expr) -> list[Expr]:
        loaded = dict(zip(tensors, values, strict=True))
        (result,) = substituted(product.finish, [total, *map(loaded.get, others)])
        given = [
            loaded.get((access, x), result) if type(x) is Ref else constant(x, access.dtype) for access, x in inputs
        ]
        return substituted(consumer.arguments[0], given)

    program = _shared(Program(finish, [product.left.dtype, *(access.dtype for access, _ in tensors)]))
    shape, accesses = tuple(dim.size for dim in dims), tuple(access for access, _ in tensors)
    product = product._replace(finish=program, shape=shape, out=out[0], left=left[0], others=accesses)
    return Node(producer.kernel, (product,), [each for _, each in (out, left, weight, *tensors)])


def _into_epilogue(producer: Node, consumer: Node, slot: Slot) -> Node | None:
    program, shape, *_ = consumer.arguments
    out, *inputs = _operands_of(consumer)
    tensors = {each for each in inputs if each[0].source is Source.MEMORY}
    if (
        producer.kernel not in ("fused_contract", "int8_linear")
        or not _suits_an_epilogue(consumer)
        or tensors != {(out[0], producer.operands[0])}
        or not (covers(shape, *out) and covers(shape, out[0], producer.operands[0]))
    ):
        return None
    *others, settings = producer.arguments

    def finish(total: Expr) -> list[Expr]:
        (value,) = substituted(settings.finish, [total])
        return substituted(program, [value if type(x) is Ref else constant(x, access.dtype) for access, x in inputs])

    settings = settings._replace(finish=_shared(Program(finish, settings.finish.inputs)))
    return Node(producer.kernel, (*others, settings), [out[1], *producer.operands[1:]])


def hoisted(graph: Graph) -> Graph:
    """The graph with a kernel for each value that a map computes many times over, as batch norm does its factor."""
    return graph._replace(nodes=[each for node in graph.nodes for each in _with_invariants_apart(node)])


def _with_invariants_apart(node: Node) -> list[Node]:
    if node.kernel != "map" or not opcodes_of(node.arguments[0]).isdisjoint(_NOT_PLAIN - {"libm"}):
        return [node]
    (program, shape, outputs, _), operands = node.arguments, _operands_of(node)
    inputs = operands[len(outputs) :]
    varies: dict[Expr, frozenset[int]] = {}  # the dimensions along which a value does
    for value in program.nodes:
        steps = inputs[value.detail][0].strides if value.opcode == "input" else ()
        own_dims = frozenset(dim for dim, step in enumerate(steps) if step)
        varies[value] = own_dims.union(*[varies[each] for each in value.operands])

    def is_repeated(value: Expr) -> bool:
        return math.prod(shape[dim] for dim in varies[value]) * _LEAST_REUSE <= math.prod(shape)

    used = {each: None for value in program.nodes if not is_repeated(value) for each in value.operands}
    roots = [each for each in used if is_repeated(each) and varies[each] and each.opcode not in ("input", "convert")]
    nodes, stored = [], []
    for root in roots:
        own = tuple(size if dim in varies[root] else 1 for dim, size in enumerate(shape))
        access = Access(root.dtype, strides.broadcast_strides(own, strides.contiguous(own), shape))
        stored.append((access, Ref(Slot(math.prod(own) * root.dtype.itemsize), root.dtype)))
        part = Program(lambda *_: root, program.inputs)  # noqa: B023
        nodes.append(_map_node(own, stored[-1:], inputs, lambda *values: substituted(part, values)))  # noqa: B023

    def rest(*values: Expr) -> list[Expr]:
        return substituted(program, values, dict(zip(roots, values[len(inputs) :], strict=True)))

    return [*nodes, _map_node(shape, operands[: len(outputs)], inputs + stored, rest)] if roots else [node]


def _operands_of(node: Node) -> list[_Operand]:
    """The outputs and the inputs of a map."""
    return list(zip([*node.arguments[2], *node.arguments[3]], node.operands, strict=True))


def _dims_by(lead: int, shape: Shape, operands: Sequence[_Operand]) -> list[Dim]:
    return coalesced(dims_of(shape, [access for access, _ in operands], range(len(shape))), lead)


def _zipped(first: list[Dim], second: list[Dim]) -> list[Dim] | None:
    """Dimensions that walk two loop nests of one volume side by side, or None if their sizes do not divide."""
    joined = []
    while first:
        pair = first.pop(), second.pop()
        size = min(pair[0].size, pair[1].size)
        joined.append(Dim(size, pair[0].strides + pair[1].strides))
        for dims, dim in zip((first, second), pair, strict=True):
            if dim.size % size:
                return None
            if dim.size > size:
                dims.append(Dim(dim.size // size, tuple(step * size for step in dim.strides)))
    return joined[::-1]


def _map_node(
    shape: Shape, outputs: Sequence[_Operand], inputs: Sequence[_Operand], formula: Callable[..., Sequence[Expr]]
) -> Node:
    """A map that loads only the inputs that the formula uses, and each of those once."""
    draft = Program(formula, [access.dtype for access, _ in inputs])
    # Equal numbers stay apart, or the kernel would depend on their values.
    firsts = [inputs.index(each) if type(each[1]) is Ref else n for n, each in enumerate(inputs)]
    kept = sorted({firsts[node.detail] for node in draft.nodes if node.opcode in ("input", "displaced")})

    def renumbered(*values: Expr) -> list[Expr]:
        return substituted(draft, [values[kept.index(n)] if n in kept else None for n in firsts])

    program = _shared(Program(renumbered, [inputs[n][0].dtype for n in kept]))
    accesses, operands = zip(*outputs, *[inputs[n] for n in kept], strict=True)
    return Node("map", (program, shape, accesses[: len(outputs)], accesses[len(outputs) :]), operands)


def _shared(program: Program) -> Program:
    """One object for equal programs, such as those of a model's layers. Backends cache their work by identity."""
    return _PROGRAMS.get(repr(program)) or plans.remember(_PROGRAMS, repr(program), program)
