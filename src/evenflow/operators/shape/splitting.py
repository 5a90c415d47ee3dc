"""Ops that split one tensor into several views."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from evenflow.core import dtypes
from evenflow.core.meta import Meta, meta_like
from evenflow.core.shapes import Shape, ceil_div, replaced, unpacked, wrap_dim
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import viewing
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import BOTH, METHOD, op
from evenflow.engine.tensor import Tensor, allocate, view_of
from evenflow.operators.arguments import both_given, require_ndim
from evenflow.operators.shape.joining import cat, stack
from evenflow.operators.shape.views import sliced, sliced_meta

Pieces = tuple[Tensor, ...]


def _or_zeros(grads: Sequence[Tensor | None], shapes: Sequence[Shape]) -> list[Tensor]:
    """The gradients of the pieces. An unused piece gets an expanded zero, which takes no memory."""
    given = [grad for grad in grads if grad is not None]
    if len(given) == len(grads):
        return given
    zero = given[0].new_zeros(())
    return [zero.expand(shape) if grad is None else grad for grad, shape in zip(grads, shapes, strict=True)]


def _split_gradient(grads: Sequence[Tensor | None], input_meta: Meta, dim: int, lengths: Shape) -> Tensor:
    return cat(_or_zeros(grads, [replaced(input_meta.shape, dim, length) for length in lengths]), dim)


@viewing(_split_gradient)
def _split(input: Tensor, dim: int, lengths: Shape) -> Pieces:
    meta, offset, pieces = input._meta, input._offset, []
    for length in lengths:
        pieces.append(view_of(input, sliced_meta(meta, dim, length, 1), offset))
        offset += length * meta.strides[dim]
    return tuple(pieces)


def _split_dim(name: str, input: Tensor, dim: int) -> tuple[int, int]:
    """The dimension, counted from the front, and its size."""
    shape = input._meta.shape
    if not shape:
        raise RuntimeError(f"{name}: a 0-dim tensor has no dimension to split")
    dim = wrap_dim(name, dim, len(shape))
    return dim, shape[dim]


def _repeated(length: int, count: int) -> Shape:
    try:
        return (length,) * count
    except (MemoryError, OverflowError):
        raise RuntimeError(f"cannot make {count:,} pieces: there is not enough memory") from None


def _even_lengths(size: int, length: int) -> Shape:
    whole, rest = divmod(size, length)
    return _repeated(length, whole) + (rest,) * bool(rest)


@op(BOTH, aliases=["unsafe_split_with_sizes"])
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive views with the given lengths."""
    (dim, size), lengths = _split_dim("split", input, dim), unpacked([split_sizes])
    if sum(lengths) != size or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: got lengths {list(lengths)}; they must be >= 0 and add up to the size, {size}")
    return _split(input, dim, lengths)


@op(BOTH, aliases=["unsafe_split"])
def split(
    input: Tensor,
    split_size: int | Sequence[int] | None = None,
    dim: int = 0,
    *,
    split_size_or_sections: int | Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Consecutive views of one length, of which the last may be shorter, or of each length in a list."""
    if split_size is not None and split_size_or_sections is not None:
        raise both_given("split", "`split_size`", "`split_size_or_sections`")
    wanted = split_size_or_sections if split_size is None else split_size
    if wanted is None:
        raise TypeError("split: it takes a length or a list of lengths")
    if isinstance(wanted, Sequence):
        return split_with_sizes(input, wanted, dim)
    (dim, size), length = _split_dim("split", input, dim), operator.index(wanted)
    if length < 0 or (size and not length):
        raise RuntimeError(f"split: got length {length} for a dimension of size {size}; it must be positive")
    return _split(input, dim, _even_lengths(size, length) if size else (0,))


@op(BOTH, aliases=["unsafe_chunk"])
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one length, of which the last may be shorter."""
    (dim, size), chunks = _split_dim("chunk", input, dim), operator.index(chunks)
    if chunks < 1:
        raise RuntimeError(f"chunk: got {chunks} chunks; it takes at least 1")
    return _split(input, dim, _even_lengths(size, ceil_div(size, chunks)) if size else _repeated(0, chunks))


def _unbind_gradient(grads: Sequence[Tensor | None], input_meta: Meta, dim: int) -> Tensor:
    parts = _or_zeros(grads, [replaced(input_meta.shape, dim)] * len(grads))
    if MODE.enabled or input_meta.is_contiguous:
        return stack(parts, dim)
    # A gradient with the input's layout passes back through a `permute` and a `view` without another copy.
    whole = allocate(meta_like(input_meta))
    for part, place in zip(parts, _unbind(whole, dim), strict=True):
        kernels.copy(part, out=place)
    return whole


@viewing(_unbind_gradient)
def _unbind(input: Tensor, dim: int) -> Pieces:
    meta = input._meta
    entry = meta.restrided(replaced(meta.shape, dim), replaced(meta.strides, dim))
    steps = _repeated(meta.strides[dim], meta.shape[dim])
    return tuple([view_of(input, entry, input._offset + number * step) for number, step in enumerate(steps)])


@op(BOTH)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each entry of a dimension."""
    if not input.ndim:
        raise IndexError("unbind: a 0-dim tensor has no dimension to remove")
    return _unbind(input, wrap_dim("unbind", dim, input.ndim))


@op(METHOD)
def __iter__(input: Tensor) -> Iterator[Tensor]:
    if not input.ndim:
        raise TypeError("iter: a 0-dim tensor has no entries to go through; use item()")
    return iter(_unbind(input, 0))


@op(BOTH)
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    indices: Sequence[int] | None = None,
    sections: int | None = None,
) -> tuple[Tensor, ...]:
    """The given number of views of nearly equal length, or the views between the given indices."""
    dim, size = _split_dim("tensor_split", input, dim)
    given = [each for each in (indices_or_sections, indices, sections) if each is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: it takes either `indices` or `sections`")
    cuts = given[0]
    if isinstance(cuts, Tensor) and (cuts.dtype is not dtypes.int64 or cuts.ndim > 1):
        raise RuntimeError(f"tensor_split: got cuts of {cuts._meta}; it takes an int64 scalar or vector")
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if not isinstance(cuts, Sequence):
        if (count := operator.index(cuts)) < 1:
            raise RuntimeError(f"tensor_split: got {count} sections; it takes at least 1")
        length, longer = divmod(size, count)
        cuts = list(itertools.accumulate(_repeated(length + 1, longer) + _repeated(length, count - longer - 1)))
    spans = [range(size)[start:stop] for start, stop in itertools.pairwise([0, *cuts, size])]
    return tuple(sliced(input, dim, span.start, len(span), 1) for span in spans)


def _split_evenly(name: str, input: Tensor, cuts: int | Sequence[int], dim: int) -> Pieces:
    require_ndim(name, input, dim + 1)
    if isinstance(cuts, (int, np.integer)) and (not cuts or input.shape[dim] % cuts):
        raise RuntimeError(f"{name}: a size of {input.shape[dim]} does not divide into {cuts} equal sections")
    return tensor_split(input, cuts, dim)


@op(BOTH)
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along the columns, or along a vector. Sections must be equal."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


@op(BOTH)
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along the rows. Sections must be equal."""
    require_ndim("vsplit", input, 2)
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@op(BOTH)
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along the third dimension. Sections must be equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2)
