"""Views that are composed of the primitive ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from evenflow.core.shapes import Dims, Size, broadcast, inferred, replaced, unpacked, wrap_dim, wrap_dims
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, PROPERTY, op, require_tensor
from evenflow.engine.tensor import Tensor
from evenflow.operators.shape.views import expand, permute, reshape, transpose, unsqueeze, view


@op(METHOD)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with the shape of `other`."""
    return view(input, other._meta.shape)


@op(METHOD)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return reshape(input, other._meta.shape)


@op(METHOD)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(input, other._meta.shape)


@op(BOTH)
def broadcast_to(input: Tensor, *sizes: Dims, size: Sequence[int] | None = None) -> Tensor:
    """`expand`, under NumPy's name."""
    return expand(input, *sizes, size=size)


@op(BOTH)
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector, which is a view if it can be."""
    return view(input.contiguous(), -1)


@op(BOTH)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one dimension made into several. One of `sizes` may be -1."""
    dim = wrap_dim("unflatten", dim, input.ndim)
    if not input.ndim or not sizes:
        raise RuntimeError(f"unflatten: got {input.ndim} dimensions and {len(sizes)} sizes; it takes some of each")
    return view(input, replaced(input.shape, dim, *inferred("unflatten", unpacked([sizes]), input.shape[dim])))


@op(BOTH, aliases=["moveaxis"])
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with some dimensions in new places, and the others in their old order."""
    moved, places = wrap_dims("movedim", source, input.ndim), wrap_dims("movedim", destination, input.ndim)
    if len(moved) != len(places):
        raise RuntimeError(f"movedim: got {len(moved)} sources and {len(places)} destinations; each takes one")
    staying, by_place = (dim for dim in range(input.ndim) if dim not in moved), dict(zip(places, moved, strict=True))
    return permute(input, [by_place[place] if place in by_place else next(staying) for place in range(input.ndim)])


@op(BOTH)
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, under NumPy's name."""
    return transpose(input, axis0, axis1)


@op(PROPERTY)
def T(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return permute(input, tuple(reversed(range(input.ndim))))


@op(PROPERTY)
def H(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(f"H: got {input.ndim} dimensions; it takes a matrix, and mH a batch of them")
    return mH(input)


@op(PROPERTY)
def mT(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError("mT: got a vector; it takes a matrix or a batch of them")
    return transpose(input, -2, -1) if input.ndim else input


@op(PROPERTY)
def mH(input: Tensor) -> Tensor:
    """The conjugate of `mT`. For a complex tensor it is a copy."""
    return mT(input).conj()


@op(BOTH)
def adjoint(input: Tensor) -> Tensor:
    """The same as `mH`."""
    return mH(input)


def at_least(ndim: int, input: Tensor) -> Tensor:
    """`input` with dimensions of size 1 added until it has `ndim`: in front until it has two, and then at the end."""
    while input.ndim < ndim:
        input = unsqueeze(input, 0 if input.ndim < 2 else -1)
    return input


def given_tensors(name: str, arguments: Sequence[Tensor | Sequence[Tensor]]) -> Sequence[Tensor]:
    """The tensors of a `*tensors` parameter, given one by one or as a single sequence."""
    first = arguments[0] if len(arguments) == 1 else None
    tensors = first if isinstance(first, (list, tuple)) else arguments
    for each in tensors:
        require_tensor(name, "tensors", each)
    return cast("Sequence[Tensor]", tensors)


def _each_at_least(ndim: int, arguments: Sequence[Tensor | Sequence[Tensor]]) -> Tensor | tuple[Tensor, ...]:
    results = tuple(at_least(ndim, each) for each in given_tensors(f"atleast_{ndim}d", arguments))
    return results[0] if len(arguments) == 1 and isinstance(arguments[0], Tensor) else results


@op(FUNCTION)
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    """Each tensor, with a scalar made into a vector."""
    return _each_at_least(1, tensors)


@op(FUNCTION)
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    """Each tensor, with a scalar or a vector made into a row."""
    return _each_at_least(2, tensors)


@op(FUNCTION)
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    """Each tensor with at least three dimensions. A smaller one becomes a matrix and then gains a last dimension."""
    return _each_at_least(3, tensors)


@op(FUNCTION)
def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    given = [unpacked([shape]) for shape in shapes]
    if any(size < 0 for shape in given for size in shape):
        raise ValueError(f"broadcast_shapes: got {given}; no size may be negative")
    return Size(broadcast("broadcast_shapes", *given))


@op(FUNCTION)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, expanded to their common shape."""
    given = given_tensors("broadcast_tensors", [tensors])
    shape = broadcast("broadcast_tensors", *(each.shape for each in given))
    return tuple(each if each.shape == shape else expand(each, shape) for each in given)


@op(FUNCTION)
def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector, expanded over a grid with a dimension for each. `indexing="xy"` swaps the first two dimensions."""
    axes = given_tensors("meshgrid", tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: got indexing={indexing!r}; it takes 'ij' or 'xy'")
    if len({(axis.dtype, axis.device) for axis in axes}) != 1 or any(axis.ndim > 1 for axis in axes):
        raise RuntimeError(f"meshgrid: got {[axis._meta for axis in axes]}; it takes vectors of one dtype and device")
    dims = [1, 0, *range(2, len(axes))] if indexing == "xy" and len(axes) > 1 else range(len(axes))
    shape = [axes[dim].numel() for dim in dims]
    return tuple(
        expand(view(axis, replaced([1] * len(axes), dim, shape[dim])), shape)
        for axis, dim in zip(axes, dims, strict=True)
    )
