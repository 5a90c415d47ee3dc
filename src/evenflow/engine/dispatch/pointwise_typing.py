"""How a pointwise op's dtypes follow from its operands'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import DType, DTypes
from evenflow.core.meta import Meta
from evenflow.core.promotion import Promotion, can_cast, common_dtype, dtype_of
from evenflow.engine.dispatch.registry import require_dtype
from evenflow.formula.expr import Expr


class Types(NamedTuple):
    """The dtypes of one call."""

    entries: DTypes  # what each operand is converted to
    promoted: DType
    result: DType

    def entered(self, values: Sequence[Expr]) -> list[Expr]:
        """The operands as the formula gets them."""
        return [value.to(dtype).to(dtypes.widened(dtype)) for value, dtype in zip(values, self.entries, strict=True)]


@dataclass(frozen=True)
class Typing:
    op: str
    parameters: Sequence[str]
    promote: Promotion
    accepts: DTypes  # common dtypes
    refusal: type[Exception]
    masks: Sequence[str]  # operands that must be bool
    coefficients: Sequence[str]  # operands that take the common dtype, and have no say in it
    wide_scalars: bool  # whether a scalar beside a half keeps float32's range and precision
    bounded: Sequence[str]  # operands where a scalar that does not fit is refused, and not wrapped
    needs_tensor: bool  # whether it refuses operands that are all scalars
    requires: Callable[..., None] | None  # takes each operand's meta or scalar type, and raises if they do not suit

    def resolve(self, kinds: Sequence[Meta | type]) -> Types:
        """The dtypes for these operands, unless the op refuses them."""
        if self.needs_tensor and not any(isinstance(kind, Meta) for kind in kinds):
            raise TypeError(f"{self.op}: got only numbers; at least one operand must be a tensor")
        if self.requires:
            self.requires(*kinds)
        named = list(zip(self.parameters, kinds, strict=True))
        common = common_dtype(kind for name, kind in named if name not in (*self.masks, *self.coefficients))
        require_dtype(self.op, common, self.accepts, self.refusal)
        promoted = self.promote.operand_dtype(common)
        entries = tuple(self._entry(name, kind, promoted) for name, kind in named)
        return Types(entries, promoted, self.promote.result_dtype(common))

    def _entry(self, name: str, kind: Meta | type, promoted: DType) -> DType:
        dtype = dtype_of(kind)
        if name in self.masks:
            if dtype is not dtypes.bool_:
                raise RuntimeError(f"{self.op}: `{name}` is {dtype.name}; it must be bool")
            return dtype
        if name in self.coefficients:
            if dtype.is_floating_point and not can_cast(dtype, promoted):
                raise RuntimeError(f"{self.op}: `{name}` is a float, but the operands are {promoted.name}; pass an int")
            return dtypes.widened(promoted)
        is_scalar = not isinstance(kind, Meta) or (kind.numel == 1 and self.parameters.index(name) == 1)
        return dtypes.widened(promoted) if self.wide_scalars and is_scalar else promoted
