"""Checked mode's checks of a pointwise op. They run before the op writes anything."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from evenflow.core.dtypes import INTEGERS, DType, float64
from evenflow.core.meta import Meta
from evenflow.core.promotion import Promotion, dtype_of
from evenflow.core.scalars import as_number, fitted, require_fit
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.checks import Loss, conversion, overflow, require_no_loss
from evenflow.engine.dispatch.pointwise_typing import Types, Typing
from evenflow.engine.kernels import specs_of
from evenflow.formula.expr import Expr

# Whether an op can overflow on integers. An op whose formula takes no floats gives a float64 formula instead of True.
Overflows = bool | Callable[..., Expr]


class PointwiseCheck:
    def __init__(self, formula: Callable[..., Expr], typing: Typing, overflows: Overflows) -> None:
        self._formula, self._typing, self._overflows = formula, typing, overflows
        self._plans: dict[Hashable, tuple[Types, list[Loss]]] = plans.new_cache()

    def __call__(self, op: str, result: Meta, given: Sequence[Any], operands: Sequence[Any]) -> None:
        """Raise if the call loses information. `given` are the operands before huge ints were wrapped to 64 bits."""
        key = (result.dtype, specs_of(operands))
        types, losses = self._plans.get(key) or plans.remember(self._plans, key, self._plan(*key))
        for name, operand, dtype in zip(self._typing.parameters, given, types.operands, strict=True):
            if (number := as_number(operand)) is None:
                continue
            if name in self._typing.bounded:
                fitted(op, number, dtype)  # what PyTorch refuses is no silent loss
                dtype = dtype if name in self._typing.coefficients else types.promoted
            require_fit(op, number, dtype)
        for loss in losses:
            require_no_loss(op, loss, result, operands)

    def _plan(self, target: DType, specs: Sequence[Any]) -> tuple[Types, list[Loss]]:
        types = self._typing.resolve(specs)

        def result(*values: Expr) -> Expr:
            return self._formula(*types.converted(values)).to(types.result)

        def shadow(*values: Expr) -> Expr:
            if callable(self._overflows):
                return self._overflows(*types.converted(values))
            return self._formula(*(value.to(float64) for value in types.converted(values)))

        compares = self._typing.promote is Promotion.COMPARISON
        losses = [
            conversion(functools.partial(_operand, position), dtype_of(spec), dtype, exactly=compares)
            for position, (spec, dtype) in enumerate(zip(specs, types.operands, strict=True))
            if isinstance(spec, Meta) or (compares and spec is int and dtype.is_floating_point)
        ]
        if self._overflows and types.result in INTEGERS:
            losses.append(overflow(result, shadow, types.result))
        losses.append(conversion(result, types.result, target))
        return types, [loss for loss in losses if loss]


def _operand(position: int, *values: Expr) -> Expr:
    return values[position]
