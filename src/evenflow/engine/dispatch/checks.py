"""The checks of checked mode.

A check is a formula that flags bad elements, and a reduction finds the first of them, so every backend has the checks.
To detect overflow, a "shadow" repeats the op in float64. A wrapped result is off by a multiple of 2**bits, which is
far more than the shadow's rounding error.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflow.core import dtypes, strides
from evenflow.core.checking import CheckError, remedy
from evenflow.core.dtypes import INTEGERS, DType, float64, int64
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.scalars import Number, limits
from evenflow.engine.dispatch.checked_mode import checked
from evenflow.engine.kernels import Position, Reduction
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import maximum, minimum, trunc
from evenflow.runtime import backend_of

_NOWHERE = 2**63 - 1
_PREVIEW = 8  # elements of an operand in a message


class Loss(NamedTuple):
    """A way in which an op can lose information, such as an overflow."""

    formula: Callable[..., tuple[Expr, Expr]]  # maps operands to (whether information is lost, the true value)
    dtype: DType  # the dtype that is too narrow
    message: str
    exactly: bool = False  # whether rounding counts


def _element(_anchor: Expr, position: Expr, *operands: Expr, loss: Loss) -> tuple[Expr, Expr, Expr]:
    lost, value = loss.formula(*operands)
    value = where(lost, value.to(float64), 0)
    return where(lost, position, _NOWHERE), value, value


def _combine(first: Expr, low: Expr, high: Expr, first2: Expr, low2: Expr, high2: Expr) -> tuple[Expr, Expr, Expr]:
    return minimum(first, first2), minimum(low, low2), maximum(high, high2)


_SEARCH = Reduction("checked", _element, _combine, [_NOWHERE, 0, 0])


def require_no_loss(
    op: str, loss: Loss, result: Meta, operands: Sequence[Tensor | Number], sources: Sequence[Tensor] = ()
) -> None:
    """Raise at the first position of `result` where `loss` happens.

    The message gives the operands at that position, or else the `sources` as a whole.
    """
    shape = result.shape
    anchor = allocate(packed_meta(dtypes.bool_, (), result.device))  # the operands may all be numbers
    position = Position(shape, strides.contiguous(shape))
    found = _SEARCH.reduce(tuple(range(len(shape))), anchor, position, *operands, loss=loss)
    first, low, high = (each.item() for each in found)
    if first == _NOWHERE:
        return
    index = [int(each) for each in np.unravel_index(first, shape)]
    shown = [_preview(each) for each in sources] or [
        str(np.broadcast_to(_on_host(each), shape)[tuple(index)] if isinstance(each, Tensor) else each)
        for each in operands
    ]
    raise CheckError(
        f"{op}: {loss.message} at index {index}, for {' and '.join(shown)}; "
        + remedy(loss.dtype, low, high, exactly=loss.exactly)
    )


def _on_host(tensor: Tensor) -> Any:
    return backend_of(tensor.device).to_host(tensor)


def _preview(tensor: Tensor) -> str:
    elements = [*map(str, _on_host(tensor).flat[:_PREVIEW]), *["..."] * (tensor.numel() > _PREVIEW)]
    return f"{tensor.dtype.name}{list(tensor.shape)} ({', '.join(elements)})"


def conversion(value: Callable[..., Expr], source: DType, target: DType, *, exactly: bool = False) -> Loss | None:
    """The check for converting `value(*operands)`, or None if that is always safe. `exactly` forbids rounding."""
    if dtypes.bool_ in (source, target) or source.is_complex or target.is_complex or source in dtypes.FLOAT8:
        return None
    exactly = exactly and source in INTEGERS and target.is_floating_point
    whole = 2 ** (target.fraction_bits + 1)
    (low, high), (source_low, source_high) = (-whole, whole) if exactly else limits(target), limits(source)
    if low <= source_low and source_high <= high and source.category <= target.category:
        return None

    def formula(*operands: Expr) -> tuple[Expr, Expr]:
        given = value(*operands)
        converted, wide = given.to(target), given.to(float64)
        if target.is_floating_point and not exactly:
            return (abs(wide) < math.inf) & (abs(converted.to(float64)) == math.inf), wide
        if source.is_floating_point:
            return ~((trunc(wide) >= low) & (trunc(wide) < high + 1)), trunc(wide)
        return converted.to(int64) != given.to(int64), given

    message = "an integer changes when compared as" if exactly else "a value does not fit"
    return Loss(formula, target, f"{message} {target.name}", exactly)


def overflow(result: Callable[..., Expr], shadow: Callable[..., Expr], dtype: DType) -> Loss:
    """The check that the integer `result(*operands)` did not wrap. `shadow(*operands)` is near its true value."""

    def formula(*operands: Expr) -> tuple[Expr, Expr]:
        true = shadow(*operands)
        return abs(true - result(*operands).to(float64)) >= 2.0 ** (dtype.bits - 1), true

    return Loss(formula, dtype, f"the result overflows {dtype.name}")


@functools.cache
def _cast(source: DType, target: DType) -> Loss | None:
    return conversion(lambda value: value, source, target)


def require_castable_values(op: str, source: Tensor, dtype: DType) -> None:
    if loss := _cast(source.dtype, dtype):
        require_no_loss(op, loss, source._meta, [source])


@functools.cache
def _accumulation(dtype: DType) -> Loss:
    def shadow(_result: Expr, value: Expr, magnitude: Expr) -> Expr:
        # Where terms are so huge that their rounding could hide a wrap, they count as an overflow themselves.
        return where(magnitude < 2.0 ** (dtype.bits + 40), value, magnitude)

    return overflow(lambda result, *_: result, shadow, dtype)


def call_checking_overflow(op: str, function: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    """Call a function that adds or multiplies the elements of its tensors, and raise if an integer result wraps."""
    call = inspect.signature(function).bind(*args, **kwargs)
    given = {name: value for name, value in call.arguments.items() if name not in ("dim", "dims")}
    sources = list(_tensors_in(tuple(given.values())))
    with checked(False):
        result = function(*args, **kwargs)
        for source in sources:
            require_castable_values(op, source, result.dtype)
        if result.dtype not in INTEGERS:
            return result

        def shadow(convert: Callable[[Tensor], Tensor]) -> Tensor:
            call.arguments.update({name: _widened(value, result.dtype, convert) for name, value in given.items()})
            return function(*call.args, **call.kwargs)

        shadows = shadow(lambda values: values), shadow(abs)
        require_no_loss(op, _accumulation(result.dtype), result._meta, [result, *shadows], sources)
    return result


def _widened(argument: object, dtype: DType, convert: Callable[[Tensor], Tensor]) -> object:
    """An argument converted for the float64 shadow of an op that computes in the integer `dtype`."""
    if isinstance(argument, Tensor):
        return convert(argument.to(dtype).to(float64))
    if isinstance(argument, (list, tuple)):
        return tuple(_widened(each, dtype, convert) for each in argument)
    return float64 if isinstance(argument, DType) else int(argument) if isinstance(argument, float) else argument


def _tensors_in(argument: object) -> Iterator[Tensor]:
    if isinstance(argument, Tensor):
        yield argument
    elif isinstance(argument, (list, tuple)):
        for each in argument:
            yield from _tensors_in(each)
