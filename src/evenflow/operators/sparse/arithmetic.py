"""Rules that scale, add and sum sparse tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from evenflow.core.dtypes import DType, int64
from evenflow.engine.dispatch.registry import require_castable
from evenflow.engine.tensor import Tensor
from evenflow.operators.reductions.searching import searchsorted
from evenflow.operators.shape.joining import cat
from evenflow.operators.sparse.structure import overwrite
from evenflow.operators.sparse.tensor import SparseTensor, assembled, coalesced, is_sparse, picked, places, rule


def _entrywise(name: str) -> Callable[..., Tensor]:
    def apply(input: SparseTensor) -> Tensor:
        merged = coalesced(input)
        return merged._with_entries(getattr(merged._entries, name)())

    return apply


_KEEPING_ZERO = "abs sqrt square sign relu sin tanh expm1 log1p floor ceil trunc isnan isinf"
for _name in _KEEPING_ZERO.split():
    rule(_name)(_entrywise(_name))


@rule("neg", "__neg__")
def _neg(input: SparseTensor) -> Tensor:
    return input._with_entries(-input._entries)


@rule("pow")
def _pow(input: Tensor, exponent: Any) -> Any:
    if not isinstance(exponent, int | float) or not exponent > 0:
        return NotImplemented
    merged = coalesced(input)  # type: ignore[arg-type]
    return merged._with_entries(merged._entries**exponent)


def _require_alike(op: str, a: Tensor, b: Tensor) -> None:
    if a.shape != b.shape or (is_sparse(a) and is_sparse(b) and len(a._coordinates) != len(b._coordinates)):
        raise RuntimeError(f"{op}: got shapes {list(a.shape)} and {list(b.shape)}; sparse operands do not broadcast")


def _is_number(value: object) -> bool:
    return not is_sparse(value) and not getattr(value, "ndim", 0)


@rule("mul")
def _mul(input: Any, other: Any) -> Any:
    if not is_sparse(input):
        input, other = other, input
    if _is_number(other):
        return input._with_entries(input._entries * other)
    if not is_sparse(other):
        return input._with_entries(input._entries * picked(other.expand(input.shape), input._coordinates))
    _require_alike("mul", input, other)
    a, b = coalesced(input), coalesced(other)
    wanted, found = places(a), places(b)
    partners = searchsorted(found, wanted)
    is_shared = searchsorted(found, wanted, right=True) > partners
    return assembled(
        a._coordinates[:, is_shared], a._entries[is_shared] * b._entries[partners[is_shared]], a.shape, True
    )


@rule("div")
def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if not _is_number(other):
        return NotImplemented
    merged = coalesced(input) if rounding_mode else input
    return merged._with_entries(merged._entries.div(other, rounding_mode=rounding_mode))


def _scaled(tensor: Tensor, alpha: Any) -> Any:
    return tensor if alpha == 1 else tensor * alpha


@rule("add")
def _add(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        return NotImplemented
    _require_alike("add", input, other)
    a, b = input, _scaled(other, alpha)
    if is_sparse(a) and is_sparse(b):
        total = assembled(cat([a._coordinates, b._coordinates], 1), cat([a._entries, b._entries]), a.shape)
        return coalesced(total) if a._coalesced and b._coalesced else total
    return a.to_dense() + b.to_dense()


@rule("sub")
def _sub(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    return _add(input, other, alpha=-alpha)


def _in_place(name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    def apply(input: Tensor, other: Any, **options: Any) -> Any:
        if not is_sparse(input) or not is_sparse(result := compute(input, other, **options)):
            return NotImplemented
        require_castable(name, result.dtype, input.dtype)
        return overwrite(name, input, result)

    return apply


rule("mul_")(_in_place("mul_", _mul))
rule("div_")(_in_place("div_", _div))


@rule("add_")
def _add_(input: Tensor, other: Any, *, alpha: Any = 1) -> Any:
    if is_sparse(input):
        return _in_place("add_", _add)(input, other, alpha=alpha)
    _require_alike("add_", input, other)
    require_castable("add_", other.dtype, input.dtype)
    if not len(other._coordinates):
        return input.add_(other.to_dense(), alpha=alpha)
    return input.index_put_(tuple(other._coordinates), _scaled(other._entries, alpha).to(input.dtype), accumulate=True)


@rule("sub_")
def _sub_(input: Tensor, other: Any, *, alpha: Any = 1) -> Any:
    return _add_(input, other, alpha=-alpha)


def summed(input: SparseTensor, dim: int | Sequence[int] | None, dtype: DType | None) -> Tensor:
    """The sum over `dim`. It is dense if no sparse dimension is left."""
    entries = input._entries.to(dtype or input.dtype)
    dims = range(input.ndim) if dim is None else list(map(operator.index, [dim] if isinstance(dim, int) else dim))
    entries.new_zeros(()).expand([1] * input.ndim).sum(tuple(dims))  # this checks `dim`
    dims, count = [each % input.ndim for each in dims] or range(input.ndim), len(input._coordinates)
    kept = [each for each in range(input.ndim) if each not in dims]
    rows, inner = [each for each in kept if each < count], [each - count + 1 for each in dims if each >= count]
    if not rows:
        return entries.sum((0, *inner), dtype=dtype)
    entries = entries.sum(inner, dtype=dtype) if inner else entries
    return coalesced(assembled(input._coordinates[rows], entries, [input.shape[each] for each in kept]))


@rule("sum")
def _sum(input: SparseTensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Any:
    if keepdim:
        return NotImplemented
    is_integral = not (input.dtype.is_floating_point or input.dtype.is_complex)
    result = summed(input, dim, dtype or (int64 if is_integral else None))
    return result if dim is None else result.to_sparse()


@rule("vector_norm", "norm")
def _norm(input: SparseTensor, p: Any = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    """The norm of all elements, for the orders to which zeros add nothing."""
    if dim is not None or keepdim or options or not (p == "fro" or p >= 0):
        return NotImplemented
    return cat([coalesced(input)._entries.flatten(), input._entries.new_zeros(1)]).norm(p)
