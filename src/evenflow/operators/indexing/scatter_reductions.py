"""The reductions behind `scatter_reduce` and `index_reduce`, with their gradients."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.scalars import Number
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch.registry import require_dtype
from evenflow.engine.indexed import Combine
from evenflow.engine.tensor import Tensor
from evenflow.formula.primitives import maximum, minimum
from evenflow.operators.indexing.lookup import Lookup, gathered, scatter_into, summed, unshared

# How each reduction combines two values, and its identity in a dtype.
_FOLDS: dict[str, tuple[Combine, Callable[[DType], Number]]] = {
    "sum": (operator.add, lambda dtype: 0),
    "prod": (operator.mul, lambda dtype: 1),
    "amax": (maximum, dtypes.lowest),
    "amin": (minimum, dtypes.highest),
}


def reduction_named(op: str, reduce: str, choices: Sequence[str]) -> str:
    name = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if name not in choices:
        raise RuntimeError(f"{op}: got reduce={reduce!r}; it takes {', '.join(choices)}")
    return name


def reduce_into(
    target: Tensor, index: Tensor, values: Tensor, lookup: Lookup, reduce: str, include_self: bool
) -> Tensor:
    """Overwrite each selected element with the reduction of the values sent to it, and of itself if `include_self`."""
    index, values = unshared(lookup.op, target, index), unshared(lookup.op, target, values)
    is_recorded = MODE.enabled and (target.requires_grad or values.requires_grad)
    if reduce == "sum" or not (is_recorded or reduce == "mean"):
        return _fold_into(target, index, values, lookup, reduce, include_self)
    if reduce != "mean":
        # The gradient needs the old elements.
        return target.copy_(_folded(target.clone(), index, values, lookup, reduce, include_self))
    require_dtype(lookup.op, target.dtype, dtypes.NUMBERS + dtypes.COMPLEX)
    counts = _fold_into(target.new_ones(target.shape), index, 1, lookup, "sum", include_self)
    counts += counts == 0  # a count can wrap around in a narrow dtype
    _fold_into(target, index, values, lookup, "sum", include_self)
    return target.div_(counts, rounding_mode=None if target.dtype in dtypes.DIFFERENTIABLE else "floor")


def _fold_into(
    target: Tensor, index: Tensor, values: Tensor | Number, lookup: Lookup, reduce: str, include_self: bool
) -> Tensor:
    combine, identity = _FOLDS[reduce]
    if not include_self:
        scatter_into(target, (index,), identity(target.dtype), lookup)
    return scatter_into(target, (index,), values, lookup, combine)


def _extreme_shares(
    input: Tensor, index: Tensor, values: Tensor, lookup: Lookup, result: Tensor
) -> tuple[Tensor, Tensor]:
    """The fractions of the gradient of "amax" or "amin" that go to `input` and to `values`.

    Elements that tie share the gradient evenly. PyTorch counts a tying input even without `include_self`.
    """
    own, given = (input == result).to(input.dtype), (values == gathered(result, (index,), lookup)).to(input.dtype)
    ties = own + summed(given, (index,), lookup, input._meta.shape)
    return own / ties, given / gathered(ties, (index,), lookup)


class _Product(NamedTuple):
    """A product that tracks its zero factors separately, so that a factor can be removed without dividing by 0."""

    nonzero: Tensor  # the product of the factors that are not 0
    zero_count: Tensor
    zero_sum: Tensor  # always 0, but the second derivative flows through it

    @classmethod
    def of_each(cls, factors: Tensor) -> _Product:
        is_zero, zeros = (factors == 0).to(factors.dtype), factors.where(factors == 0, 0)
        return cls(factors - zeros + is_zero, is_zero, zeros)

    def without(self, factor: _Product) -> Tensor:
        count, zeros = self.zero_count - factor.zero_count, self.zero_sum - factor.zero_sum
        return self.nonzero / factor.nonzero * ((count == 0) + (count == 1) * zeros)


def _other_factors(input: Tensor, index: Tensor, values: Tensor, lookup: Lookup) -> tuple[Tensor, Tensor]:
    """For each factor in `input` and in `values`, the product of the other factors of the same result."""
    own, given, shape = _Product.of_each(input), _Product.of_each(values), input._meta.shape
    total = _Product(
        _folded(own.nonzero, index, given.nonzero, lookup, "prod", True),
        own.zero_count + summed(given.zero_count, (index,), lookup, shape),
        own.zero_sum + summed(given.zero_sum, (index,), lookup, shape),
    )
    return total.without(own), _Product(*(gathered(part, (index,), lookup) for part in total)).without(given)


def _folded_gradients(
    grad: Tensor,
    input: Tensor,
    index: Tensor,
    values: Tensor,
    lookup: Lookup,
    reduce: str,
    include_self: bool,
    result: Tensor,
) -> tuple[Tensor, Tensor]:
    if reduce == "prod":
        included = input if include_self else scatter_into(input.clone(), (index,), 1, lookup)
        own, given = _other_factors(included, index, values, lookup)
    else:
        own, given = _extreme_shares(input, index, values, lookup, result)
    to_input = grad * own if include_self else scatter_into(grad * own, (index,), 0, lookup)
    return to_input, gathered(grad, (index,), lookup) * given


@differentiable({("input", "values"): _folded_gradients})
def _folded(input: Tensor, index: Tensor, values: Tensor, lookup: Lookup, reduce: str, include_self: bool) -> Tensor:
    return _fold_into(input.clone(), index, values, lookup, reduce, include_self)
