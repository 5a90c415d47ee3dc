"""How a pointwise op's dtypes follow from its operands'."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import DType, DTypes
from evenflow.core.meta import Meta
from evenflow.core.promotion import Promotion, can_cast, common_dtype, dtype_of
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.registry import require_dtype
from evenflow.formula.expr import Expr


class Types(NamedTuple):
    """The dtypes of one call."""

    operands: DTypes  # what each operand is converted to
    promoted: DType
    result: DType

    def converted(self, values: Sequence[Expr]) -> list[Expr]:
        """The operands in the dtypes that the formula computes in."""
        return [value.to(dtype).to(dtypes.widened(dtype)) for value, dtype in zip(values, self.operands, strict=True)]


@dataclass(frozen=True)
class Typing:
    """A pointwise op's rules for dtypes."""

    op: str
    parameters: Sequence[str]
    promote: Promotion
    accepts: DTypes  # the promoted dtypes that the op supports
    refusal: type[Exception]
    masks: Sequence[str]  # operands that must be bool
    coefficients: Sequence[str]  # operands that are converted to the promoted dtype but do not affect it
    wide_scalars: bool  # whether a scalar beside a half keeps float32's range and precision
    bounded: Sequence[str]  # operands where a scalar that does not fit is refused, and not wrapped
    needs_tensor: bool  # whether it refuses operands that are all scalars
    requires: Callable[..., None] | None  # takes each operand's meta or scalar type, and raises if they do not suit
    _resolved: dict[Hashable, Types] = field(default_factory=plans.new_cache)

    def resolve(self, specs: Sequence[Meta | type]) -> Types:
        """The dtypes of a call with these operands. It raises if the op does not support them."""
        # Of a tensor's shape, only whether it has dimensions and whether it has one element can matter.
        key = tuple([(s.dtype, not s.shape, s.numel == 1) if type(s) is Meta else s for s in specs])
        return self._resolved.get(key) or plans.remember(self._resolved, key, self._resolve(specs))

    def _resolve(self, specs: Sequence[Meta | type]) -> Types:
        if self.needs_tensor and not any(isinstance(spec, Meta) for spec in specs):
            raise TypeError(f"{self.op}: got only numbers; at least one operand must be a tensor")
        if self.requires:
            self.requires(*specs)
        named = list(zip(self.parameters, specs, strict=True))
        common = common_dtype(spec for name, spec in named if name not in (*self.masks, *self.coefficients))
        promoted = self.promote.operand_dtype(common)
        # A wide unsigned integer that is read as a float needs no support of its own.
        require_dtype(self.op, promoted if common in dtypes.WIDE_UNSIGNED else common, self.accepts, self.refusal)
        operands = tuple(self._operand_dtype(name, spec, promoted) for name, spec in named)
        return Types(operands, promoted, self.promote.result_dtype(common))

    def _operand_dtype(self, name: str, spec: Meta | type, promoted: DType) -> DType:
        dtype = dtype_of(spec)
        if name in self.masks:
            if dtype is not dtypes.bool_:
                raise RuntimeError(f"{self.op}: `{name}` is {dtype.name}; it must be bool")
            return dtype
        if name in self.coefficients:
            if dtype.is_complex and not promoted.is_complex:
                raise RuntimeError(f"{self.op}: `{name}` is complex, but the operands are {promoted.name}; pass a real")
            if dtype.is_floating_point and not can_cast(dtype, promoted):
                raise RuntimeError(f"{self.op}: `{name}` is a float, but the operands are {promoted.name}; pass an int")
            return dtypes.widened(promoted)
        is_scalar = not isinstance(spec, Meta) or (spec.numel == 1 and self.parameters.index(name) == 1)
        return dtypes.widened(promoted) if self.wide_scalars and is_scalar else promoted
