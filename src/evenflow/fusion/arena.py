"""Memory planning: each temporary of a graph gets an offset in one buffer, which others use before and after it."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Sequence

from evenflow.core.shapes import ceil_div
from evenflow.fusion.graph import Node, Ref, Slot, covers, opcodes_of

_ALIGNMENT = 64


def planned_arena(nodes: Sequence[Node], kept: Collection[Slot]) -> tuple[dict[Slot, int], int]:
    """The byte offset of each temporary that is not `kept`, and the size of the arena.

    A temporary takes the lowest gap that fits, so the same few addresses are used again while they are in the cache.
    """
    last_use = {slot: node for node in nodes for slot in (*node.reads, *node.writes)}
    offsets: dict[Slot, int] = {}
    taken: list[tuple[int, int]] = []  # the ranges in use, in order
    size = 0
    for node in nodes:
        used = dict.fromkeys(slot for slot in (*node.reads, *node.writes) if slot.is_temporary and slot not in kept)
        dying = [slot for slot in used if last_use[slot] is node]
        for slot in (slot for slot in used if slot not in offsets):
            if old := next((each for each in dying if each in offsets and _may_overwrite(node, slot, each)), None):
                offsets[slot] = offsets[old]
                dying.remove(old)
                continue
            offsets[slot] = start = _lowest_gap(taken, _padded(slot))
            bisect.insort(taken, (start, start + _padded(slot)))
            size = max(size, start + _padded(slot))
        for slot in dying:
            taken.remove((offsets[slot], offsets[slot] + _padded(slot)))
    return offsets, size


def _padded(slot: Slot) -> int:
    return ceil_div(slot.nbytes, _ALIGNMENT) * _ALIGNMENT


def _lowest_gap(taken: Sequence[tuple[int, int]], size: int) -> int:
    start = 0
    for first, end in taken:
        if first - start >= size:
            break
        start = end
    return start


def _may_overwrite(node: Node, new: Slot, old: Slot) -> bool:
    """Whether the node is a map that reads each element of `old` only at the point where it writes that of `new`."""
    if node.kernel != "map" or node.writes != [new] or new is old or new.nbytes != old.nbytes:
        return False
    program, shape, (out,), inputs = node.arguments
    reads = [
        pair for pair in zip(inputs, node.operands[1:], strict=True) if type(pair[1]) is Ref and pair[1].slot is old
    ]
    is_pointwise = all(access == out and not ref.offset for access, ref in reads)
    return is_pointwise and covers(shape, out, node.operands[0]) and "displaced" not in opcodes_of(program)
