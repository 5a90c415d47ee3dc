"""Chooses layouts across layers: the temporaries around a convolution get their channels last.

Only strides change. A temporary keeps its layout if some kernel walks it in a way that the new one cannot express.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflow.core.shapes import Shape
from evenflow.core.strides import Strides
from evenflow.fusion.graph import Graph, Node, Ref, Slot, opcodes_of, programs_of
from evenflow.fusion.packing import FEWEST_COLUMNS, by_weight, is_depthwise_by_weight
from evenflow.runtime.interface import Access, Axis

_POINTWISE = ("map", "reduce", "normalize")  # the kernels whose operands all have one shape


class _Use(NamedTuple):
    """How a kernel walks an operand in memory."""

    node: Node
    ref: Ref
    shape: Shape
    strides: Strides

    @property
    def axes(self) -> list[tuple[int, int]]:
        return [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1 and stride]


class _Channels(NamedTuple):
    """A slot seen as [outer, size, stride], which is to become [outer, stride, size]."""

    stride: int
    size: int

    def moved(self, offset: int) -> int:
        rest, inner = divmod(offset, self.stride)
        outer, channel = divmod(rest, self.size)
        return (outer * self.stride + inner) * self.size + channel

    def allows(self, use: _Use) -> bool:
        """Whether each axis stays inside one of the three indices, so that it still has a stride afterwards."""
        inner, channel = use.ref.offset % self.stride, use.ref.offset // self.stride % self.size
        for size, stride in use.axes:
            if 0 < stride < self.stride:
                inner += (size - 1) * stride
            elif 0 < stride < self.stride * self.size and not stride % self.stride:
                channel += (size - 1) * stride // self.stride
            elif stride < 0 or stride % (self.stride * self.size):
                return False
        return inner < self.stride and channel < self.size


def with_channels_last(graph: Graph) -> Graph:
    nodes, fixed = list(graph.nodes), graph.outputs
    users: dict[Slot, set[int]] = defaultdict(set)
    for number, node in enumerate(nodes):
        fixed.update(() if _uses_of(node) else (*node.reads, *node.writes))
        for slot in (*node.reads, *node.writes):
            users[slot].add(number)

    chosen: dict[Slot, _Channels] = {}
    wishes = [wish for node in nodes for wish in _wishes_of(node)]
    while wishes:
        slot, stride = wishes.pop()
        if stride < 2 or slot in chosen or slot in fixed or not slot.is_temporary or slot.is_steady:
            continue
        channels = _channels_of(slot, [nodes[number] for number in users[slot]], stride)
        own = {number: _unflattened(nodes[number], channels) for number in users[slot]}
        uses = [use for node in own.values() for use in _uses_of(node) if use.ref.slot is slot]
        if not _can_move(uses, channels):
            continue
        chosen[slot] = channels
        for number, node in own.items():
            nodes[number] = node
        # The other operands of a pointwise kernel follow, or else it would have to transpose.
        for use in (each for each in uses if each.node.kernel in _POINTWISE):
            dims = [dim for dim, size in enumerate(use.shape) if size > 1 and use.strides[dim] == stride]
            wishes += [(other.ref.slot, other.strides[dim]) for other in _uses_of(use.node) for dim in dims]
    return graph._replace(nodes=[_moved(node, chosen) for node in nodes])


def _wishes_of(node: Node) -> Iterator[tuple[Slot, int]]:
    """The images of a convolution, each with the stride of its channels."""
    if is_depthwise_by_weight(node):
        (convolution,) = node.arguments
        yield node.operands[0].slot, convolution.image.strides[1]
        yield node.operands[2].slot, convolution.output.strides[1]
    elif product := by_weight(node):
        contraction, (out, left, *_) = product
        yield out.slot, min(axis.out for axis in contraction.columns)
        channels = max(contraction.depth, key=lambda axis: axis.left)
        if channels.size >= FEWEST_COLUMNS and not any(
            a.left == 1 and a.size >= FEWEST_COLUMNS for a in contraction.depth
        ):
            yield left.slot, channels.left


def _channels_of(slot: Slot, users: Sequence[Node], stride: int) -> _Channels:
    """The channels that have this stride. They end where the next larger stride begins."""
    uses = [use for node in users for use in _uses_of(node) if use.ref.slot is slot]
    axes = [axis for use in uses for axis in use.axes]
    least = stride * max([size for size, step in axes if step == stride], default=1)
    end = min([step for _, step in axes if step >= least], default=slot.nbytes // uses[0].ref.dtype.itemsize)
    return _Channels(stride, max(1, end // stride))


def _unflattened(node: Node, channels: _Channels) -> Node:
    """A map over contiguous tensors has one dimension. This gives it the three indices, if its length allows."""
    if node.kernel != "map" or len(shape := node.arguments[1]) != 1 or not shape[0] or shape[0] % channels.stride:
        return node
    count = min(channels.size, shape[0] // channels.stride)
    outer, rest = divmod(shape[0], count * channels.stride)
    steps = count * channels.stride, channels.stride, 1
    accesses = [
        [each._replace(strides=tuple(step * each.strides[0] for step in steps)) for each in group]
        for group in node.arguments[2:]
    ]
    return node if rest else Node("map", (node.arguments[0], (outer, count, channels.stride), *accesses), node.operands)


def _can_move(uses: Sequence[_Use], channels: _Channels) -> bool:
    slot, dtype, _ = uses[0].ref
    is_whole = channels.size > 1 and not slot.nbytes % (channels.stride * channels.size * dtype.itemsize)
    return is_whole and all(
        use.ref.dtype is dtype and channels.allows(use) and not _needs_its_rows(use) for use in uses
    )


def _needs_its_rows(use: _Use) -> bool:
    """Whether a norm runs along the operand's contiguous dimension."""
    dims = use.node.arguments[3] if use.node.kernel == "normalize" else ()
    return any(use.strides[dim] == 1 < use.shape[dim] for dim in dims)


def _uses_of(node: Node) -> list[_Use]:
    """The uses of its operands in memory, or none if its strides cannot be changed."""
    walks: list[tuple[Shape, Strides]] = []
    if node.kernel in _POINTWISE and not any("displaced" in opcodes_of(each) for each in programs_of(node.arguments)):
        walks = [(node.arguments[1 + (node.kernel == "normalize")], each.strides) for each in _accesses(node.arguments)]
    elif node.kernel == "fused_contract":
        shape, *strides = zip(*(axis for index in node.arguments[0][1:] for axis in index), strict=True)
        walks = [(shape, each) for each in strides]
    elif is_depthwise_by_weight(node):
        _, shape, slides, image, weight, output, bias = node.arguments[0]
        taps, positions = zip(*((each.taps, each.positions) for each in slides), strict=True)
        shapes = shape, (shape[1], *taps), (*shape[:2], *positions), shape[1:2]
        walks = [(own, each.strides) for own, each in zip(shapes, (image, weight, output, bias), strict=True) if each]
    return [_Use(node, ref, *walk) for ref, walk in zip(node.operands, walks, strict=False) if type(ref) is Ref]


def _accesses(value: Any) -> list[Access]:
    """Those among a kernel's arguments, which are in the order of its operands."""
    if isinstance(value, Access):
        return [value]
    return [each for part in value for each in _accesses(part)] if isinstance(value, list | tuple) else []


def _moved(node: Node, chosen: dict[Slot, _Channels]) -> Node:
    moves = [chosen.get(each.slot) if type(each) is Ref else None for each in node.operands]
    if not any(moves):
        return node
    upcoming = iter(moves)

    def rewritten(value: Any) -> Any:
        if isinstance(value, Access):
            move = next(upcoming)
            return value._replace(strides=tuple(map(move.moved, value.strides))) if move else value
        if isinstance(value, Axis):
            steps = zip([*moves, None], value[1:], strict=False)
            return Axis(value.size, *(move.moved(step) if move else step for move, step in steps))
        if not isinstance(value, list | tuple):
            return value
        return getattr(value, "_make", tuple)(map(rewritten, value))

    pairs = zip(node.operands, moves, strict=True)
    operands = [each._replace(offset=move.moved(each.offset)) if move else each for each, move in pairs]
    return Node(node.kernel, rewritten(node.arguments), operands)
