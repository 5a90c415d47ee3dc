"""How elements lie in memory. Strides count elements, and results get the strides that PyTorch gives them."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any

from evenflow.core.shapes import Shape

Strides = tuple[int, ...]


class MemoryFormat(enum.Enum):
    """An order of dimensions in memory."""

    contiguous_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()
    preserve_format = enum.auto()

    __hash__ = object.__hash__  # it is part of many cache keys, and Enum's own hash runs slowly, in Python

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.name  # stored as the global `evenflow.<name>`


class Layout(enum.Enum):
    """How a tensor stores its elements."""

    strided = enum.auto()
    sparse_coo = enum.auto()

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.name  # stored as the global `evenflow.<name>`


_CONTIGUOUS = MemoryFormat.contiguous_format
CHANNELS_LAST_BY_RANK = {4: MemoryFormat.channels_last, 5: MemoryFormat.channels_last_3d}


def packed(shape: Sequence[int], fastest_first: Iterable[int]) -> Strides:
    """Strides without gaps, for dimensions in the given order."""
    strides, step = [0] * len(shape), 1
    for dim in fastest_first:
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


def contiguous(shape: Sequence[int]) -> Strides:
    return packed(shape, range(len(shape) - 1, -1, -1))


def channels_last_order(ndim: int) -> Shape:
    return (1, *range(ndim - 1, 1, -1), 0)


def in_format(op: str, shape: Sequence[int], memory_format: MemoryFormat) -> Strides:
    if memory_format is _CONTIGUOUS:
        return contiguous(shape)
    if memory_format is not CHANNELS_LAST_BY_RANK.get(len(shape)):
        raise RuntimeError(
            f"{op}: {memory_format} does not apply to {len(shape)} dimensions; "
            "channels_last takes 4, channels_last_3d 5 and contiguous_format any number"
        )
    return packed(shape, channels_last_order(len(shape)))


def equivalent(shape: Sequence[int], first: Strides, second: Strides) -> bool:
    """Whether the two sets of strides give every element the same offset."""
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True))


def is_dense(shape: Sequence[int], strides: Strides) -> bool:
    """Whether the elements fill a block of memory, in any order, with no gap or overlap."""
    return equivalent(shape, strides, packed(shape, sorted(range(len(shape)), key=strides.__getitem__)))


def may_overlap(shape: Sequence[int], strides: Strides) -> bool:
    """Whether two elements might share an offset.

    They cannot if each stride is greater than the extent that the smaller strides cover.
    """
    extent = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= extent:
            return 0 not in shape
        extent += (size - 1) * stride
    return False


def suggested_format(shape: Sequence[int], strides: Strides) -> MemoryFormat:
    """The memory format of an image op's result: channels last only if the strides are unambiguously so."""
    if len(shape) not in CHANNELS_LAST_BY_RANK or not 0 < strides[1] <= strides[-1] or 0 in shape:
        return _CONTIGUOUS
    extent = 0
    for dim in channels_last_order(len(shape)):
        if strides[dim] < extent or (dim == 0 and extent == strides[1]):
            return MemoryFormat.contiguous_format
        extent = strides[dim] * shape[dim]
    return CHANNELS_LAST_BY_RANK[len(shape)]


def broadcast_strides(shape: Sequence[int], strides: Strides, target: Sequence[int]) -> Strides:
    """The strides that read a tensor as if it had the `target` shape."""
    added = len(target) - len(shape)
    kept = zip(shape, strides, tuple(target)[added:], strict=True)
    return (0,) * added + tuple([stride if size == wanted else 0 for size, stride, wanted in kept])


def following(shape: Sequence[int], operands: Sequence[Strides]) -> Strides:
    """Dense strides whose dimensions are in the same memory order as those of the operands."""
    return packed(shape, fastest_first(shape, operands))


def is_slower(shape: Sequence[int], operands: Sequence[Strides], first: int, second: int) -> bool | None:
    """Whether dimension `first` lies outside `second`. The first operand whose strides tell the two apart decides."""
    for strides in operands:
        a, b = strides[first], strides[second]
        if a and b and (a != b or shape[first] > shape[second]):
            return a >= b
    return None


def fastest_first(shape: Sequence[int], operands: Sequence[Strides]) -> list[int]:
    """The dimensions in the operands' memory order, from the innermost."""
    # The order is partial, so the result depends on the algorithm. This insertion sort gives PyTorch's result.
    order = list(reversed(range(len(shape))))
    for start in range(1, len(order)):
        moving = start
        for other in reversed(range(start)):
            slower = is_slower(shape, operands, order[other], order[moving])
            if slower:
                order[other], order[moving], moving = order[moving], order[other], other
            elif slower is not None:
                break
    return order


def reshaped(shape: Shape, strides: Strides, target: Shape) -> Strides | None:
    """The strides that view the same elements in the `target` shape, or None if that needs a copy."""
    if 0 in shape or not shape:
        return strides if shape == target else contiguous(target)
    # Merge the dimensions into runs of evenly spaced elements, as [length, step], innermost first.
    # A dimension of the target may not span two runs.
    runs = [[shape[-1], strides[-1]]]
    for size, stride in zip(shape[-2::-1], strides[-2::-1], strict=True):
        if size == 1 or stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= size
        else:
            runs.append([size, stride])
    pending, result = list(target), []
    for length, step in runs:
        covered = 1
        while pending and (covered < length or pending[-1] == 1):
            result.append(covered * step)
            covered *= pending.pop()
        if covered != length:
            return None
    return tuple(reversed(result))
