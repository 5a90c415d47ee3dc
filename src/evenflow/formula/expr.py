"""Typed scalar expressions, built by running a Python function on symbols."""

from __future__ import annotations

import enum
from typing import Any

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.core.scalars import Scalar, wrapped


class Fault(enum.IntFlag):
    """What a kernel can report. It runs on with a harmless value, and its caller raises."""

    ZERO_DIVISOR = 1
    INDEX_OUT_OF_RANGE = 2
    NOT_FINITE = 4


class Expr:
    """One node: `opcode` applied to `operands`. `Evaluator` lists the opcodes.

    Both sides of an operator have one dtype. A Python number takes the other side's, and so does a `weak` node,
    which is a scalar argument of the kernel or arithmetic on such. Integers wrap. Floats narrower than float32 are
    only stored and cast. A real value may meet a complex one of its precision.
    """

    __slots__ = ("detail", "dtype", "opcode", "operands", "weak")

    def __init__(self, opcode: str, dtype: DType, *operands: Expr, detail: Any = None, weak: bool = False) -> None:
        self.opcode, self.dtype, self.operands, self.detail, self.weak = opcode, dtype, operands, detail, weak

    def to(self, dtype: DType) -> Expr:
        """The value in another dtype, as PyTorch converts it on x86-64."""
        if dtype is self.dtype:
            return Expr("convert", dtype, self) if self.weak else self
        if dtype.is_complex:
            return Expr("convert", dtype, self) if self.dtype.is_complex else complex_from(self.to(dtype.to_real()), 0)
        if self.dtype.is_complex and dtype is not dtypes.bool_:
            raise NotImplementedError(f"{self.dtype.name} is not supported; pass the real part or the magnitude")
        if dtype in dtypes.FLOAT8 and self.opcode == "convert" and self.operands[0].dtype is dtype:
            return self.operands[0]  # a copy keeps its bits
        if dtypes.float32 not in (self.dtype, dtype) and (self.dtype in _NARROW or dtype in _NARROW):
            return self.to(dtypes.float32).to(dtype)
        if dtype is dtypes.bool_:
            return Expr("ne", dtype, self, constant(0, self.dtype))
        if self.dtype.is_floating_point and not dtype.is_floating_point:
            return _float_to_integer(self, dtype)
        return Expr("convert", dtype, self)

    def cast(self, dtype: DType) -> Expr:
        """`to`, except that a complex value may lose its imaginary part. `to` refuses that, as it is seldom meant."""
        return (self if dtype.is_complex or dtype is dtypes.bool_ else self.real).to(dtype)

    @property
    def real(self) -> Expr:
        """The real part."""
        return Expr("real", self.dtype.to_real(), self) if self.dtype.is_complex else self

    @property
    def imag(self) -> Expr:
        """The imaginary part, which is 0 for a real value."""
        if self.dtype.is_complex:
            return Expr("imag", self.dtype.to_real(), self)
        return constant(0, self.dtype if self.dtype in (dtypes.float32, dtypes.float64) else dtypes.float32)

    def conj(self) -> Expr:
        """The complex conjugate."""
        return complex_from(self.real, -self.imag) if self.dtype.is_complex else self

    def bitcast(self, dtype: DType) -> Expr:
        """The same bits, read as another dtype of the same size."""
        return Expr("bitcast", dtype, self)

    def __add__(self, other: Term) -> Expr:
        return _binary("add", self, other)

    def __radd__(self, other: Term) -> Expr:
        return _binary("add", other, self)

    def __sub__(self, other: Term) -> Expr:
        return _binary("sub", self, other)

    def __rsub__(self, other: Term) -> Expr:
        return _binary("sub", other, self)

    def __mul__(self, other: Term) -> Expr:
        return _binary("mul", self, other)

    def __rmul__(self, other: Term) -> Expr:
        return _binary("mul", other, self)

    def __truediv__(self, other: Term) -> Expr:
        return _binary("div", self, other)

    def __rtruediv__(self, other: Term) -> Expr:
        return _binary("div", other, self)

    def __and__(self, other: Term) -> Expr:
        return _binary("and", self, other)

    def __or__(self, other: Term) -> Expr:
        return _binary("or", self, other)

    def __xor__(self, other: Term) -> Expr:
        return _binary("xor", self, other)

    def __lshift__(self, count: Term) -> Expr:
        """The count must lie below the width; `integers.shift_left` takes any."""
        return _binary("shl", self, count)

    def __rshift__(self, count: Term) -> Expr:
        """Fills with the sign. The count must lie below the width; `integers.shift_right` takes any."""
        return _binary("shr", self, count)

    def __neg__(self) -> Expr:
        return Expr("neg", self.dtype, self, weak=self.weak) if self.dtype in dtypes.DIFFERENTIABLE else 0 - self

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype is dtypes.bool_ else -1)

    def __abs__(self) -> Expr:
        if self.dtype in dtypes.DIFFERENTIABLE:
            return Expr("abs", self.dtype.to_real(), self)
        return where(self < 0, -self, self)

    def __eq__(self, other: Term) -> Expr:  # type: ignore[override]
        return _comparison("eq", self, other)

    def __ne__(self, other: Term) -> Expr:  # type: ignore[override]
        return _comparison("ne", self, other)

    def __lt__(self, other: Term) -> Expr:
        return _comparison("lt", self, other)

    def __le__(self, other: Term) -> Expr:
        return _comparison("le", self, other)

    def __gt__(self, other: Term) -> Expr:
        return _comparison("lt", other, self)

    def __ge__(self, other: Term) -> Expr:
        return _comparison("le", other, self)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where()")


Term = Expr | Scalar

_NARROW = (*dtypes.HALVES, *dtypes.FLOAT8)


def complex_from(real: Term, imag: Term) -> Expr:
    """The complex value with these two parts."""
    parts = unified(real, imag)
    return Expr("complex", parts[0].dtype.to_complex(), *parts)


def constant(value: Scalar, dtype: DType) -> Expr:
    if dtype.is_complex:
        return complex_from(constant(value.real, dtype.to_real()), value.imag)
    if isinstance(value, complex):
        raise TypeError(f"{value} is no {dtype.name}")
    if dtype in _NARROW:
        return constant(value, dtypes.float32).to(dtype)
    if dtype.is_floating_point:
        return Expr("constant", dtype, detail=float(value))
    if isinstance(value, float) and not value.is_integer():
        raise TypeError(f"{value} is no {dtype.name}")
    return Expr("constant", dtype, detail=bool(value) if dtype is dtypes.bool_ else wrapped(int(value), dtype))


def unified(*terms: Term) -> list[Expr]:
    """The terms in their one dtype."""
    nodes = [term for term in terms if isinstance(term, Expr)]
    firm = {node.dtype for node in nodes if not node.weak}
    is_complex = any(node.dtype.is_complex for node in nodes) or complex in map(type, terms)
    if is_complex:
        firm = {dtype.to_complex() for dtype in firm} or {dtypes.complex128}
    if len(firm) > 1:
        raise TypeError(f"a formula mixes {dtypes.listed(tuple(firm))}; cast with .to()")
    dtype = firm.pop() if firm else max((node.dtype for node in nodes), key=lambda dtype: dtype.category)
    if not is_complex and all(node.weak for node in nodes) and any(isinstance(term, float) for term in terms):
        dtype = dtypes.float64
    return [
        constant(term, dtype) if not isinstance(term, Expr) else term if term.dtype is dtype else term.to(dtype)
        for term in terms
    ]


def where(condition: Expr, chosen: Term, otherwise: Term) -> Expr:
    """Both sides are evaluated. At least one must be an Expr, to give the dtype."""
    first, second = unified(chosen, otherwise)
    return Expr("select", first.dtype, condition, first, second)


def guarded(value: Expr, failed: Expr, fault: Fault) -> Expr:
    """`value`; the kernel reports `fault` if `failed` holds for any element."""
    return Expr("guard", value.dtype, value, failed, detail=int(fault))


_ON_BOOLS = {"add": "or", "mul": "and", "sub": "xor"}


def _binary(opcode: str, left: Term, right: Term) -> Expr:
    a, b = unified(left, right)
    weak = all(term.weak for term in (left, right) if isinstance(term, Expr))
    if opcode == "div" and weak and not a.dtype.is_complex:
        a, b = a.to(dtypes.float64), b.to(dtypes.float64)
    if dtypes.widened(a.dtype) is not a.dtype or (opcode == "div" and a.dtype not in dtypes.DIFFERENTIABLE):
        raise TypeError(f"a formula cannot {opcode} in {a.dtype.name}")
    return Expr(_ON_BOOLS.get(opcode, opcode) if a.dtype is dtypes.bool_ else opcode, a.dtype, a, b, weak=weak)


def _comparison(opcode: str, left: Term, right: Term) -> Expr:
    return Expr(opcode, dtypes.bool_, *(term.to(dtypes.widened(term.dtype)) for term in unified(left, right)))


def _float_to_integer(value: Expr, dtype: DType) -> Expr:
    # Processors disagree on values that do not fit. x86-64 converts to 32 or 64 bits and gives MIN for them.
    if dtype is dtypes.uint64:
        is_high = value >= 2.0**63
        low = _float_to_integer(where(is_high, value - 2.0**63, value), dtypes.int64)
        return where(is_high, low ^ (1 << 63), low).to(dtype)
    wide = dtypes.int64 if dtype in (dtypes.int64, dtypes.uint8, dtypes.uint32) else dtypes.int32
    limit = float(1 << (wide.bits - 1))
    return Expr("convert", wide, where(abs(value) < limit, value, -limit)).to(dtype)
