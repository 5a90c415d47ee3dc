"""Argument checks that several families of ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from evenflow.core import scalars
from evenflow.core.dtypes import DIFFERENTIABLE, DType, bool_
from evenflow.core.meta import Meta
from evenflow.core.scalars import Number, Scalar
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.tensor import Tensor

T = TypeVar("T")


def require_ndim(op: str, input: Tensor, least: int) -> None:
    if input.ndim < least:
        raise RuntimeError(f"{op}: got {input.ndim} dimensions; it takes at least {least}")


def require_same_dtype(op: str, first: Meta, second: Meta) -> None:
    if first.dtype is not second.dtype:
        raise RuntimeError(
            f"{op}: got {first.dtype.name} and {second.dtype.name}; both must have one dtype, so convert one with to()"
        )


def number_from(name: str, value: object) -> Number:
    """A user's argument as a Python number. It may also be a NumPy scalar or a tensor of one element."""
    number = scalars.as_number(value.item() if isinstance(value, Tensor) else value)
    if number is None:
        raise TypeError(f"{name}: the value must be a number, not {type(value).__name__}")
    return number


def scalar_from(name: str, value: object) -> Scalar:
    """`number_from`, for an argument that may be complex."""
    scalar = scalars.as_scalar(value.item() if isinstance(value, Tensor) else value)
    return number_from(name, value) if scalar is None else scalar


def scalar_in(op: str, value: object, dtype: DType) -> Scalar:
    """`number_in`, for an argument that may be complex."""
    scalar = scalar_from(op, value)
    if isinstance(scalar, complex):
        scalar = scalars.fitted_scalar(op, scalar, dtype)
    return scalar if isinstance(scalar, complex) else number_in(op, scalar, dtype)


def number_in(op: str, value: object, dtype: DType) -> Number:
    """A number that fits `dtype` and does not promote it: for an integer dtype, a float loses its fraction."""
    number = scalars.fitted(op, number_from(op, value), dtype)
    return number if dtype in DIFFERENTIABLE else bool(number) if dtype is bool_ else int(number)


def private_copy(input: Tensor) -> Tensor:
    """`input`, or a copy if autograd would save it. PyTorch's op does not save it, so a program may write to it."""
    return input.clone() if MODE.enabled and input.requires_grad else input


def both_given(op: str, first: str, second: str) -> TypeError:
    """The error for two arguments of which one would have to be ignored."""
    return TypeError(f"{op}: got both {first} and {second}; it takes one of them")


def listed_or_named(op: str, listed: Sequence[T], keyword: str, named: T | None) -> Sequence[T]:
    """The sizes to pass to `unpacked`, for an op that takes them either as `*listed` or under a keyword."""
    if named is None:
        return listed
    if listed:
        raise both_given(op, "positional arguments", f"`{keyword}`")
    return [named]
