"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Unpack

from evenflow.core import dtypes
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.scalars import Number
from evenflow.core.shapes import wrap_dims
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import differentiable, viewing
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, IN_PLACE, METHOD, op, require_dtype
from evenflow.engine.kernels import Position
from evenflow.engine.tensor import Tensor, allocate, view_of
from evenflow.formula.expr import Expr, where
from evenflow.operators.arguments import require_ndim
from evenflow.operators.creation.factories import Options, finished, ones, resolved, zeros
from evenflow.operators.shape.joining import cat
from evenflow.operators.shape.reshaping import at_least, given_tensors


@kernels.Map
def _banded(value: Expr, row: Expr, column: Expr, lowest: Expr, highest: Expr) -> Expr:
    return where((column - row >= lowest) & (column - row <= highest), value, 0)


def _band(name: str, input: Tensor, lowest: int | None, highest: int | None) -> Tensor:
    """A copy with zeros outside the diagonals from `lowest` to `highest`."""
    require_ndim(name, input, 2)
    shape = input._meta.shape
    result = allocate(packed_meta(input.dtype, shape, input.device))
    limits = (-shape[-2] if lowest is None else lowest, shape[-1] if highest is None else highest)
    _banded(input, Position.along(shape, -2), Position.along(shape, -1), *limits, out=result.data)
    return result


@differentiable(input=lambda grad, diagonal: grad.tril(diagonal))
def _tril(input: Tensor, diagonal: int) -> Tensor:
    return _band("tril", input, None, diagonal)


@differentiable(input=lambda grad, diagonal: grad.triu(diagonal))
def _triu(input: Tensor, diagonal: int) -> Tensor:
    return _band("triu", input, diagonal, None)


@op(BOTH | IN_PLACE)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of each matrix with zeros above a diagonal. 0 is the main one, and 1 the one above it."""
    return _tril(input, operator.index(diagonal))


@op(BOTH | IN_PLACE)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of each matrix with zeros below a diagonal. 0 is the main one, and 1 the one above it."""
    return _triu(input, operator.index(diagonal))


def _diagonal_gradient(grad: Tensor, input_meta: Meta, offset: int, rows: int, columns: int) -> Tensor:
    whole = grad.new_zeros(input_meta.shape)
    _diagonal(whole, offset, rows, columns).copy_(grad)
    return whole


@viewing(_diagonal_gradient)
def _diagonal(input: Tensor, offset: int, rows: int, columns: int) -> Tensor:
    meta, row, column = input._meta, max(-offset, 0), max(offset, 0)
    length = max(min(meta.shape[rows] - row, meta.shape[columns] - column), 0)
    others = [dim for dim in range(input.ndim) if dim not in (rows, columns)]
    shape = [*(meta.shape[dim] for dim in others), length]
    steps = [*(meta.strides[dim] for dim in others), meta.strides[rows] + meta.strides[columns]]
    shift = row * meta.strides[rows] + column * meta.strides[columns] if length else 0
    return view_of(input, meta.restrided(shape, steps), input._offset + shift)


@op(BOTH)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two dimensions, which becomes the last dimension."""
    return _diagonal(input, operator.index(offset), *wrap_dims("diagonal", (dim1, dim2), input.ndim))


@op(METHOD)
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fill the main diagonal. With `wrap`, a tall matrix's diagonal skips one row and then starts again."""
    shape = input.shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: got shape {list(shape)}; it takes a matrix, or more sizes that are equal")
    for start in range(0, shape[0], shape[1] + 1) if wrap else [0]:
        places = input[start:]
        while places.ndim > 1:
            places = diagonal(places)
        places.fill_(fill_value)
    return input


@op(BOTH)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros, with the last dimension of `input` on a diagonal."""
    side, shape = input.size(-1) + abs(offset), list(input.shape[:-1])
    for dim in sorted(wrap_dims("diag_embed", (dim1, dim2), input.ndim + 1)):
        shape.insert(dim, side)
    result = input.new_zeros(shape)
    diagonal(result, offset, dim1, dim2).copy_(input)
    return result


@op(BOTH)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: got {input.ndim} dimensions; it takes 1 or 2")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@op(BOTH)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all the elements on a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@op(FUNCTION)
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix of zeros, with the given matrices corner to corner along its diagonal."""
    blocks = [at_least(2, each) for each in given_tensors("block_diag", [tensors])]
    if any(block.ndim > 2 for block in blocks):
        raise RuntimeError(f"block_diag: got {[each._meta for each in tensors]}; each takes at most 2 dimensions")
    width, start, bands = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        (rows, columns), zero = block.shape, block.new_zeros(())
        bands.append(cat([zero.expand(rows, start), block, zero.expand(rows, width - start - columns)], 1))
        start += columns
    return cat(bands) if bands else zeros(1, 0)


@op(FUNCTION)
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    dtype, device = resolved("eye", options)
    result = zeros(n, n if m is None else m, dtype=dtype, device=device)
    diagonal(result.data).fill_(1)
    return finished(result, options)


def _indices_of(
    name: str, keep: Callable[[Tensor, int], Tensor], row: int, col: int, offset: int, options: Options
) -> Tensor:
    dtype, device = resolved(name, options, dtypes.int64)
    require_dtype(name, dtype, (dtypes.int32, dtypes.int64))
    mask = keep(ones((), dtype=dtypes.bool_, device=device).expand(row, col), offset)
    return finished(mask.nonzero().t().to(dtype).contiguous(), options)


@op(FUNCTION)
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and column indices of the elements that `tril` keeps."""
    return _indices_of("tril_indices", tril, row, col, offset, options)


@op(FUNCTION)
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and column indices of the elements that `triu` keeps."""
    return _indices_of("triu_indices", triu, row, col, offset, options)
