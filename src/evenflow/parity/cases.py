"""The sweep: a case for each op, dtype, operand form and edge case."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from evenflow.parity import edges
from evenflow.parity.edges import EMPTY, FLOATS, INTEGERS, LIMITS, ORDINARY, Numbers
from evenflow.parity.protocol import Expression, Request, Value

_MEMBERS = {
    "arithmetic": "add sub mul pow",
    "division": "div floor_divide div_trunc remainder fmod",
    "bitwise ops": "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift",
    "comparisons": "eq ne lt le gt ge",
    "extremes": "maximum minimum",
    "signs and rounding": "neg abs sign floor ceil round trunc bitwise_not logical_not",
    "math functions": "reciprocal sqrt exp log sin tanh",
    "casts": "to_bool to_int8 to_int64 to_float16 to_float32",
    "reductions": "sum sum_dim prod mean max min argmax argmin any all cumsum cumprod",
}
FAMILIES = {op: family for family, ops in _MEMBERS.items() for op in ops.split()}
_BINARY = ("arithmetic", "division", "bitwise ops", "comparisons", "extremes")

# The forms that operands take.
TENSORS = "tensors"
MIXED = "two dtypes"
ZERO_DIM = "a 0-dim operand"
SCALAR_RIGHT = "a scalar on the right"
SCALAR_LEFT = "a scalar on the left"
IN_PLACE = "a write in place"
GRADIENT = "the gradient"

# Each dtype is mixed with only one other, to keep kernels few. Together the pairs cover every promotion rule.
_PARTNERS = {"bool": "int8", "uint8": "int8", "int8": "int32", "int16": "float16", "int32": "float32", "int64": "int32"}
_PARTNERS |= {"float16": "bfloat16", "bfloat16": "float32", "float32": "int64", "float64": "float32"}
# Longer than a SIMD vector, with a remainder. There is one length, as some libraries compile a kernel for each.
_LENGTH = 36


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    form: str
    edge: str
    operands: tuple[Value, ...]
    gradient: str | None = None
    unusable: str | None = None

    @property
    def name(self) -> str:
        """The case's name, which is unique and the same in each run, because a baseline is a list of these."""
        labels = map(_operand_label, self.operands)
        manner = " in place" if self.form == IN_PLACE else f" gradient for {self.gradient}" if self.gradient else ""
        return f"{self.op}({', '.join(labels)}){manner}: {self.edge}"

    @property
    def is_elementwise(self) -> bool:
        return FAMILIES[self.op] != "reductions"

    @property
    def length(self) -> int:
        return max(len(value.data) if value.shape else 0 for value in self.operands)

    def applied(self, *arguments: Expression) -> Expression:
        """The expression that applies the op, out of place, to other arguments."""
        return ("cast", *arguments, self.op[3:]) if FAMILIES[self.op] == "casts" else (self.op, *arguments)

    def request(self, expression: Expression | None = None) -> Request:
        operands = dict(zip("ab", self.operands, strict=False))
        own = (f"{self.op}_", *operands) if self.form == IN_PLACE else self.applied(*operands)
        return Request(expression or own, operands, self.gradient)

    def elements(self, index: int) -> Numbers:
        return [value.data[index if value.shape else 0] for value in self.operands]

    def only(self, indices: Sequence[int]) -> Case:
        narrowed = (_vector(v.dtype, [v.data[i] for i in indices]) if v.shape else v for v in self.operands)
        return replace(self, operands=tuple(narrowed))


def sweep(ops: Collection[str], dtypes: Collection[str]) -> list[Case]:
    """The cases, with the simplest of each op and dtype first."""
    cases: list[Case] = []
    for (op, family), dtype in itertools.product(FAMILIES.items(), edges.DTYPES):
        if op in ops and dtype in dtypes:
            made = list((_binary if family in _BINARY else _unary)(op, dtype))
            if dtype in ("float32", "float64") and family not in ("bitwise ops", "casts"):
                made += [replace(made[0], form=GRADIENT, gradient=name) for name in made[0].request().operands]
            cases += [part for case in made for part in _split(case)]
    return cases


def _operand_label(operand: Value) -> str:
    if operand.shape is None:
        return operand.literal()
    return operand.dtype if operand.shape else f"0-dim {operand.dtype}"


def _vector(dtype: str, numbers: Numbers) -> Value:
    return Value(dtype, (len(numbers),), tuple(numbers))


def _scalar(number: float) -> Value:
    return Value(type(number).__name__, None, (number,))


def _unary(op: str, dtype: str) -> Iterator[Case]:
    inputs = edges.first_operands(dtype)
    if FAMILIES[op] == "reductions":
        inputs[ORDINARY] = edges.representable(dtype, [1, -2, 3, 3, -1] if dtype != "bool" else [1, 0, 1])
        if dtype in FLOATS and op not in ("max", "min", "argmax", "argmin"):
            del inputs[LIMITS]  # whether a float total overflows depends on the order of its terms
        if dtype in INTEGERS:
            inputs[edges.OVERFLOW] = [int(edges.bounds(dtype)[1]) // 2 + 1] * 2
    inputs[EMPTY] = []
    for edge, numbers in inputs.items():
        yield Case(op, dtype, TENSORS, edge, (_vector(dtype, numbers),))
    yield Case(op, dtype, ZERO_DIM, ORDINARY, (Value(dtype, (), (inputs[ORDINARY][0],)),))


def _pairs(op: str, dtype: str, partner: str) -> Iterator[tuple[str, tuple[Value, Value]]]:
    firsts = edges.first_operands(dtype)
    for edge, seconds in edges.second_operands(op, partner).items():
        if seconds and (edge in firsts or edge not in (LIMITS, edges.NON_FINITE)):
            xs, ys = zip(*itertools.product(firsts.get(edge, firsts[ORDINARY]), seconds), strict=True)
            yield edge, (_vector(dtype, xs), _vector(partner, ys))


def _binary(op: str, dtype: str) -> Iterator[Case]:
    family, firsts = FAMILIES[op], edges.first_operands(dtype)
    same, ordinary = dict(_pairs(op, dtype, dtype)), _vector(dtype, firsts[ORDINARY])
    for edge, pair in same.items():
        yield Case(op, dtype, TENSORS, edge, pair)
    yield Case(op, dtype, TENSORS, EMPTY, (_vector(dtype, []),) * 2)
    for edge, pair in _pairs(op, dtype, _PARTNERS[dtype]):
        if edge in (ORDINARY, LIMITS):
            yield Case(op, dtype, MIXED, edge, pair)
    wide = Value("float64", (), (2.0,)) if dtype in FLOATS else Value("int64", (), (2,))
    yield Case(op, dtype, ZERO_DIM, ORDINARY, (ordinary, wide))
    if family == "extremes":
        return
    for number, edge in _scalars(op, dtype).items():
        yield Case(op, dtype, SCALAR_RIGHT, edge, (ordinary, _scalar(number)))
    if LIMITS in firsts:
        yield Case(op, dtype, SCALAR_RIGHT, LIMITS, (_vector(dtype, firsts[LIMITS]), _scalar(2)))
    if op in ("div_trunc", "fmod"):  # these have no Python operator
        return
    yield Case(op, dtype, SCALAR_LEFT, ORDINARY, (_scalar(7), same[ORDINARY][1]))
    if family != "comparisons":
        yield Case(op, dtype, IN_PLACE, ORDINARY, same[ORDINARY])
        if family != "bitwise ops":
            yield Case(op, dtype, IN_PLACE, ORDINARY, (ordinary, _scalar(0.5)))


def _scalars(op: str, dtype: str) -> dict[float, str]:
    if op.endswith("shift"):
        return {2: ORDINARY, 70: edges.WIDE_SHIFT}
    if op == "pow":
        return {2: ORDINARY, 0.5: ORDINARY, -3: edges.NEGATIVE_EXPONENT}
    scalars = {2: ORDINARY, -3: edges.WIDE_SCALAR if dtype == "uint8" else ORDINARY, 0.5: ORDINARY}
    if dtype in ("uint8", "int8"):
        scalars[300] = edges.WIDE_SCALAR
    return scalars | ({0: edges.ZERO_DIVISOR} if FAMILIES[op] == "division" else {})


def _split(case: Case) -> Iterator[Case]:
    """Set apart the elements for which PyTorch has no usable answer, and repeat the rest to the common length."""
    if not (case.is_elementwise and case.length):
        yield case
        return
    dtypes = [value.dtype for value in case.operands]
    groups: dict[str | None, list[int]] = {}
    for index in range(case.length):
        groups.setdefault(edges.why_unusable(case.op, dtypes, case.elements(index)), []).append(index)
    for reason, indices in groups.items():
        if reason is None:
            yield case.only((indices * _LENGTH)[:_LENGTH])
        elif case.form == TENSORS:
            yield replace(case.only(indices[:1]), unusable=reason)
