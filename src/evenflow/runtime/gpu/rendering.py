"""Formulas as C statements. Nothing here is left undefined by C: integers compute unsigned, so that they wrap."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from evenflow.core import dtypes
from evenflow.core.dtypes import HALVES, DType, bool_, float32, float64, int16, int64
from evenflow.core.scalars import Number
from evenflow.formula import doubles, halves
from evenflow.formula.expr import Expr
from evenflow.formula.program import Evaluator

_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_OPERATORS = _WRAPPING | {"div": "/", "near_quotient": "/", "shr": ">>", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_FUNCTIONS = {"abs": "fabs", "round_even": "rint", "multiply_add": "fma"}  # the other opcodes have C's names

Reader = Callable[[int, str], str]  # (input's index, displacement) to its value


def held_as(dtype: DType) -> DType:
    """The dtype that C holds a value in: a half or a float8 as its bits, and a bool as 0 or 1."""
    return int16 if dtype in HALVES else dtypes.uint8 if dtype is bool_ or dtype in dtypes.FLOAT8 else dtype


def c_type(dtype: DType) -> str:
    dtype = held_as(dtype)
    return f"{'f' if dtype.is_floating_point else 'i' if dtype.is_signed else 'u'}{dtype.bits}"


def literal(value: Number, dtype: DType) -> str:
    if not dtype.is_floating_point:
        if value >= 2**63:
            return f"(u64){literal(value - 2**64, int64)}"
        # C has no negative literals, and the magnitude of the lowest int64 is not an int64.
        return f"({c_type(dtype)})({int(value) + 1} - 1)" if value == -(2**63) else f"({c_type(dtype)}){int(value)}"
    with np.errstate(over="ignore"):
        rounded = np.array(value, dtype.name)
    if math.isfinite(rounded):
        return f"({float(rounded)!r}{'f' * (dtype is float32)})"
    return f"as_{c_type(dtype)}({literal(rounded.view(f'i{dtype.itemsize}').item(), dtypes.named(f'int{dtype.bits}'))})"


class Rendering(Evaluator[str]):
    """Writes the statements of one function. A value is the name of a variable, or a literal."""

    PRELUDE = ""

    def __init__(self, read: Reader, known: dict[Expr, str] | None = None) -> None:
        super().__init__(known)
        self.read = read
        self.lines: list[str] = []
        self._dtypes: dict[str, DType] = {}

    def value(self, node: Expr) -> str:
        text = super().value(node)
        if node.opcode != "loop":  # which has several values
            self._dtypes[text] = node.dtype
        return text

    def apply(self, node: Expr, *operands: str) -> str:
        match node.opcode:
            case "constant":
                return literal(node.detail, node.dtype)
            case "guard":
                self.lines.append(f"if ({operands[1]}) atomic_or(faults, {node.detail});")
                return operands[0]
            case "convert" if node.operands[0].dtype is node.dtype:
                return operands[0]
            case "convert" if node.dtype in HALVES:
                return self.value(halves.narrow(node.operands[0], node.dtype))
            case "convert" if (half := node.operands[0].dtype) in HALVES:
                return self.value(halves.widen(node.operands[0].bitcast(int16), half))
        return self._declared(node.dtype, self._expression(node, operands))

    def _expression(self, node: Expr, operands: Sequence[str]) -> str:
        result = c_type(node.dtype)
        match node.opcode:
            case "input" | "displaced":
                return self.read(node.detail, operands[0] if operands else "0")
            case "bitcast" if held_as(node.dtype).category != held_as(node.operands[0].dtype).category:
                return f"as_{result}({operands[0]})"
            case "bitcast" | "convert":
                return f"({result}){operands[0]}"
            case "select":
                return "{} ? {} : {}".format(*operands)
            case "neg":
                return f"-{operands[0]}"
            case opcode if opcode in _WRAPPING and not node.dtype.is_floating_point:
                unsigned = f"(u{max(node.dtype.bits, 32)})"  # anything narrower would be promoted to a signed int
                return f"({result})({unsigned}{operands[0]} {_WRAPPING[opcode]} {unsigned}{operands[1]})"
            case opcode if opcode in _OPERATORS:
                return f" {_OPERATORS[opcode]} ".join(operands)
        return f"{node.detail or _FUNCTIONS.get(node.opcode, node.opcode)}({', '.join(operands)})"

    def loop(
        self, state: list[str], proceed: Callable[[Sequence[str]], str], step: Callable[[Sequence[str]], list[str]]
    ) -> list[str]:
        types = [self._dtypes[initial] for initial in state]
        variables = list(map(self._declared, types, state))
        self.lines.append("while (1) {")
        self.lines.append(f"if (!{proceed(variables)}) break;")
        # A step may hand one variable's value to another, so all are read before any is written.
        following = list(map(self._declared, types, step(variables)))
        self.lines += [f"{variable} = {value};" for variable, value in zip(variables, following, strict=True)]
        self.lines.append("}")
        return variables

    def _declared(self, dtype: DType, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{c_type(dtype)} {name} = {expression};")
        return name


class RenderingWithoutFloat64(Rendering):
    """Emulates float64 in integers, for a device that lacks it. Its source must begin with `PRELUDE`."""

    PRELUDE = "#undef as_f64\n#undef as_i64\n#define f64 i64\n#define as_f64\n#define as_i64\n"

    def apply(self, node: Expr, *operands: str) -> str:
        if not any(each.dtype is float64 for each in (node, *node.operands)):
            return super().apply(node, *operands)
        given = [each.bitcast(int64) if each.dtype is float64 else each for each in node.operands]
        match node.opcode:
            case "constant":
                return literal(np.float64(node.detail).view(np.int64).item(), int64)
            case "convert" if node.dtype is not node.operands[0].dtype:
                (source,) = given
                return self.value(
                    doubles.from_dtype(source) if node.dtype is float64 else doubles.to_dtype(source, node.dtype)
                )
            case "libm":
                raise NotImplementedError(f"the device has no float64, which `{node.detail}` needs here; use `cpu`")
            case opcode if opcode in doubles.OPERATIONS:
                return self.value(doubles.OPERATIONS[opcode](*given))
        return super().apply(node, *operands)
