"""Gather, scatter and argsort kernels. Autograd does not see them, and every index is checked.

With n index tensors, they select from the first n dimensions of the indexed tensor. Its other dimensions broadcast
with the indices, so `permute` and `unsqueeze` turn every form of indexing into this one.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta, meta_like, meta_of, packed_meta
from evenflow.core.shapes import replaced
from evenflow.core.strides import Strides
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import (
    Operand,
    Reduction,
    Spec,
    access,
    copy,
    device_of,
    families_for,
    kinds_of,
    shape_of,
    skip,
    specs_of,
    traced,
)
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.expr import Expr
from evenflow.formula.primitives import bounded_index, displaced
from evenflow.formula.program import Formula, Program, program_cache
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Launch, Place, Step

Combine = Callable[[Expr, Expr], Expr]

_SPARSE = 2  # a selection is sparse if the target has more than this many elements for each selected one

_GATHERS: dict[Any, tuple[Launch, Meta]] = plans.new_cache()
_SCATTERS: dict[Any, Launch] = plans.new_cache()
_PROGRAMS: dict[Hashable, Program] = plans.new_cache()
_SORTS: dict[Hashable, Launch] = plans.new_cache()


def gather(
    op: str,
    source: Tensor,
    indices: Sequence[Tensor],
    *,
    wrap: bool = False,
    error: type[Exception] = IndexError,
    strides: Strides | None = None,
) -> Tensor:
    """`result[p] = source[indices[0][p], indices[1][p], ..., p]`. `wrap` allows negative indices.

    The result is contiguous, unless it is given other `strides`.
    """
    key: Any = (source._meta, specs_of(indices), wrap, strides, op, error)
    launch, meta = _GATHERS.get(key) or plans.remember(_GATHERS, key, _plan_gather(*key))
    result = allocate(meta)
    if launch(result, source, *indices, *_extents(key[0], len(indices))):
        raise error(_out_of_bounds_message(op, source, indices, wrap))
    return result


def replace(old: Expr, new: Expr) -> Expr:
    return new


def scatter(
    op: str,
    target: Tensor,
    indices: Sequence[Tensor],
    values: Operand,
    combine: Combine = replace,
    *,
    wrap: bool = False,
    error: type[Exception] | None = IndexError,
) -> Tensor:
    """The reverse of `gather`: each element that it would read becomes `combine(old, values[p])`, in row-major order.

    The indices and values must not overlap the target. A bad index is found before anything is written. For indices
    that an op has made itself, `error=None` saves that pass.
    """
    if target._meta.dtype in dtypes.HALVES and combine in (operator.add, operator.mul):
        return _scatter_in_float32(op, target, indices, values, combine, wrap, error)
    key: Any = (target._meta, specs_of([values, *indices]), combine, wrap, op, error)
    launch = _SCATTERS.get(key) or plans.remember(_SCATTERS, key, _plan_scatter(*key))
    target._write_counter()[0] += 1
    if launch(target, values, *indices, *_extents(key[0], len(indices))):
        raise (error or IndexError)(_out_of_bounds_message(op, target, indices, wrap))
    return target


def _scatter_in_float32(
    op: str,
    target: Tensor,
    indices: Sequence[Tensor],
    values: Operand,
    combine: Combine,
    wrap: bool,
    error: type[Exception] | None,
) -> Tensor:
    """`scatter` that rounds each element of a half once. Rounded at each step, a bfloat16 count would stall at 256."""
    meta, count = target._meta, len(indices)
    wide = allocate(
        meta_of(dtypes.float32, meta.shape, (meta if meta.repeats_elements else meta_like(meta)).strides, meta.device)
    )
    rest = meta.restrided(meta.shape[count:], meta.strides[count:])
    if meta.numel <= _SPARSE * math.prod(shape_of(op, [rest, *specs_of(indices)])):
        return copy(scatter(op, copy(target, out=wide), indices, values, combine, wrap=wrap, error=error), out=target)
    # Few elements are selected, so only those are converted, and the others of `wide` are never touched.
    old = gather(op, target, indices, wrap=wrap, error=error or IndexError)
    scatter(op, wide, indices, old, wrap=wrap, error=None)
    scatter(op, wide, indices, values, combine, wrap=wrap, error=None)
    return scatter(op, target, indices, gather(op, wide, indices, wrap=wrap), wrap=wrap, error=None)


def argsort(keys: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    """The indices that sort `keys` along `dim`, or the first `count`. Ties keep their order, and NaN is the largest."""
    meta = keys._meta
    order = allocate(
        packed_meta(dtypes.int64, meta.shape if count is None else replaced(meta.shape, dim, count), meta.device)
    )
    key = (order._meta, meta, dim, descending)
    (_SORTS.get(key) or plans.remember(_SORTS, key, _plan_sort(*key)))(order, keys)
    return order


def _plan_sort(order: Meta, keys: Meta, dim: int, descending: bool) -> Launch:
    if keys.dtype.is_complex:
        raise NotImplementedError(f"sort: got {keys.dtype.name}; complex numbers have no order")
    if not order.numel:
        return skip
    shape, kept = keys.shape or (1,), order.shape or (1,)
    backend = backend_of(keys.device)
    launch = backend.sort(shape, dim, kept[dim], descending, access(order, kept), access(keys, shape))
    return backend.expecting(launch, (order, keys))


def _extents(indexed: Meta, count: int) -> tuple[int, ...]:
    return indexed.shape[:count] + indexed.strides[:count]


def _offset(wrap: bool, *indices_and_extents: Expr, reports: bool = True) -> Expr:
    count = len(indices_and_extents) // 3
    terms = zip(*(indices_and_extents[part * count :][:count] for part in range(3)), strict=True)
    offsets: list[Expr] = [
        bounded_index(index, size, wrap=wrap, reports=reports) * stride for index, size, stride in terms
    ]
    return sum(offsets[1:], offsets[0])


_PROBE = Reduction("scatter", lambda *rest, wrap: _offset(wrap, *rest).to(dtypes.int32), operator.or_, [0])


def _gathering(wrap: bool, dtype: DType, first: Expr, *indices_and_extents: Expr) -> Expr:
    return displaced(first, _offset(wrap, *indices_and_extents)).to(dtype)


def _scattering(wrap: bool, dtype: DType, value: Expr, *indices_and_extents: Expr) -> tuple[Expr, Expr]:
    return _offset(wrap, *indices_and_extents, reports=False), value.cast(dtype)


def _traced(formula: Formula, specs: Sequence[Spec], *settings: Hashable) -> Program:
    """The program of a formula whose first arguments are `settings`."""
    key = formula, kinds_of(specs), settings
    return _PROGRAMS.get(key) or plans.remember(_PROGRAMS, key, traced(functools.partial(formula, *settings), specs))


@program_cache
def _merging(combine: Combine, dtype: DType) -> Program:
    wide = dtypes.widened(dtype)
    return Program(lambda old, new: combine(old.to(wide), new.to(wide)).to(dtype), (dtype, dtype))


def _always_out_of_bounds(*arguments: object) -> int:
    """The launch for a dimension of size 0, where every index is out of bounds."""
    return 1


def _plan_gather(
    source: Meta, indices: Sequence[Spec], wrap: bool, strides: Strides | None, op: str, error: type[Exception]
) -> tuple[Launch, Meta]:
    count = len(indices)
    specs = [source.restrided(source.shape[count:], source.strides[count:]), *indices, *[int] * (2 * count)]
    result = packed_meta(source.dtype, shape_of(op, specs), device_of(op, specs))
    if strides is not None:
        result = result.restrided(result.shape, strides)
    if not result.numel or not source.numel:
        return _always_out_of_bounds if result.numel else skip, result
    program = _traced(_gathering, specs, wrap, source.dtype)
    outputs, inputs = [access(result, result.shape)], [access(spec, result.shape) for spec in specs]
    backend = families_for(result.device, program)
    launch, arguments = backend.map(program, result.shape, outputs, inputs), [result, source, *specs[1:]]
    if not (backend_of(result.device).is_host or program.has_complex):
        steps = [Step(launch, list(map(Place, range(len(arguments)))))]
        launch = _raising_later(op, error, source, count, steps, len(arguments)) or launch
    return backend.expecting(launch, arguments), result


def _raising_later(
    op: str, error: type[Exception], indexed: Meta, count: int, steps: Sequence[Step], arguments: int
) -> Launch | None:
    """A launch for a GPU. By the time of its error the indices may have changed, so that cannot show them."""
    sizes = " or ".join(map(str, dict.fromkeys(indexed.shape[:count])))
    make_error = functools.partial(error, f"{op}: an index is out of bounds for a dimension of size {sizes}")
    return backend_of(indexed.device).chain_raising_later(steps, arguments, make_error)


def _plan_scatter(
    target: Meta, given: Sequence[Spec], combine: Combine, wrap: bool, op: str, error: type[Exception] | None
) -> Launch:
    count, dtype = len(given) - 1, target.dtype
    rest = target.restrided(target.shape[count:], target.strides[count:])
    specs = [*given, *[int] * (2 * count)]
    shape, device = shape_of(op, [rest, *specs]), device_of(op, [rest, *specs])
    if combine is not replace and (dtype in dtypes.FLOAT8 or (dtype.is_complex and combine is not operator.add)):
        raise NotImplementedError(f"{op}: this reduction is not supported for {dtype.name}")
    if 0 in shape or not target.numel:
        return skip if 0 in shape else _always_out_of_bounds
    program = _traced(_scattering, specs, wrap, dtype)
    merge, backend = _merging(combine, dtype.to_real()), families_for(device, program)
    write = backend.scatter(program, merge, shape, access(rest, shape), [access(spec, shape) for spec in specs])
    if error is None:
        return backend.expecting(write, [target, *specs])

    # A first pass over the indices alone. It is a reduction, so that no two threads write to one place.
    span, sink = shape_of(op, specs[1:]), packed_meta(dtypes.int32, (), target.device)
    fold = _PROBE.fold(specs[1:], dtypes.int32, (("wrap", wrap),))
    inputs = [access(spec, span) for spec in specs[1:]]
    check = backend.reduce(fold, span, tuple(range(len(span))), [access(sink, span)], inputs)
    if not (backend_of(device).is_host or program.has_complex):
        places = list(map(Place, range(2 + len(specs))))  # of the sink, the target, the values and the rest
        steps = [Step(check, [places[0], *places[3:]]), Step(write, places[1:])]
        if both := _raising_later(op, error, target, count, steps, len(places)):
            launch = backend.expecting(both, [sink, target, *specs])
            return lambda *operands: launch(allocate(sink), *operands)
    check, write = backend.expecting(check, [sink, *specs[1:]]), backend.expecting(write, [target, *specs])
    return lambda out, values, *rest: check(allocate(sink), *rest) or write(out, values, *rest)


def _out_of_bounds_message(op: str, indexed: Tensor, indices: Sequence[Tensor], wrap: bool) -> str:
    for index, size in zip(indices, indexed.shape, strict=False):
        values, low = backend_of(index.device).to_host(index), -size if wrap else 0
        if len(outside := values[(values < low) | (values >= size)]):
            return f"{op}: index {outside[0]} is out of bounds for a dimension of size {size}"
    return f"{op}: an index is out of bounds"
