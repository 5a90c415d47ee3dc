"""A small language of loops and vectors, so that a kernel reads as Python and comes out as LLVM IR.

Running a kernel's Python function writes the kernel: `for i in loop(0, n)` runs its body once, on a symbol.
The module being written is implicit. The compiler's lock ensures that there is one at a time.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from evenflow.core.dtypes import DType, bool_, float32, float64, int32, int64, uint8
from evenflow.core.scalars import Number
from evenflow.runtime.cpu.target import Target

# Keeps the C functions that we register apart from those of other LLVM users in the process.
EXTERNAL_PREFIX = "evenflow."


class Module:
    current: Module

    def __init__(self, target: Target, entry: str) -> None:
        self.target, self.entry = target, entry
        self.declarations: dict[str, str] = {}
        self.functions: list[str] = []
        self.allocas: list[str] = []
        self.body: list[str] = []
        self.counter = itertools.count()
        self.has_invariants = self.keeps_order = False
        Module.current = self

    def __str__(self) -> str:
        return "\n".join([f'target triple = "{self.target.triple}"', *self.declarations.values(), *self.functions])


def target() -> Target:
    return Module.current.target


def hoist_invariants() -> None:
    """Say that the kernel's inner loops repeat work, which is worth a longer compilation to move out of them."""
    Module.current.has_invariants = True


def keep_order() -> None:
    """Say that the kernel fills the registers. LLVM's scheduler would load several steps ahead, and spill the sums."""
    Module.current.keeps_order = True


def emit(instruction: str) -> None:
    Module.current.body.append(instruction)


def _fresh() -> str:
    return f"v{next(Module.current.counter)}"


def assign(instruction: str) -> str:
    name = f"%{_fresh()}"
    emit(f"{name} = {instruction}")
    return name


def type_name(dtype: DType, lanes: int = 1) -> str:
    """The LLVM type of a scalar or a vector. Halves are held as their bits."""
    scalar = {bool_: "i1", float32: "float", float64: "double"}.get(dtype, f"i{dtype.bits}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


class Value:
    """A scalar or a vector. A scalar operand is broadcast to a vector; `//` and `%` are for values that are >= 0."""

    def __init__(self, dtype: DType, lanes: int, name: str) -> None:
        self.dtype, self.lanes, self.name = dtype, lanes, name
        self.type = type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def splat(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        single = f"<1 x {self.type}>"
        boxed = assign(f"insertelement {single} poison, {self}, i32 0")
        spread = assign(f"shufflevector {single} {boxed}, {single} poison, <{lanes} x i32> zeroinitializer")
        return Value(self.dtype, lanes, spread)

    def lane(self, index: int) -> Value:
        return self if self.lanes == 1 else Value(self.dtype, 1, assign(f"extractelement {self}, i32 {index}"))

    def shuffle(self, indices: Sequence[int], second: Value | None = None) -> Value:
        """The lanes at these indices of this vector followed by `second`."""
        if len(indices) == 1:
            return self.lane(indices[0])
        mask = vector_of(indices, int32)
        return Value(self.dtype, len(indices), assign(f"shufflevector {self}, {second or self}, {mask}"))

    def cast(self, instruction: str, dtype: DType) -> Value:
        return Value(dtype, self.lanes, assign(f"{instruction} {self} to {type_name(dtype, self.lanes)}"))

    def to(self, dtype: DType) -> Value:
        """A plain conversion. A float must fit the integer dtype, and a bool is the low bit."""
        source = self.dtype
        if type_name(source) == type_name(dtype):
            return Value(dtype, self.lanes, self.name)
        widens = source is bool_ or (dtype is not bool_ and source.itemsize < dtype.itemsize)
        if source.is_floating_point:
            return self.cast(("fpext" if widens else "fptrunc") if dtype.is_floating_point else "fptosi", dtype)
        if dtype.is_floating_point:
            return self.cast("sitofp" if source.is_signed else "uitofp", dtype)
        return self.cast(("sext" if source.is_signed else "zext") if widens else "trunc", dtype)

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return Value(bool_, 1, assign(f"icmp ne i{self.lanes} {assign(f'bitcast {self} to i{self.lanes}')}, 0"))

    def binary(self, instruction: str, other: Term, result: DType | None = None) -> Value:
        a, b = matched(self, other)
        return Value(result or a.dtype, a.lanes, assign(f"{instruction} {a}, {b.name}"))

    def _arithmetic(self, name: str, other: Term) -> Value:
        return self.binary(f"f{name}" if self.dtype.is_floating_point else name, other)

    def _ordered(self, relation: str, other: Term) -> Value:
        prefix = "fcmp o" if self.dtype.is_floating_point else "icmp s" if self.dtype.is_signed else "icmp u"
        return self.binary(prefix + relation, other, bool_)

    def __add__(self, other: Term) -> Value:
        return self._arithmetic("add", other)

    def __sub__(self, other: Term) -> Value:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Term) -> Value:
        return self._arithmetic("mul", other)

    def __floordiv__(self, other: Term) -> Value:
        return self.binary("udiv", other)

    def __mod__(self, other: Term) -> Value:
        return self.binary("urem", other)

    def __and__(self, other: Term) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Term) -> Value:
        return self.binary("or", other)

    def __invert__(self) -> Value:
        return self.binary("xor", -1)

    def __eq__(self, other: Term) -> Value:  # type: ignore[override]
        return self.binary("fcmp oeq" if self.dtype.is_floating_point else "icmp eq", other, bool_)

    def __ne__(self, other: Term) -> Value:  # type: ignore[override]
        return self.binary("fcmp une" if self.dtype.is_floating_point else "icmp ne", other, bool_)

    def __lt__(self, other: Term) -> Value:
        return self._ordered("lt", other)

    def __le__(self, other: Term) -> Value:
        return self._ordered("le", other)

    def __gt__(self, other: Term) -> Value:
        return self._ordered("gt", other)

    def __ge__(self, other: Term) -> Value:
        return self._ordered("ge", other)


Term = Value | Number


def literal(value: Term, dtype: DType = int64) -> Value:
    if isinstance(value, Value):
        return value
    if dtype not in (float32, float64):
        return Value(dtype, 1, str(int(bool(value) if dtype is bool_ else value)))
    with np.errstate(over="ignore"):
        rounded = float(np.dtype(dtype.name).type(value))
    return Value(dtype, 1, "0x" + struct.pack(">d", rounded).hex())


def vector_of(values: Sequence[int], dtype: DType = int64) -> Value:
    if len(values) == 1:
        return literal(values[0], dtype)
    return Value(dtype, len(values), f"<{', '.join(str(literal(value, dtype)) for value in values)}>")


def from_lanes(scalars: Sequence[Value]) -> Value:
    result = scalars[0].splat(len(scalars))
    for index, scalar in enumerate(scalars[1:], 1):
        result = Value(scalar.dtype, len(scalars), assign(f"insertelement {result}, {scalar}, i32 {index}"))
    return result


def matched(*terms: Term) -> list[Value]:
    """The terms with the same number of lanes. Python numbers take the dtype of the last value, or int64."""
    values = [term for term in terms if isinstance(term, Value)] or [literal(0)]
    lanes = max(value.lanes for value in values)
    return [literal(term, values[-1].dtype).splat(lanes) for term in terms]


def select(condition: Value, chosen: Term, otherwise: Term) -> Value:
    condition, a, b = matched(condition, *matched(chosen, otherwise))
    return Value(a.dtype, a.lanes, assign(f"select {condition}, {a}, {b}"))


def smaller(a: Value, b: Term) -> Value:
    return select(a < b, a, b)


def larger(a: Value, b: Term) -> Value:
    """The larger of the two, or `b` if either is NaN."""
    return select(a > b, a, b)


def across_lanes(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    """The lanes of a vector, combined in a tree."""
    while half := vector.lanes // 2:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """The transpose of a square of vectors. Each round swaps the off-diagonal blocks of one size."""
    rows, lanes = list(vectors), len(vectors)
    for block in (1 << power for power in range(lanes.bit_length() - 1)):
        upper = [lane - block + lanes if lane & block else lane for lane in range(lanes)]
        lower = [lane + lanes if lane & block else lane + block for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & block):
            a, b = rows[row], rows[row + block]
            rows[row], rows[row + block] = a.shuffle(upper, b), a.shuffle(lower, b)
    return rows


class Pointer:
    """A typed pointer. Offsets count elements."""

    def __init__(self, dtype: DType, name: str) -> None:
        self.dtype, self.name = dtype, name
        self._stored = uint8 if dtype is bool_ else dtype

    @classmethod
    def at(cls, address: Value, dtype: DType = int64) -> Pointer:
        return cls(dtype, assign(f"inttoptr {address} to ptr"))

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def address(self) -> Value:
        return Value(int64, 1, assign(f"ptrtoint {self} to i64"))

    def to(self, dtype: DType) -> Pointer:
        return Pointer(dtype, self.name)

    def __add__(self, offset: Term) -> Pointer:
        return Pointer(self.dtype, assign(f"getelementptr {type_name(self._stored)}, {self}, {literal(offset)}"))

    def load(self, lanes: int = 1) -> Value:
        # Memory from NumPy need not be aligned.
        value = Value(self._stored, lanes, assign(f"load {type_name(self._stored, lanes)}, {self}, align 1"))
        return value != 0 if self.dtype is bool_ else value

    def store(self, value: Term) -> None:
        emit(f"store {literal(value, self.dtype).to(self._stored)}, {self}, align 1")

    def __getitem__(self, offset: Term) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Term, value: Term) -> None:
        (self + offset).store(value)

    def prefetch(self) -> None:
        """Start reading this cache line. Any address is harmless."""
        call("llvm.prefetch.p0", None, self, *(literal(flag, int32) for flag in (0, 3, 1)))


def _alloca(type: str) -> str:
    name = f"%{_fresh()}"
    Module.current.allocas.append(f"{name} = alloca {type}")
    return name


def stack_array(dtype: DType, count: int) -> Pointer:
    return Pointer(dtype, _alloca(f"[{count} x {type_name(dtype)}], align 64"))


class Variable:
    """A value that changes across loops and branches. It ends up in a register."""

    def __init__(self, initial: Term) -> None:
        self._first = literal(initial)
        self._slot = _alloca(self._first.type)
        self.value = self._first

    @property
    def value(self) -> Value:
        return Value(self._first.dtype, self._first.lanes, assign(f"load {self._first.type}, ptr {self._slot}"))

    @value.setter
    def value(self, new: Term) -> None:
        emit(f"store {literal(new, self._first.dtype).splat(self._first.lanes)}, ptr {self._slot}")


def _jump(label: str, then: str) -> None:
    emit(f"br label %{label}\n{then}:")


def branches(condition: Value) -> Iterator[bool]:
    """Yields True to write what runs if the condition holds, then False to write what runs otherwise."""
    taken, other, done = _fresh(), _fresh(), _fresh()
    emit(f"br {condition}, label %{taken}, label %{other}\n{taken}:")
    yield True
    _jump(done, then=other)
    yield False
    _jump(done, then=done)


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    for taken in branches(condition):
        if taken:
            yield


@contextlib.contextmanager
def while_(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, done = _fresh(), _fresh(), _fresh()
    _jump(test, then=test)
    emit(f"br {condition()}, label %{body}, label %{done}\n{body}:")
    yield
    _jump(test, then=done)


def loop(start: Term, stop: Term, step: Term = 1) -> Iterator[Value]:
    index = Variable(start)
    with while_(lambda: index.value < stop):
        yield index.value
        index.value += step


def strips(start: Term, stop: Value, widths: Sequence[int]) -> Iterator[tuple[Value, int]]:
    """A strip-mined loop that yields (index, width). Each width in turn takes as many whole steps as still fit."""
    index = Variable(start)
    for width in widths:
        last = stop - width
        with while_(lambda: index.value <= last):  # noqa: B023
            yield index.value, width
            index.value += width


def call(name: str, returns: DType | None, *arguments: Term | Pointer, lanes: int = 1) -> Value:
    """Call an LLVM intrinsic or a C function of the process. Addresses may be passed and returned as int64."""
    symbol = name if name.startswith("llvm.") else EXTERNAL_PREFIX + name
    passed = [argument if isinstance(argument, Pointer) else literal(argument) for argument in arguments]
    result = type_name(returns, lanes) if returns else "void"
    types = ", ".join("ptr" if isinstance(argument, Pointer) else argument.type for argument in passed)
    Module.current.declarations[symbol] = f'declare {result} @"{symbol}"({types})'
    return call_address(Pointer(uint8, f'@"{symbol}"'), returns, *passed, lanes=lanes)


def call_address(callee: Pointer, returns: DType | None, *arguments: Value | Pointer, lanes: int = 1) -> Value:
    invocation = f"{callee.name}({', '.join(map(str, arguments))})"
    if returns is None:
        emit(f"call void {invocation}")
        return literal(0)
    return Value(returns, lanes, assign(f"call {type_name(returns, lanes)} {invocation}"))


def intrinsic(name: str, *operands: Value) -> Value:
    """One of LLVM's functions on floats, such as sqrt."""
    values = matched(*operands)
    dtype, lanes = values[0].dtype, values[0].lanes
    return call(f"llvm.{name}.{f'v{lanes}' if lanes > 1 else ''}f{dtype.bits}", dtype, *values, lanes=lanes)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    return intrinsic("fmuladd", a, b, c) if c.dtype.is_floating_point else a * b + c


def define(body: Callable[..., Term], arity: int, *, entry: bool = False) -> Pointer:
    """Write a function of int64 arguments that returns an int64. Each module has one entry."""
    module = Module.current
    name = module.entry if entry else f"{body.__name__}.{_fresh()}"
    outer, module.allocas, module.body = (module.allocas, module.body), [], []
    parameters = [Value(int64, 1, f"%{_fresh()}") for _ in range(arity)]
    emit(f"ret {literal(body(*parameters))}")
    header = f'define {"" if entry else "internal "}i64 @"{name}"({", ".join(map(str, parameters))}) nounwind {{'
    module.functions.append("\n".join([header, *module.allocas, *module.body, "}"]))
    module.allocas, module.body = outer
    return Pointer(uint8, f'@"{name}"')
