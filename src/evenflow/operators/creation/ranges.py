"""New vectors of evenly spaced numbers."""

from __future__ import annotations

import math
import operator
import warnings
from typing import Any, Unpack

from evenflow.core import dtypes, scalars
from evenflow.core.dtypes import NUMBERS, DType
from evenflow.core.scalars import Number, Scalar
from evenflow.engine import kernels
from evenflow.engine.dispatch.registry import FUNCTION, op, require_dtype
from evenflow.engine.kernels import Position
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr, where
from evenflow.operators.arguments import number_from, scalar_from
from evenflow.operators.creation.factories import Options, finished, resolved, unfilled


@kernels.Map
def _stepped(index: Expr, start: Expr, step: Expr) -> Expr:
    return start + index.to(step.dtype) * step


@op(FUNCTION)
def arange(
    start: Tensor | Number | None = None,
    end: Tensor | Number | None = None,
    step: Tensor | Number = 1,
    **options: Unpack[Options],
) -> Tensor:
    """The numbers from `start`, `step` apart, that come before `end`. A single argument is the end."""
    given = (0, start, step) if end is None else (0 if start is None else start, end, step)
    first, last, stride = numbers = [number_from("arange", each) for each in given]
    is_integral = float not in map(type, numbers)
    dtype, device = resolved("arange", options, dtypes.int64 if is_integral else None)
    require_dtype("arange", dtype, NUMBERS)
    if not (math.isfinite(first) and math.isfinite(last) and (last - first) * stride >= 0 and stride):
        raise RuntimeError(f"arange: steps of {stride} do not lead from {first} to {last}")
    if dtype is dtypes.int64 and not is_integral:
        # For this dtype alone, PyTorch drops the fractions before it counts the steps.
        first, last, stride = (int(scalars.fitted("arange", each, dtype)) for each in numbers)
        if not stride:
            raise ValueError(f"arange: a step of {step} is 0 in int64; use a floating dtype")
        is_integral = True
    count = -((first - last) // stride) if is_integral else (last - first) / stride
    if not count < 2**63:
        raise RuntimeError(f"arange: the number of steps of {stride} from {first} to {last} overflows 64 bits")
    result = unfilled("arange", [math.ceil(count)], options, dtype, device)
    # Whole numbers that are exact in float64 give the same result in int64, which every device supports.
    in_integers = not dtype.is_floating_point or (is_integral and max(map(abs, numbers)) < 2**53)
    number_type, carrier = (int, dtypes.int64) if in_integers else (float, dtypes.float64)
    first, stride = (number_type(scalars.fitted("arange", each, carrier)) for each in (first, stride))
    _stepped(Position(result._meta.shape, (1,)), first, stride, out=result.data)
    return finished(result, options)


@op(FUNCTION, name="range")
def _closed_range(start: Number, end: Number, step: Number = 1, **options: Unpack[Options]) -> Tensor:
    """The deprecated form of `arange` that includes `end`, and is floating by default."""
    warnings.warn("range: it is deprecated; use arange, which leaves out the end", stacklevel=3)
    dtype, device = resolved("range", options)
    require_dtype("range", dtype, NUMBERS)
    number_type = float if dtype.is_floating_point else int
    first, last, stride = (number_type(number_from("range", each)) for each in (start, end, step))
    if not (math.isfinite(first) and math.isfinite(last) and (last - first) * stride >= 0 and stride):
        raise RuntimeError(f"range: steps of {stride} do not lead from {first} to {last}")
    result = unfilled("range", [int((last - first) / stride + 1)], options, dtype, device)
    _stepped(Position(result._meta.shape, (1,)), first, stride, out=result.data)
    return finished(result, options)


@kernels.Map
def _spaced(index: Expr, start: Expr, end: Expr, step: Expr, steps: Expr, half: Expr) -> Expr:
    # Each half is measured from its own end, so that both ends are exact.
    ahead, behind = index.to(dtypes.float64), (steps - 1 - index).to(dtypes.float64)
    return where(index < half, start + step * ahead, end - step * behind)


def _complex_dtype(name: str, start: Tensor | Scalar, end: Tensor | Scalar, options: Options) -> DType | None:
    """The default dtype if an end is complex, and otherwise None."""
    if not any(each.is_complex() if isinstance(each, Tensor) else isinstance(each, complex) for each in (start, end)):
        return None
    dtype = dtypes.dtype_from(name, options.get("dtype") or scalars.natural_dtype(complex))
    require_dtype(name, dtype, dtypes.COMPLEX, RuntimeError)
    return dtype


def _ends(name: str, start: Tensor | Scalar, end: Tensor | Scalar, steps: int, dtype: DType) -> list[Any]:
    """The ends as Python numbers. For an integer `dtype` and more than one step, they are first cast to it."""
    if any(isinstance(each, Tensor) and each.ndim for each in (start, end)):
        raise RuntimeError(f"{name}: the ends must be numbers or 0-dim tensors")
    ends: list[Any] = [scalar_from(name, each) for each in (start, end)]
    if steps <= 1 or dtype in dtypes.DIFFERENTIABLE:
        return ends
    require_dtype(name, dtype, NUMBERS)
    return [scalars.wrapped(int(scalars.fitted(name, each, dtype)), dtype) for each in ends]


@op(FUNCTION)
def linspace(start: Tensor | Scalar, end: Tensor | Scalar, steps: int, **options: Unpack[Options]) -> Tensor:
    """A vector of `steps` evenly spaced numbers, from `start` to `end` inclusive."""
    steps = operator.index(steps)
    result = unfilled("linspace", [steps], options, _complex_dtype("linspace", start, end, options))
    first, last = _ends("linspace", start, end, steps, result.dtype)
    step, half = (last - first) / max(steps - 1, 1), max(steps // 2, 1)
    _spaced(Position((steps,), (1,)), first * 1.0, last * 1.0, step, steps, half, out=result.data)
    return finished(result, options)


@op(FUNCTION)
def logspace(
    start: Tensor | Scalar, end: Tensor | Scalar, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of each number of `linspace`."""
    dtype, device = resolved("logspace", options, _complex_dtype("logspace", start, end, options))
    first, last = _ends("logspace", start, end, steps, dtype)
    exponents = linspace(
        first, last, steps, dtype=dtypes.complex128 if dtype.is_complex else dtypes.float64, device=device
    )
    return finished((float(base) ** exponents).to(dtype), options)
