"""Pointwise ops: from a scalar formula to a call that is one lookup, one allocation and one launch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from evenflow.core.checking import CHECKING
from evenflow.core.devices import CPU
from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta, meta_like, pointwise_meta
from evenflow.core.promotion import Promotion
from evenflow.core.scalars import CARRIERS, Scalar, as_scalar, carried, fitted, fitted_scalar
from evenflow.engine.autograd.derivatives import Derivative, Rule, Rules, flat
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch import plans
from evenflow.engine.dispatch.pointwise_checks import PointwiseCheck
from evenflow.engine.dispatch.pointwise_typing import Types, Typing
from evenflow.engine.dispatch.registry import prepare_out, require_castable
from evenflow.engine.kernels import (
    device_of,
    kinds_of,
    map_launch,
    naming_refusals,
    raise_fault,
    shape_of,
    skip,
    specs_of,
)
from evenflow.engine.overlap import pointwise_source, require_distinct_elements
from evenflow.engine.tensor import Tensor, wrap_buffer
from evenflow.formula.expr import Expr
from evenflow.formula.program import Program
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Buffer, Launch
from evenflow.runtime.observer import CURRENT, OBSERVERS

TensorOrNumber = Tensor | Scalar


# The launch, the result's meta and its allocator. Python unpacks a plain tuple faster than a named one.
Plan = tuple[Launch, Meta, Callable[[], Buffer]]


class PlanInto(NamedTuple):
    """The plan of an in-place or `out=` call."""

    launch: Launch
    distance: Callable[[Buffer, Buffer], int | None]


class Call(NamedTuple):
    """A pointwise op together with its operands. A function under `@choice` returns one."""

    op: Pointwise
    operands: Sequence[TensorOrNumber]


class Pointwise:
    """One pointwise op, with its cached plans. Calling it returns a new tensor."""

    def __init__(
        self,
        formula: Callable[..., Expr],
        typing: Typing,
        derivative: Rule | Rules | None,
        check: PointwiseCheck | None,
        holomorphic: bool = True,
    ) -> None:
        self.name, self.parameters = typing.op, typing.parameters
        self.formula, self.typing, self._check = formula, typing, check
        rules = {self.parameters[0]: derivative} if callable(derivative) else derivative
        self.derivative = rules and Derivative(self.name, self.parameters, rules, holomorphic)
        # PyTorch leaves the history of a tensor as it is when a logical op overwrites it.
        self._when_overwriting = None if typing.promote is Promotion.LOGICAL else _CONSTANT
        self._in_place_name = f"{self.name}_"
        self._plans: dict[Any, Plan] = plans.new_cache()
        self._plans_into: dict[Any, PlanInto] = plans.new_cache()
        # These hold the same plans, but stay empty while any thread is in checked mode.
        self._fast_path: dict[Any, Plan] = plans.new_fast_path()
        self._fast_path_into: dict[Any, PlanInto] = plans.new_fast_path()
        self._programs: dict[Any, Program] = plans.new_cache()
        arity = len(self.parameters)
        self.run = self.unary() if arity == 1 else self.binary(self._general) if arity == 2 else self._general

    def __call__(self, *operands: Any) -> Tensor:
        # A `Fused` rule is traced with symbols in place of its tensors, and there an op stands for its formula.
        return cast("Tensor", self.formula(*operands)) if type(operands[0]) is Expr else self.run(*operands)

    def on(self, *operands: TensorOrNumber) -> Call:
        return Call(self, operands)

    def _general(self, *operands: Any) -> Tensor:
        if (plan := self._fast_path.get(_key(operands))) is None:
            given, operands = operands, self._normalised(operands)
            specs = specs_of(operands)
            plan = self._plans.get(specs) or plans.remember(self._plans, specs, self._plan(specs))
            plans.offer_to_fast_path(self._fast_path, specs, plan)
            if CHECKING.enabled and self._check:
                self._check(self.name, plan[1], given, operands)
        launch, meta, allocate = plan
        result = wrap_buffer(allocate(), meta, 0)
        if OBSERVERS:  # an observer disables the fast paths, so only this one reports
            CURRENT.observer.allocated(result._buffer)
        if faults := launch(result, *operands):
            raise_fault(self.name, faults)
        self._record(operands, result)
        return result

    # `unary` and `binary` are the fast paths: `_general` without its loops, for operands that have a cached plan.

    def unary(self) -> Callable[..., Tensor]:
        cache, general = self._fast_path, self._general

        def run(a: Any) -> Tensor:
            try:
                launch, meta, allocate = cache[(a._meta,)]
            except (KeyError, AttributeError):
                pass
            else:
                result = wrap_buffer(allocate(), meta, 0)
                if not launch(result, a):
                    if a._tracked:
                        self._record((a,), result)
                    return result
            return general(a)

        return run

    def binary(self, general: Callable[..., Tensor]) -> Callable[..., Tensor]:
        cache = self._fast_path

        def run(a: Any, b: Any) -> Tensor:
            a_is_tensor, b_is_tensor = isinstance(a, Tensor), isinstance(b, Tensor)
            try:
                launch, meta, allocate = cache[a._meta if a_is_tensor else type(a), b._meta if b_is_tensor else type(b)]
                result = wrap_buffer(allocate(), meta, 0)
                if not launch(result, a, b):
                    if (a_is_tensor and a._tracked) or (b_is_tensor and b._tracked):
                        self._record((a, b), result)
                    return result
            except (KeyError, OverflowError):
                pass
            return general(a, b)

        return run

    def _record(self, operands: Sequence[Any], result: Tensor) -> None:
        if self.derivative and (node := self.derivative.begin(operands)):
            node.finish([result])

    def overwrite(self, *given: Any) -> Tensor:
        """The in-place form: the result replaces the first operand."""
        return self._into(given[0], given, self._in_place_name)

    def write_to(self, out: Tensor, *given: Any) -> Tensor:
        """The `out=` form."""
        operands = self._normalised(given)
        specs: Sequence[Any] = specs_of(operands)
        is_recorded = bool(self.derivative) and any(getattr(each, "requires_grad", False) for each in operands)
        dtype, shape = self.typing.resolve(specs).result, shape_of(self.name, specs)
        if any(each is out for each in operands) and out.shape != shape:
            raise RuntimeError(f"{self.name}: `out` is an input too, so it cannot take the shape {list(shape)}")
        prepare_out(self.name, out, dtype, shape, is_recorded)
        return self._into(out, given, self.name)

    def _into(self, target: Tensor, operands: Sequence[Any], name: str) -> Tensor:
        if (plan := self._fast_path_into.get(_key((target, *operands)))) is None:
            require_distinct_elements(name, target)
            given, operands = operands, self._normalised(operands)
            specs = specs_of((target, *operands))
            plan = self._plans_into.get(specs) or plans.remember(self._plans_into, specs, self._plan_into(name, *specs))
            plans.offer_to_fast_path(self._fast_path_into, specs, plan)
            if CHECKING.enabled and self._check:
                self._check(name, target._meta, given, operands)
        launch, distance = plan
        for each in operands:
            if each is not target and isinstance(each, Tensor) and distance(target._buffer, each._buffer) is not None:
                safe = [pointwise_source(name, target, operand) for operand in operands]
                if any(map(operator.is_not, safe, operands)):
                    return self._into(target, safe, name)
        derivative = self.derivative or (self._when_overwriting if target._tracked else None)
        node = derivative.begin(operands, overwritten=target) if derivative and MODE.enabled else None
        target._write_counter()[0] += 1
        if faults := launch(target, *operands):
            raise_fault(name, faults)
        if node is not None:
            node.finish([target], overwritten=True)
        return target

    def _normalised(self, given: Sequence[Any]) -> tuple[Any, ...]:
        """The operands as kernels take them: tensors on one device, and plain numbers of at most 64 bits."""
        for each in given:
            if not (each._meta.device is CPU if isinstance(each, Tensor) else type(each) is float):
                break
        else:
            return tuple(given)
        operands = [each if isinstance(each, Tensor) else as_scalar(each) for each in given]
        for name, operand, original in zip(self.parameters, operands, given, strict=True):
            if operand is None:
                raise TypeError(f"{self.name}: `{name}` must be a tensor or a number, not {type(original).__name__}")
        elsewhere = [each.device for each in operands if isinstance(each, Tensor) and each.device is not CPU]
        for position, operand in enumerate(operands):
            if type(operand) is int and operand.bit_length() >= 64:
                specs: Sequence[Any] = specs_of(operands)
                convert = fitted if self.parameters[position] in self.typing.bounded else carried
                operands[position] = convert(self.name, operand, self.typing.resolve(specs).promoted)
            elif elsewhere and isinstance(operand, Tensor) and operand.device is CPU and not operand.ndim:
                operands[position] = operand.to(elsewhere[0])
        return tuple(operands)

    def _plan(self, specs: Sequence[Any]) -> Plan:
        types = self.typing.resolve(specs)
        # PyTorch converts an operand by copying it, and the result follows the layout of that copy.
        tensors = [
            spec if spec.dtype in (dtype, types.promoted) else meta_like(spec)
            for spec, dtype in zip(specs, types.operands, strict=True)
            if isinstance(spec, Meta)
        ]
        device = device_of(self.name, tensors) if tensors else CPU
        meta = pointwise_meta(self.name, types.result, tensors, device)
        return self._launch(meta, specs, types), meta, backend_of(device).allocator(meta.nbytes)

    def _plan_into(self, name: str, target: Any, *specs: Any) -> PlanInto:
        backend = backend_of(device_of(name, (target, *specs)))
        if (shape := shape_of(name, (target, *specs))) != target.shape:
            raise RuntimeError(f"{name}: a result of shape {list(shape)} does not fit {list(target.shape)}")
        types = self.typing.resolve(specs)
        require_castable(name, types.result, target.dtype)
        return PlanInto(self._launch(target, specs, types), backend.distance)

    def _trace(self, specs: Sequence[Any], types: Types, dtype: DType) -> Program:
        def body(*values: Expr) -> Expr:
            return self.formula(*types.converted(values)).to(types.result).to(dtype)

        return Program(body, [spec.dtype if isinstance(spec, Meta) else CARRIERS[spec] for spec in specs])

    def _launch(self, result: Meta, specs: Sequence[Any], types: Types) -> Launch:
        if not result.numel:
            return skip
        key = kinds_of(specs), types, result.dtype
        if (program := self._programs.get(key)) is None:
            program = plans.remember(self._programs, key, naming_refusals(self.name, self._trace, specs, *key[1:]))
        launch = naming_refusals(self.name, map_launch, program, [result], specs)
        launch = backend_of(result.device).expecting(launch, [result, *specs])
        if not self.typing.bounded:
            return launch
        bounded = [
            (position, types.operands[position])
            for position, name in enumerate(self.parameters)
            if name in self.typing.bounded and not isinstance(specs[position], Meta)
        ]

        def launch_if_fitting(result: Tensor, *operands: Any) -> int:
            for position, dtype in bounded:
                fitted_scalar(self.name, operands[position], dtype)
            return launch(result, *operands)

        return launch_if_fitting if bounded else launch


def _key(operands: Sequence[Any]) -> tuple[Any, ...]:
    """The fast-path key: `specs_of`, except that an int too wide for a kernel matches no plan."""
    return tuple(
        [
            o._meta if isinstance(o, Tensor) else (type(o) is not int or o.bit_length() < 64) and type(o)
            for o in operands
        ]
    )


# A tensor that requires grad and is overwritten by, say, a comparison no longer depends on its past.
_CONSTANT = Derivative("constant", ("input",), {"input": flat})
