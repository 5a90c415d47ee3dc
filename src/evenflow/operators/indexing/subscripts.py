"""`tensor[key]` and assignment to it. Ints, slices and None make a view, and index tensors then select from it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.meta import Meta, meta_of, pointwise_meta, shape_cache
from evenflow.core.scalars import Scalar, as_number
from evenflow.core.shapes import Shape, broadcast
from evenflow.core.strides import reshaped
from evenflow.engine import kernels
from evenflow.engine.dispatch.registry import BOTH, METHOD, op
from evenflow.engine.indexed import replace
from evenflow.engine.overlap import apart_from, require_distinct_elements
from evenflow.engine.tensor import Tensor, as_view_of, wrap_buffer
from evenflow.operators.arguments import require_same_dtype
from evenflow.operators.creation.copying import fill_value
from evenflow.operators.creation.from_data import tensor
from evenflow.operators.indexing.lookup import (
    INDEX_DTYPES,
    Lookup,
    gathered,
    require_index,
    scatter_into,
    slices_lookup,
)
from evenflow.operators.indexing.nonzero import nonzero_indices
from evenflow.operators.shape.views import select, sliced, sliced_meta, unsqueeze

Selectors = dict[int, Tensor]  # index tensors and masks, keyed by the first dimension that each selects from

_MASK_DTYPES = (dtypes.bool_, dtypes.uint8)
_BASIC = {int, slice, type(None), type(...)}


def _slice(input: Tensor, dim: int, part: slice) -> Tensor:
    start, stop, step = part.indices(input._meta.shape[dim])
    if step < 0:
        raise ValueError("a slice's step must be positive; use flip to reverse")
    return sliced(input, dim, start, len(range(start, stop, step)), step)


def _parts(key: Any) -> Sequence[Any]:
    if isinstance(key, tuple):
        return key
    # As in old NumPy, a short list of anything but numbers stands for a tuple.
    nested = (Tensor, np.ndarray, Sequence, slice, type(None), type(...))
    is_tuple = isinstance(key, list) and len(key) < 32 and any(isinstance(part, nested) for part in key)
    return key if is_tuple else (key,)


def _int_or_tensor(part: Any) -> Any:
    """The int or tensor that an advanced part of a key, such as a list or an array, stands for."""
    if isinstance(part, np.ndarray) and part.dtype not in (np.bool_, np.uint8):
        part = part.astype(np.int64)
    if isinstance(part, (bool, np.ndarray, Sequence)):
        part = tensor(part, device="cpu")
        part = part if part.dtype in _MASK_DTYPES else part.to(dtypes.int64)
    if isinstance(part, Tensor):
        return int(part) if not part.ndim and part.dtype in dtypes.INTEGERS and part.dtype.is_signed else part
    if isinstance(part, np.bool_) or not hasattr(part, "__index__"):
        raise IndexError(
            f"got an index of type {type(part).__name__}; it takes ints, slices, None, ..., bools, "
            "and lists, arrays or tensors of integers or bools"
        )
    return operator.index(part)


def _dims_indexed(part: Any) -> int:
    """How many dimensions a part of a key selects from."""
    if isinstance(part, Tensor):
        return part.ndim if part.dtype in _MASK_DTYPES else 1
    return part is not None and part is not ...


def _split(input: Tensor, key: Any) -> tuple[Tensor, Selectors]:
    """The view that the basic parts of a key make, and the tensors that are left to select from it."""
    parts = [part if type(part) in _BASIC else _int_or_tensor(part) for part in _parts(key)]
    spare = input.ndim - sum(map(_dims_indexed, parts))
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of {input.ndim} dimensions: got {input.ndim - spare}")
    view, dim, selectors = input, 0, {}
    for part in parts:
        if type(part) is int:
            view = select(view, dim, part)
        elif part is ...:
            dim, spare = dim + spare, 0
        elif type(part) is slice:
            view, dim = _slice(view, dim, part), dim + 1
        elif part is None:
            view, dim = unsqueeze(view, dim), dim + 1
        else:
            if not _dims_indexed(part):
                # A 0-dim mask selects from a new dimension.
                view, part = unsqueeze(view, dim), part.view(1)
            selectors[dim] = _checked(view, dim, part)
            dim += _dims_indexed(part)
    return view, selectors


def _checked(view: Tensor, dim: int, selector: Tensor) -> Tensor:
    require_index("index", selector, (*INDEX_DTYPES, *_MASK_DTYPES), IndexError)
    if selector.dtype in _MASK_DTYPES and selector.shape != view.shape[dim : dim + selector.ndim]:
        raise IndexError(
            f"index: a mask of shape {list(selector.shape)} does not match {list(view.shape)} from dimension {dim} on"
        )
    if selector.device is view.device:
        return selector
    if selector.device.type != "cpu":
        raise RuntimeError(f"index: got indices on {selector.device}; they must be on cpu or on {view.device}")
    return selector.to(view.device)


def _selection(view: Tensor, selectors: Selectors) -> tuple[list[Tensor], Lookup]:
    indices: dict[int, Tensor] = {}
    for dim, selector in selectors.items():
        indices.update(enumerate(nonzero_indices(selector) if selector.dtype in _MASK_DTYPES else [selector], dim))
    return list(indices.values()), _lookup(view._meta, tuple(indices), tuple([i._meta for i in indices.values()]))


@shape_cache
def _lookup(meta: Meta, dims: Shape, indices: tuple[Meta, ...]) -> Lookup:
    try:
        index_shape = broadcast("index", *(index.shape for index in indices))
    except RuntimeError as error:
        raise IndexError(*error.args) from None
    if 0 not in index_shape and any(meta.shape[dim] == 0 for dim in dims):
        raise IndexError(f"index: every index is out of bounds for a dimension of size 0, in shape {list(meta.shape)}")
    lookup = slices_lookup("index", meta.shape, dims, index_shape, True)
    # The result gets the strides that a pointwise op on the tensor's other dimensions and the indices would have.
    others = meta.restrided(lookup.shape, [0 if dim is None else meta.strides[dim] for dim in lookup.axes])
    shape = tuple(size if dim is None else 1 for size, dim in zip(lookup.shape, lookup.axes, strict=True))
    spread = [
        index.restrided(shape, reshaped(index_shape, index.strides_as(index_shape), shape) or ()) for index in indices
    ]
    return lookup._replace(strides=pointwise_meta("index", meta.dtype, [others, *spread], meta.device).strides)


@shape_cache
def _without_first(meta: Meta) -> Meta:
    return meta.restrided(meta.shape[1:], meta.strides[1:])


def _basic_view(input: Tensor, key: Any) -> Tensor | None:
    """The view for a key of ints, slices, None and `...`, made in one step.

    It is None for any other key, for a wrong one, and where autograd must record each part as a step of its own.
    """
    if input._tracked and input.requires_grad:
        return None
    buffer, meta, offset = input._buffer, input._meta, input._offset
    sizes, steps = meta.shape, meta.strides
    if type(key) is int and sizes and -sizes[0] <= key < sizes[0]:
        return as_view_of(input, wrap_buffer(buffer, _without_first(meta), offset + key % sizes[0] * steps[0]))
    if type(key) is slice and sizes and key.step is None:
        start, stop, _ = key.indices(sizes[0])
        view = sliced_meta(meta, 0, stop - start if stop > start else 0, 1)
        return as_view_of(input, wrap_buffer(buffer, view, offset + start * steps[0]))
    parts = key if type(key) is tuple else (key,)
    shape: Shape = ()
    strides: Shape = ()
    dim, rank = 0, len(sizes)
    for part in parts:
        if type(part) is slice and dim < rank:
            start, stop, step = part.indices(sizes[dim])
            if step < 0:
                return None
            shape += ((stop - start + step - 1) // step if stop > start else 0,)
            strides += (steps[dim] * step,)
            offset += start * steps[dim]
            dim += 1
        elif type(part) is int and dim < rank and -sizes[dim] <= part < sizes[dim]:
            offset += part % sizes[dim] * steps[dim]
            dim += 1
        elif part is None:
            shape += (1,)
            strides += (sizes[dim] * steps[dim] if dim < rank else 1,)
        elif part is ... and _BASIC.issuperset(kinds := list(map(type, parts))) and kinds.count(EllipsisType) == 1:
            if (spare := rank - kinds.count(int) - kinds.count(slice)) < 0:
                return None
            shape, strides, dim = shape + sizes[dim : dim + spare], strides + steps[dim : dim + spare], dim + spare
        else:
            return None
    view = meta_of(meta.dtype, shape + sizes[dim:], strides + steps[dim:], meta.device)
    return as_view_of(input, wrap_buffer(buffer, view, offset))


@op(METHOD)
def __getitem__(input: Tensor, key: Any) -> Tensor:
    if (view := _basic_view(input, key)) is not None:
        return view
    view, selectors = _split(input, key)
    if selectors:
        return gathered(view, *_selection(view, selectors))
    return view.view(view.shape) if view is input else view


@op(METHOD)
def __setitem__(input: Tensor, key: Any, value: Tensor | Scalar) -> None:
    value = value if isinstance(value, Tensor) else _assigned_number(input, value)
    if key is False:
        return
    basic = _basic_view(input, key)
    if basic is not None and basic._meta.is_dense and not isinstance(value, Tensor):
        kernels.fill(basic, value)
        return
    view, selectors = (input, {}) if key is True else _split(input, key) if basic is None else (basic, {})
    if isinstance(value, Tensor):
        while value.ndim and value.shape[0] == 1 and (selectors or value.ndim > view.ndim):
            value = value.squeeze(0)
    if selectors:
        _put(view, selectors, value, accumulate=False)
    else:
        require_distinct_elements("index assignment", view)
        # Unlike `copy_`, assignment may broadcast a part of its own target, as in `x[:] = x[0]`.
        view.copy_(apart_from(view, value) if isinstance(value, Tensor) and value.numel() != view.numel() else value)


def _assigned_number(input: Tensor, value: object) -> Tensor | Scalar:
    dtype = input._meta.dtype
    if dtype in dtypes.HALVES and (number := as_number(value)) is not None and abs(number) > dtypes.finfo(dtype).max:
        # Assignment rounds a number that is too large to infinity, whereas `fill_` refuses it.
        return input.new_tensor(number)
    return fill_value("index assignment", value, dtype)


def _put(target: Tensor, selectors: Selectors, values: Tensor | Scalar, accumulate: bool) -> Tensor:
    (dim, mask), *others = selectors.items()
    is_single = not isinstance(values, Tensor) or values.numel() == 1
    if isinstance(values, Tensor) and is_single:
        values = values.to(target.device)
    if is_single and mask.dtype in _MASK_DTYPES and not others and not accumulate:
        mask = apart_from(target, mask.to(dtypes.bool_)).view(mask.shape + (1,) * (target.ndim - dim - mask.ndim))
        return target.masked_fill_(mask, values.reshape(()).clone() if isinstance(values, Tensor) else values)
    indices, lookup = _selection(target, selectors)
    if isinstance(values, Tensor):
        if broadcast("index_put", values.shape, lookup.shape) != lookup.shape:
            raise RuntimeError(f"index_put: values of shape {list(values.shape)} do not fit {list(lookup.shape)}")
        require_same_dtype("index_put", target._meta, values._meta)
    return scatter_into(target, indices, values, lookup, operator.add if accumulate else replace)


@op(BOTH)
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`. With `accumulate`, each value is added, also where an index repeats."""
    if not isinstance(indices, (tuple, list)) or not all(isinstance(index, Tensor) for index in indices):
        raise TypeError("index_put: `indices` must be a tuple of tensors")
    if not indices:
        raise RuntimeError("index_put: got no indices; it takes at least one")
    view, selectors = _split(input, tuple(indices))
    if not selectors:
        view, selectors = _split(view, True)
    _put(view, selectors, values, accumulate)
    return input


@op(BOTH)
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)
