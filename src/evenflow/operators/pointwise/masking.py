"""Ops that choose between two values by a mask: `where` and `masked_fill`."""

from __future__ import annotations

import warnings
from typing import overload

from evenflow.core.dtypes import ALL, DType, uint8
from evenflow.engine.dispatch.pointwise import Pointwise, TensorOrNumber
from evenflow.engine.dispatch.pointwise_forms import pointwise
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, METHOD, op
from evenflow.engine.tensor import Tensor
from evenflow.formula import expr
from evenflow.formula.expr import Expr
from evenflow.operators.arguments import scalar_in


def kept(grad: Tensor, mask: Tensor) -> Tensor:
    """`grad` where the mask holds, and 0 elsewhere."""
    return _where(mask, grad, 0)


def dropped(grad: Tensor, mask: Tensor) -> Tensor:
    """0 where the mask holds, and `grad` elsewhere."""
    return _where(mask, 0, grad)


@pointwise(
    accepts=ALL,
    masks=["condition"],
    bounded=["input", "other"],
    wide_scalars=True,
    derivative={
        "input": lambda grad, condition: kept(grad, condition),
        "other": lambda grad, condition: dropped(grad, condition),
    },
)
def _where(condition: Expr, input: Expr, other: Expr) -> Expr:
    return expr.where(condition, input, other)


blend: Pointwise = _where  # the three-argument `where` alone, which `Fused` rules can trace


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: TensorOrNumber, other: TensorOrNumber) -> Tensor: ...
@op(FUNCTION)
def where(
    condition: Tensor, input: TensorOrNumber | None = None, other: TensorOrNumber | None = None
) -> Tensor | tuple[Tensor, ...]:
    """`input` where the condition holds, and `other` elsewhere. With neither, the indices at which it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return _where.run(condition != 0 if condition._meta.dtype is uint8 else condition, input, other)


@op(METHOD, name="where")
def _where_method(input: Tensor, condition: Tensor, other: TensorOrNumber) -> Tensor:
    """The tensor where the condition holds, and `other` elsewhere."""
    return where(condition, input, other)


@pointwise(
    accepts=ALL,
    masks=["mask"],
    derivative={"input": lambda grad, mask: dropped(grad, mask), "value": lambda grad, mask: kept(grad, mask)},
)
def _masked_fill(input: Expr, mask: Expr, value: Expr) -> Expr:
    return expr.where(mask, value, input)


def _filler(name: str, value: TensorOrNumber, dtype: DType) -> TensorOrNumber:
    """`value` in a form that does not promote `dtype`."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"{name}: got a value of shape {list(value.shape)}; it must be 0-dim")
        if value.dtype is not dtype:
            scalar_in(name, value, dtype)  # raises an error if the value does not fit
        return value.to(dtype)
    return scalar_in(name, value, dtype)


@op(BOTH)
def masked_fill(input: Tensor, mask: Tensor, value: TensorOrNumber) -> Tensor:
    """A contiguous copy with `value` where the mask holds."""
    return _masked_fill(input, mask, _filler("masked_fill", value, input.dtype)).contiguous()


@op(METHOD)
def masked_fill_(input: Tensor, mask: Tensor, value: TensorOrNumber) -> Tensor:
    """Write `value` where the mask holds."""
    target = input
    if not input._meta.is_dense and input._meta.repeats_elements:
        warnings.warn(
            "masked_fill_: the tensor is expanded, so one write changes several elements; clone it first", stacklevel=3
        )
        mask = mask.expand(input.shape)
        for dim, stride in enumerate(input._meta.strides):
            if not stride and input.shape[dim] > 1:
                target, mask = target.narrow(dim, 0, 1), mask.amax(dim, keepdim=True)
    _masked_fill.overwrite(target, mask, _filler("masked_fill_", value, input.dtype))
    return input
