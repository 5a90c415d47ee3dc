"""Shapes, dimension numbers and broadcasting."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, overload

Shape = tuple[int, ...]
Dims = int | Sequence[int]


class Size(tuple[int, ...]):
    """The shape of a tensor: a tuple of ints."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[SupportsIndex] = ()) -> Size:
        return tuple.__new__(cls, map(operator.index, sizes))

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Size:
        if type(key) is slice:
            return tuple.__new__(Size, tuple.__getitem__(self, key))
        return tuple.__getitem__(self, key)

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: tuple[Any, ...]) -> Size:
        is_shape = isinstance(other, tuple) and all(isinstance(size, int) for size in other)
        return Size((*other, *self)) if is_shape else NotImplemented

    def __mul__(self, count: SupportsIndex) -> Size:
        return Size(tuple.__mul__(self, count))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


def ceil_div(dividend: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-dividend // divisor)


def unpacked(sizes: Sequence[Any]) -> Shape:
    """The ints of a `*sizes` parameter, given one by one or as a single sequence."""
    if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)):
        sizes = sizes[0]
    return tuple(map(operator.index, sizes))


def wrap_dim(op: str, dim: SupportsIndex, ndim: int) -> int:
    """`dim` counted from the front. A 0-dim tensor is addressed as if it had one dimension."""
    number, count = operator.index(dim), ndim or 1
    if not -count <= number < count:
        raise IndexError(f"{op}: dimension {number} is out of range; it must lie in [{-count}, {count - 1}]")
    return number % count


def wrap_dims(op: str, dims: Dims, ndim: int) -> Shape:
    """The given dimension or dimensions as a tuple, each counted from the front, in the order given."""
    result = tuple(
        [wrap_dim(op, dim, ndim) for dim in (dims if isinstance(dims, (tuple, list, Sequence)) else (dims,))]
    )
    if len(set(result)) < len(result):
        raise RuntimeError(f"{op}: got dimensions {list(result)}; each may appear only once")
    return result


def reduced_dims(op: str, dims: Dims | None, ndim: int) -> Shape:
    """The dimensions that a reduction removes, ascending. None and () mean all."""
    if dims is None:
        return tuple(range(ndim))
    if type(dims) is int and ndim:
        return (wrap_dim(op, dims, ndim),)
    chosen = wrap_dims(op, dims, ndim)
    return tuple(sorted(chosen)) if chosen and ndim else tuple(range(ndim))


def replaced(shape: Sequence[int], dim: int, *sizes: int) -> Shape:
    """`shape` with the entry at `dim` replaced by any number of others."""
    entries = tuple(shape)
    return (*entries[:dim], *sizes, *entries[dim + 1 :])


def broadcast(op: str, *shapes: Sequence[int]) -> Shape:
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise RuntimeError(
                    f"{op}: shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast; "
                    f"sizes {result[dim]} and {size} at dimension {dim} must be equal, or one of them 1"
                )
    return tuple(result)


def inferred(op: str, shape: Shape, numel: int) -> Shape:
    """`shape` with its -1, if it has one, replaced by the size that gives `numel` elements."""
    known = abs(math.prod(shape))
    if not shape or min(shape) >= -1:
        if -1 not in shape and known == numel:
            return shape
        if shape.count(-1) == 1 and known and numel % known == 0:
            return replaced(shape, shape.index(-1), numel // known)
    raise RuntimeError(
        f"{op}: shape {list(shape)} is invalid for {numel} elements; "
        "the sizes must multiply to that, and one -1 may stand for a size that the others determine"
    )
