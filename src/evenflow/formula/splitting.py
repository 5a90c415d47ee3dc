"""Rewrites a program on complex values as one on their real and imaginary parts, which is all that backends know."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from evenflow.formula import complex_functions
from evenflow.formula.expr import Expr, where
from evenflow.formula.primitives import multiply_add
from evenflow.formula.program import Fold, Program, program_cache

Parts = Sequence[Expr]  # two for a complex value, and one for a real value


@program_cache
def split(program: Program) -> Program:
    """The program in which each complex input and result has become two real ones, side by side."""
    groups = [[dtype.to_real()] * (1 + dtype.is_complex) for dtype in program.inputs]
    starts = [0, *itertools.accumulate(map(len, groups))]

    def body(*inputs: Expr) -> list[Expr]:
        known: dict[Expr, Parts] = {}
        for node in program.nodes:
            operands = [known[each] for each in node.operands]
            if node.opcode in ("input", "displaced"):
                own = inputs[starts[node.detail] : starts[node.detail + 1]]
                known[node] = _displaced(own, operands[0][0]) if operands else own
            elif node.dtype.is_complex or any(each.dtype.is_complex for each in node.operands):
                known[node] = _split_node(node, *operands)
            else:
                known[node] = [Expr(node.opcode, node.dtype, *(only for (only,) in operands), detail=node.detail)]
        return [part for result in program.results for part in known[result]]

    return Program(body, [dtype for group in groups for dtype in group])


@program_cache
def split_fold(fold: Fold) -> Fold:
    """The fold whose state, inputs and outputs are all real."""
    states = zip(fold.identity, fold.element.outputs, strict=True)
    identity = [part for value, dtype in states for part in ((value, 0) if dtype.is_complex else (value,))]
    return Fold(split(fold.element), tuple(identity), split(fold.combine), split(fold.finish))


def _displaced(inputs: Parts, offset: Expr) -> Parts:
    return [Expr("displaced", each.dtype, offset * len(inputs), detail=each.detail) for each in inputs]


def _split_node(node: Expr, *operands: Parts) -> Parts:
    """The parts of a node that is complex or has a complex operand."""
    parts = [part for operand in operands for part in operand]
    match node.opcode:
        case "complex":
            return parts
        case "real":
            return parts[:1]
        case "imag":
            return parts[1:]
        case "convert":
            return [part.to(node.dtype.to_real()) for part in parts]
        case "neg":
            return [-part for part in parts]
        case "abs":
            return [complex_functions.hypot(*parts)]
        case "select":
            return [where(parts[0], *pair) for pair in zip(*operands[1:], strict=True)]
        case opcode if opcode in _BINARY:
            return _BINARY[opcode](*parts)
    dtype = next(each.dtype for each in (node, *node.operands) if each.dtype.is_complex)
    raise NotImplementedError(f"{dtype.name} is not supported; pass the real part or the magnitude")


def _quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> Parts:
    """(a + bi) / (c + di) by Smith's method, which never squares the divisor and so overflows only if it must."""
    is_wide = abs(c) >= abs(d)
    large, small = where(is_wide, c, d), where(is_wide, d, c)
    first, second = where(is_wide, a, b), where(is_wide, b, a)
    ratio = small / large
    scale = multiply_add(small, ratio, large)
    real, imag = multiply_add(second, ratio, first) / scale, (second - first * ratio) / scale
    is_zero = (c == 0) & (d == 0)
    return where(is_zero, a / abs(c), real), where(is_zero, b / abs(c), where(is_wide, imag, -imag))


# Each takes the parts of (a + bi) and (c + di).
_BINARY: dict[str, Callable[..., Parts]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "sub": lambda a, b, c, d: (a - c, b - d),
    "mul": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "div": _quotient,
    "eq": lambda a, b, c, d: [(a == c) & (b == d)],
    "ne": lambda a, b, c, d: [(a != c) | (b != d)],
}
