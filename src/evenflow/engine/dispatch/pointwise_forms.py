"""The decorators that declare a pointwise op, and derive its function, method, in-place and operator forms."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.dtypes import DTypes
from evenflow.core.promotion import Promotion
from evenflow.core.scalars import as_scalar
from evenflow.engine.autograd.derivatives import Rule, Rules, parameter_names
from evenflow.engine.dispatch import interception
from evenflow.engine.dispatch.pointwise import Call, Pointwise
from evenflow.engine.dispatch.pointwise_checks import Overflows, PointwiseCheck
from evenflow.engine.dispatch.pointwise_typing import Typing
from evenflow.engine.dispatch.registry import (
    BOTH,
    IN_PLACE,
    METHOD,
    Declaration,
    Form,
    declare,
    publish,
    require_tensor,
    tensor_positions,
)
from evenflow.engine.tensor import Tensor
from evenflow.formula.expr import Expr

Run = Callable[..., Tensor]

USUAL: Form = BOTH | IN_PLACE
_OPERAND_TYPES = (Tensor, int, float, complex)


def pointwise(
    forms: Form = USUAL,
    *,
    promote: Promotion = Promotion.COMMON,
    accepts: DTypes = dtypes.STANDARD,
    refusal: type[Exception] = NotImplementedError,
    derivative: Rule | Rules | None = None,
    holomorphic: bool = True,
    operator: str | None = None,
    scalars: Sequence[str] = (),
    masks: Sequence[str] = (),
    coefficients: Sequence[str] = (),
    wide_scalars: bool = False,
    bounded: Sequence[str] = (),
    needs_tensor: bool = False,
    requires: Callable[..., None] | None = None,
    overflows: Overflows = False,
    checked: bool = True,
    aliases: Sequence[str] = (),
    name: str | None = None,
) -> Callable[[Callable[..., Expr]], Pointwise]:
    """Declare an op by its scalar formula. `operator` names its Python operator, such as "add" for `+`.

    A formula whose name starts with an underscore is published only as that operator.

    `derivative` is a rule for each parameter, or the one rule of a unary op. `scalars` are the parameters that users
    may pass a number for; an operator takes one on either side. Checked mode tests an op that `overflows`, and skips
    one with `checked=False`. `Derivative` explains `holomorphic`, and `Typing` the rest.
    """

    def decorate(formula: Callable[..., Expr]) -> Pointwise:
        label, parameters = name or formula.__name__.lstrip("_"), parameter_names(formula)
        typing = Typing(
            label,
            parameters,
            promote,
            accepts,
            refusal,
            masks,
            coefficients,
            wide_scalars,
            bounded,
            needs_tensor,
            requires,
        )
        op = Pointwise(
            formula, typing, derivative, PointwiseCheck(formula, typing, overflows) if checked else None, holomorphic
        )
        is_unary = len(op.parameters) == 1
        if operator and is_unary:
            publish(METHOD, f"__{operator}__", op.run)
        elif operator:
            # Python itself reflects comparisons.
            publish(METHOD, f"__{operator}__", op.binary(_as_operator(op.run)))
            if promote is not Promotion.COMPARISON:
                _publish_reflected_and_augmented(operator, op.run, op.overwrite)
        if not formula.__name__.startswith("_"):
            declaration = Declaration(op.name, formula, forms, accepts, aliases)
            method = functools.wraps(formula)(op.unary()) if is_unary and not formula.__defaults__ else None
            _declare(declaration, _argument_binder(op, (*scalars, *coefficients)), method)
        return op

    return decorate


def choice(
    forms: Form = USUAL,
    *,
    accepts: DTypes = dtypes.STANDARD,
    operator: str | None = None,
    aliases: Sequence[str] = (),
    name: str | None = None,
) -> Callable[[Callable[..., Call]], Callable[..., Tensor]]:
    """Declare an op whose arguments select among pointwise ops, as `div`'s rounding mode does.

    The function returns `some_op.on(operands)`, with `input` first. `accepts` only informs the manual.
    """

    def decorate(choose: Callable[..., Call]) -> Callable[..., Tensor]:
        declaration = Declaration(name or choose.__name__, choose, forms, accepts, aliases)
        function, in_place = _declare(declaration, _tensors_required(declaration.name, choose))
        if operator:
            publish(METHOD, f"__{operator}__", _as_operator(function))
            _publish_reflected_and_augmented(operator, function, in_place)
        return function

    return decorate


def _tensors_required(op: str, choose: Callable[..., Call]) -> Callable[..., Call]:
    tensors = [(position, parameter_names(choose)[position]) for position in tensor_positions(choose)]

    def checking(*args: Any, **kwargs: Any) -> Call:
        for position, name in tensors:
            if position < len(args):
                if not isinstance(args[position], Tensor):
                    require_tensor(op, name, args[position])
            elif name in kwargs:
                require_tensor(op, name, kwargs[name])
        return choose(*args, **kwargs)

    return checking if tensors else choose


def _argument_binder(op: Pointwise, scalars: Sequence[str]) -> Callable[..., Call]:
    tensors = [(position, name) for position, name in enumerate(op.parameters) if name not in scalars]

    def bind(*operands: Any, **named: Any) -> Call:
        if named or len(operands) != len(op.parameters):
            try:
                bound = inspect.signature(op.formula).bind(*operands, **named)
            except TypeError as error:
                raise TypeError(f"{op.name}: {error}") from None
            bound.apply_defaults()
            operands = tuple(bound.arguments.values())
        for position, name in tensors:
            if not isinstance(operands[position], Tensor):
                require_tensor(op.name, name, operands[position])
        return op, operands  # type: ignore[return-value]  # a plain tuple is quicker

    return bind


def _declare(declaration: Declaration, choose: Callable[..., Call], method: Run | None = None) -> tuple[Run, Run]:
    @functools.wraps(declaration.source)
    def function(*args: Any, out: Tensor | None = None, **kwargs: Any) -> Tensor:
        try:
            op, operands = choose(*args, **kwargs)
            return op.run(*operands) if out is None else op.write_to(out, *operands)
        except TypeError:
            if interception.turns_on_for(args, kwargs):
                return function(*args, **kwargs if out is None else {**kwargs, "out": out})
            raise

    @functools.wraps(declaration.source)
    def in_place(*args: Any, **kwargs: Any) -> Tensor:
        op, operands = choose(*args, **kwargs)
        return op.overwrite(*operands)

    function.__name__, in_place.__name__ = declaration.name, f"{declaration.name}_"
    method = method or function
    method.__name__ = declaration.name  # overrides tell functions apart by name
    declare(declaration, function, method, in_place)
    return function, in_place


def _publish_reflected_and_augmented(name: str, run: Run, overwrite: Run) -> None:
    publish(METHOD, f"__r{name}__", _as_operator(lambda tensor, other: run(other, tensor)))
    publish(METHOD, f"__i{name}__", _as_operator(overwrite))


def _as_operator(run: Run) -> Run:
    """Wrap `run` as an operator. It also takes a NumPy array, and returns NotImplemented for other objects."""

    def operate(tensor: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERAND_TYPES):
            return run(tensor, other)
        if isinstance(other, np.ndarray):
            return run(tensor, tensor.new_tensor(other, dtype=dtypes.BY_NAME.get(other.dtype.name)))
        return NotImplemented if (number := as_scalar(other)) is None else run(tensor, number)

    return operate
