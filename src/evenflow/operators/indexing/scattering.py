"""Writing to the elements or slices that a tensor of indices names. The out-of-place forms write to a copy."""

from __future__ import annotations

import operator

from evenflow.core import dtypes
from evenflow.core.scalars import Scalar
from evenflow.core.shapes import replaced, wrap_dim
from evenflow.engine.dispatch.registry import BOTH, METHOD, op, require_dtype
from evenflow.engine.indexed import replace
from evenflow.engine.overlap import require_distinct_elements
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import both_given, require_same_dtype
from evenflow.operators.creation.copying import fill_value
from evenflow.operators.indexing.lookup import (
    Lookup,
    elements_lookup,
    require_index,
    require_vector,
    scatter_into,
    slices_lookup,
    unshared,
)
from evenflow.operators.indexing.scatter_reductions import reduce_into, reduction_named
from evenflow.operators.shape.rearranging import packed_copy


def _elements_to_write(name: str, input: Tensor, dim: int, index: Tensor) -> Lookup:
    require_distinct_elements(name, input)
    return elements_lookup(name, input, wrap_dim(name, dim, input.ndim), index)


def _elements_of(src: Tensor, input: Tensor, lookup: Lookup) -> Tensor:
    """The leading part of `src` that has the index's shape."""
    require_same_dtype(lookup.op, input._meta, src._meta)
    shape, sizes = lookup.shape or (1,), src._meta.shape or (1,)
    if 0 in shape:
        return src.reshape(-1)[:0].view(shape)
    if len(shape) != len(sizes) or any(map(operator.gt, shape, sizes)):
        raise RuntimeError(
            f"{lookup.op}: got an index of shape {list(lookup.shape)} and a source of shape {list(src.shape)}; "
            "the source takes as many dimensions, none of them smaller"
        )
    src = unshared(lookup.op, input, src)
    return src if shape == sizes else src[tuple(map(slice, shape))]


@op(METHOD)
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar | None = None,
    *,
    value: Scalar | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter`, in place."""
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter: got reduce={reduce!r}; it takes 'add' or 'multiply'")
    if src is not None and value is not None:
        raise both_given("scatter", "`src`", "`value`")
    lookup = _elements_to_write("scatter", input, dim, index)
    if isinstance(src, Tensor):
        values: Tensor | Scalar = _elements_of(src, input, lookup)
    else:
        values = fill_value("scatter", value if src is None else src, input.dtype)
    if reduce is None:
        return scatter_into(input, (index,), values, lookup)
    values = values if isinstance(values, Tensor) else input.new_full((), values).expand(lookup.shape)
    return reduce_into(input, index, values, lookup, "sum" if reduce == "add" else "prod", True)


@op(BOTH)
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar | None = None,
    *,
    value: Scalar | None = None,
    reduce: str | None = None,
) -> Tensor:
    """The reverse of `gather`: `result[index[i][j]][j] = src[i][j]` for `dim` 0. The last write to an element wins."""
    return scatter_(packed_copy(input), dim, index, src, value=value, reduce=reduce)


@op(METHOD)
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    lookup = _elements_to_write("scatter_add", input, dim, index)
    return scatter_into(input, (index,), _elements_of(src, input, lookup), lookup, operator.add)


@op(BOTH)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter` that adds each value to its target element."""
    return scatter_add_(packed_copy(input), dim, index, src)


@op(METHOD)
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce`, in place."""
    reduce = reduction_named("scatter_reduce", reduce, ["sum", "prod", "mean", "amax", "amin"])
    lookup = _elements_to_write("scatter_reduce", input, dim, index)
    return reduce_into(input, index, _elements_of(src, input, lookup), lookup, reduce, include_self)


@op(BOTH)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that takes the "sum", "prod", "mean", "amax" or "amin" of the values that go to each element."""
    return scatter_reduce_(packed_copy(input), dim, index, src, reduce, include_self=include_self)


def _slices_to_write(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, error: type[Exception] = IndexError
) -> Lookup:
    dim = wrap_dim(name, dim, input.ndim)
    require_vector(name, index)
    require_index(name, index)
    require_same_dtype(name, input._meta, source._meta)
    require_distinct_elements(name, input)
    lookup = slices_lookup(name, input._meta.shape, (dim,), (index._meta.numel,))._replace(error=error)
    if (source._meta.shape or (1,)) != lookup.shape:
        slices_agree = replaced(source.shape, dim) == replaced(input.shape, dim)
        miscounted = name == "index_copy" and (slices_agree or source.ndim != input.ndim)
        raise (IndexError if miscounted else RuntimeError)(
            f"{name}: got a source of shape {list(source.shape)}; {index.numel()} indices into dimension {dim} of "
            f"{list(input.shape)} take {list(lookup.shape)}"
        )
    return lookup


@op(METHOD)
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1) -> Tensor:
    """`index_add`, in place."""
    # PyTorch has several code paths, and they raise different classes for an index that is out of range.
    scatters = input.ndim > 1 and alpha == 1 and index.dtype is dtypes.int64 and dim % input.ndim in (0, input.ndim - 1)
    lookup = _slices_to_write("index_add", input, dim, index, source, RuntimeError if scatters else IndexError)
    values = source if alpha == 1 else source * source.new_full((), alpha)
    return scatter_into(input, (index,), values, lookup, operator.add)


@op(BOTH)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1) -> Tensor:
    """Add `alpha` times each slice of `source` to the slice that its index names."""
    return index_add_(packed_copy(input), dim, index, source, alpha=alpha)


@op(METHOD)
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy`, in place."""
    require_index("index_copy", index, (dtypes.int64,))
    return scatter_into(input, (index,), source, _slices_to_write("index_copy", input, dim, index, source))


@op(BOTH)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Put each slice of `source` in place of the slice that its index names."""
    return index_copy_(packed_copy(input), dim, index, source)


@op(METHOD)
def index_reduce_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_reduce`, in place."""
    reduce = reduction_named("index_reduce", reduce, ["prod", "mean", "amax", "amin"])
    require_dtype("index_reduce", input.dtype, dtypes.ALL if include_self else dtypes.NUMBERS)
    lookup = _slices_to_write("index_reduce", input, dim, index, source)
    return reduce_into(input, index, source, lookup, reduce, include_self)


@op(BOTH)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_copy` that takes the "prod", "mean", "amax" or "amin" of the slices that go to each index."""
    return index_reduce_(packed_copy(input), dim, index, source, reduce, include_self=include_self)


@op(METHOD)
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Tensor | Scalar) -> Tensor:
    """`index_fill`, in place."""
    require_index("index_fill", index, (dtypes.int64,), IndexError)
    require_vector("index_fill", index, RuntimeError)
    dim, index_shape = wrap_dim("index_fill", dim, input.ndim), (index.numel(),)
    if not isinstance(value, Tensor):
        lookup = slices_lookup("index_fill", input._meta.shape, (dim,), index_shape, True)
        return scatter_into(input, (index,), fill_value("index_fill", value, input.dtype), lookup)
    # Filling through a mask makes a repeated index count only once in the value's gradient.
    named = input.new_zeros(input.shape[dim : dim + 1], dtype=dtypes.bool_)
    index_fill_(named, 0, index, True)
    return input.masked_fill_(named.view(named.shape + (1,) * (input.ndim - dim - 1)), value.clone())


@op(BOTH)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | Scalar) -> Tensor:
    """Fill the slices that the indices name with one value."""
    return index_fill_(input.clone(), dim, index, value)


@op(METHOD)
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put`, in place."""
    require_index("put", index, (dtypes.int64,))
    require_same_dtype("put", input._meta, source._meta)
    require_distinct_elements("put", input)
    if index.numel() != source.numel():
        raise IndexError(f"put: got {index.numel()} indices and {source.numel()} values; each index takes one")
    if not input._meta.is_contiguous:
        return input.copy_(put_(packed_copy(input), index, source, accumulate))
    lookup = slices_lookup("put", (input.numel(),), (0,), index._meta.shape, True)
    scatter_into(input.view(-1), (index,), source.reshape(index.shape), lookup, operator.add if accumulate else replace)
    return input


@op(BOTH)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """The reverse of `take`: write or add values at these indices of the flattened tensor."""
    return put_(input.clone(), index, source, accumulate)
