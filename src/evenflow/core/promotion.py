"""Which dtype an op computes in and which it returns."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta
from evenflow.core.scalars import natural_dtype


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that holds the values of both, where any float counts as holding any integer."""
    if type1 is type2:
        return type1
    pair = (type1, type2)
    has_float = type1.is_floating_point or type2.is_floating_point
    if any(each in dtypes.FLOAT8 or (each in dtypes.WIDE_UNSIGNED and not has_float) for each in pair):
        raise RuntimeError(f"{type1.name} and {type2.name} have no common dtype; convert one of them with to()")
    if type1.is_complex or type2.is_complex:
        return promote_types(type1.to_real(), type2.to_real()).to_complex()
    if type1.category != type2.category:
        return type1 if type1.category > type2.category else type2
    if type1.itemsize != type2.itemsize:
        return type1 if type1.itemsize > type2.itemsize else type2
    return dtypes.float32 if type1.is_floating_point else dtypes.int16


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of one dtype may be written into a tensor of another."""
    return from_.category <= to.category


def dtype_of(operand: Meta | type) -> DType:
    """The dtype of a tensor, or the one that a Python scalar type stands for."""
    return operand.dtype if isinstance(operand, Meta) else natural_dtype(operand)


def common_dtype(operands: Iterable[Meta | type]) -> DType:
    """The promoted dtype of tensors and Python scalar types.

    Dimensioned tensors outrank 0-dim ones, which outrank scalars; a lower rank counts only with a higher category.
    """
    by_rank: dict[int, DType] = {}
    for operand in operands:
        rank, dtype = (0 if operand.shape else 1) if isinstance(operand, Meta) else 2, dtype_of(operand)
        by_rank[rank] = promote_types(by_rank.get(rank, dtype), dtype)
    return functools.reduce(_outranking, (by_rank[rank] for rank in sorted(by_rank)))


def _outranking(higher: DType, lower: DType) -> DType:
    if lower.is_complex and higher.is_floating_point:
        return higher.to_complex()
    return lower if lower.category > higher.category else higher


class Promotion(enum.Enum):
    """How a pointwise op derives its dtypes from the common dtype of its operands."""

    COMMON = enum.auto()
    TO_FLOAT = enum.auto()  # integers and bools become the default float
    COMPARISON = enum.auto()  # compared in the common dtype, with a bool result
    MAGNITUDE = enum.auto()  # like COMMON, but a complex operand gives a real result
    PHASE = enum.auto()  # like TO_FLOAT, but a complex operand gives a real result
    LOGICAL = enum.auto()  # each operand is read as a bool

    def operand_dtype(self, common: DType) -> DType:
        if self in (Promotion.TO_FLOAT, Promotion.PHASE) and common not in dtypes.DIFFERENTIABLE:
            return dtypes.defaults.dtype
        return dtypes.bool_ if self is Promotion.LOGICAL else common

    def result_dtype(self, common: DType) -> DType:
        if self in (Promotion.MAGNITUDE, Promotion.PHASE):
            return self.operand_dtype(common).to_real()
        return dtypes.bool_ if self is Promotion.COMPARISON else self.operand_dtype(common)
