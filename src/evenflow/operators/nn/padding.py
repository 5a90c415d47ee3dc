"""Padding, with a constant or with the tensor's own elements. Negative padding crops."""

from __future__ import annotations

from collections.abc import Sequence

from evenflow.core import dtypes, strides
from evenflow.core.meta import packed_meta
from evenflow.core.scalars import Scalar
from evenflow.core.shapes import unpacked
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.kernels import Map, Position, copy
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import maximum, minimum
from evenflow.operators.creation.copying import fill_value
from evenflow.operators.indexing.lookup import gathered, slices_lookup

Margins = dict[int, tuple[int, int]]  # before and after, by dimension


def _margins(input: Tensor, pad: Sequence[int]) -> Margins:
    amounts = unpacked([pad])
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: got {len(amounts)} amounts; it takes two for each of up to {input.ndim} dimensions")
    return {input.ndim - 1 - n: (amounts[2 * n], amounts[2 * n + 1]) for n in reversed(range(len(amounts) // 2))}


def _cropped(input: Tensor, margins: Margins) -> tuple[Tensor, Margins]:
    """A view with the negative margins cropped off, and the margins that remain to be added."""
    for dim, (before, after) in margins.items():
        if before < 0 or after < 0:
            length = input.shape[dim] + min(before, 0) + min(after, 0)
            if length < 0:
                raise RuntimeError(f"pad: ({before}, {after}) cuts more than the {input.shape[dim]} of dimension {dim}")
            input = input.narrow(dim, max(-before, 0), length)
    return input, {dim: (max(before, 0), max(after, 0)) for dim, (before, after) in margins.items()}


def _interior(grad: Tensor, margins: Margins) -> Tensor:
    return _cropped(grad, {dim: (-before, -after) for dim, (before, after) in margins.items()})[0]


@differentiable(input=_interior)
def _constant_pad(input: Tensor, margins: Margins, value: Scalar, memory_format: strides.MemoryFormat) -> Tensor:
    shape = tuple(size + sum(margins.get(dim, ())) for dim, size in enumerate(input._meta.shape))
    result = allocate(packed_meta(input.dtype, shape, input.device, memory_format))
    steps = result._meta.strides
    start = sum(before * steps[dim] for dim, (before, _) in margins.items())
    copy(value, out=result.data)
    copy(input, out=restrided(result, input._meta.shape, steps, start))
    return result


@op(FUNCTION)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Scalar = 0) -> Tensor:
    """Surround the last dimensions with a value. `pad` has the amounts before and after each, the last one first."""
    kept, margins = _cropped(input, _margins(input, pad))
    if not any(map(any, margins.values())):
        return kept.clone()
    return _constant_pad(kept, margins, fill_value("pad", value, input.dtype), input._meta.memory_format)


@Map
def _source_index(position: Expr, before: Expr, size: Expr, *, mode: str) -> Expr:
    """The index of the input element that is copied to `position` of the padded dimension."""
    at, last = position - before, size - 1
    if mode == "reflect":
        return last - abs(last - abs(at))
    if mode == "replicate":
        return minimum(maximum(at, 0), last)
    return where(at < 0, at + size, where(at > last, at - size, at))


def _require_paddable(input: Tensor, margins: Margins, mode: str) -> None:
    leading = input.ndim - len(margins)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: got mode {mode!r}; it takes constant, reflect, replicate or circular")
    if not 1 <= len(margins) <= 3 or leading not in (1, 2):
        raise NotImplementedError(
            f"pad: cannot pad {len(margins)} of {input.ndim} dimensions in mode {mode!r}; "
            "it takes 1 to 3, after the channels and an optional batch"
        )
    for dim, (before, after) in margins.items():
        size = input.shape[dim]
        if mode != "replicate" and max(before, after) > size - (mode == "reflect"):
            raise RuntimeError(f"pad: ({before}, {after}) is too much to {mode}-pad dimension {dim} of size {size}")
    if mode != "circular":
        sizes = [input.shape[dim] + sum(margin) for dim, margin in margins.items()]
        if 0 in input.shape[leading - 1 :] or min(sizes) < 0 or max(sizes) < 1:
            raise RuntimeError(f"pad: got shape {list(input.shape)}, padded to {sizes}; only the batch may be empty")
        require_dtype("pad", input.dtype, dtypes.NUMBERS + dtypes.COMPLEX + dtypes.COMPLEX)


@op(FUNCTIONAL)
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Scalar | None = None) -> Tensor:
    """Pad the last dimensions, the last one first, in the mode "constant", "reflect", "replicate" or "circular"."""
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    margins, memory_format = _margins(input, pad), input._meta.memory_format
    if value:
        raise RuntimeError(f"pad: got a value in mode {mode!r}; only 'constant' takes one")
    _require_paddable(input, margins, mode)
    if mode == "circular":
        input, margins = _cropped(input, margins)
        _require_paddable(input, margins, mode)
        memory_format = strides.MemoryFormat.contiguous_format
    block = tuple(input.shape[dim] + sum(margin) for dim, margin in margins.items())
    indices = []
    for number, (dim, (before, _)) in enumerate(margins.items()):
        positions = Position.along(block, number)
        index = allocate(packed_meta(dtypes.int64, positions.shape, input.device))
        indices.append(_source_index(positions, before, input.shape[dim], out=index, mode=mode))
    lookup = slices_lookup("pad", input._meta.shape, tuple(margins), block)
    return gathered(input, indices, lookup._replace(strides=strides.in_format("pad", lookup.shape, memory_format)))
