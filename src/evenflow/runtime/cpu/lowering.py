"""Formulas as LLVM instructions. A value that is the same in all lanes stays a scalar."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from evenflow.core.dtypes import HALVES, DType, bool_, float16, float32, int16
from evenflow.formula import halves
from evenflow.formula.expr import Expr
from evenflow.formula.program import Evaluator, Formula, Program
from evenflow.runtime.cpu import division
from evenflow.runtime.cpu.builder import (
    Value,
    Variable,
    assign,
    call,
    from_lanes,
    hoist_invariants,
    intrinsic,
    literal,
    matched,
    multiply_add,
    select,
    target,
    while_,
)

_OPERATORS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "select": select,
    "multiply_add": multiply_add,
    "xor": lambda a, b: a.binary("xor", b),
    "div": lambda a, b: a.binary("fdiv", b),
    "shl": lambda a, b: a.binary("shl", b),
    "shr": lambda a, b: a.binary("ashr" if a.dtype.is_signed else "lshr", b),
    "neg": lambda a: Value(a.dtype, a.lanes, assign(f"fneg {a}")),
    "abs": functools.partial(intrinsic, "fabs"),
    "round_even": functools.partial(intrinsic, "rint"),
    **{name: functools.partial(intrinsic, name) for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
}

_CHEAP = frozenset({"input", "constant", "convert"})

Reader = Callable[[int, Value | None], Value]  # (input's index, displacement) to its value


class Lowering(Evaluator[Value]):
    """Writes the code of one program for `lanes` elements at once."""

    def __init__(self, read: Reader, lanes: int) -> None:
        super().__init__()
        self.read, self.lanes = read, lanes
        self.failures: list[tuple[Value, int]] = []

    def apply(self, node: Expr, *operands: Value) -> Value:
        if self.lanes > 1 and node.opcode not in _CHEAP and all(operand.lanes == 1 for operand in operands):
            hoist_invariants()
        match node.opcode:
            case "input":
                return self.read(node.detail, None)
            case "displaced":
                return self.read(node.detail, operands[0])
            case "constant":
                return literal(node.detail, node.dtype)
            case "guard":
                self.failures.append((operands[1], node.detail))
                return operands[0]
            case "convert":
                return converted(operands[0], node.dtype)
            case "bitcast":
                return operands[0].cast("bitcast", node.dtype)
            case "near_quotient":
                return _quotient(*operands)
            case "libm":
                return _libm(node.detail, matched(*operands))
        return _OPERATORS[node.opcode](*operands)

    def loop(
        self,
        state: list[Value],
        proceed: Callable[[Sequence[Value]], Value],
        step: Callable[[Sequence[Value]], list[Value]],
    ) -> list[Value]:
        variables = [Variable(value.splat(self.lanes)) for value in state]
        active = Variable(literal(True, bool_).splat(self.lanes))

        def any_active() -> Value:
            active.value = proceed([variable.value for variable in variables])
            return active.value.any()

        with while_(any_active):
            for variable, new in zip(variables, step([variable.value for variable in variables]), strict=True):
                variable.value = select(active.value, new, variable.value)
        return [variable.value for variable in variables]


def applied(program: Program, *values: Value) -> list[Value]:
    """The results of a program that has no guard, for inputs that are already loaded."""
    return Lowering(lambda index, _: values[index], max(value.lanes for value in values)).results(program)


def expanded(formula: Formula, *values: Value) -> Value:
    """The result of a formula, written inline."""
    return applied(Program(formula, [value.dtype for value in values]), *values)[0]


def converted(value: Value, dtype: DType) -> Value:
    """The value in another dtype. A half converts only to and from float32."""
    half = next((each for each in (value.dtype, dtype) if each in HALVES), None)
    if half is None or value.dtype is dtype:
        return value.to(dtype)
    if half is float16 and target().converts_float16:
        native = "half" if value.lanes == 1 else f"<{value.lanes} x half>"
        into, out_of = ("fptrunc", "bitcast") if dtype is half else ("bitcast", "fpext")
        between = Value(half, value.lanes, assign(f"{into} {value} to {native}"))
        between.type = native
        return between.cast(out_of, dtype)
    # LLVM would call helpers here that the process does not have.
    if dtype is float32:
        return expanded(lambda bits: halves.widen(bits, half), value.to(int16))
    return expanded(lambda wide: halves.narrow(wide, half), value).to(half)


def _quotient(a: Value, b: Value) -> Value:
    if a.lanes == b.lanes == 1:
        return a.binary("sdiv" if a.dtype.is_signed else "udiv", b)
    return expanded(division.near_quotient, a, b)


def _libm(name: str, arguments: Sequence[Value]) -> Value:
    dtype = arguments[0].dtype
    name += "f" if dtype is float32 else ""
    lanes = range(arguments[0].lanes)
    return from_lanes([call(name, dtype, *(argument.lane(lane) for argument in arguments)) for lane in lanes])
