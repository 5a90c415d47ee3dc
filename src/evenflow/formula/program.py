"""Traced formulas, and the walk that every backend takes through them."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from evenflow.core.containers import as_tuple
from evenflow.core.dtypes import FLOAT8, DType, DTypes
from evenflow.core.scalars import Number
from evenflow.formula.expr import Expr

Formula = Callable[..., Expr | Sequence[Expr]]
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., object])


def program_cache(function: F) -> F:
    """Cache a pure function of programs or folds. It knows them by identity, as each is traced once for all shapes."""
    return cast(F, functools.lru_cache(maxsize=4096)(function))


class Program:
    """A formula traced for one list of input dtypes. Programs with the same `repr` compute the same thing."""

    def __init__(self, formula: Formula, inputs: Sequence[DType]) -> None:
        self.inputs = tuple(inputs)
        self.results = as_tuple(
            formula(*(Expr("input", dtype, detail=index) for index, dtype in enumerate(inputs))), Expr
        )
        self.outputs: DTypes = tuple(result.dtype for result in self.results)
        # Each node's number, operands before their users.
        self.nodes: dict[Expr, int] = {}
        for result in self.results:
            self._number(result)
        steps = [(n.opcode, n.dtype.name, n.detail, *map(self.nodes.get, n.operands)) for n in self.nodes]
        self._text = repr((self.inputs, steps, [self.nodes[result] for result in self.results]))

    def _number(self, node: Expr) -> None:
        if node not in self.nodes:
            for operand in node.operands:
                self._number(operand)
            self.nodes[node] = len(self.nodes)

    @functools.cached_property
    def has_complex(self) -> bool:
        """Whether it must be split into real parts before a backend can take it."""
        return any(dtype.is_complex for dtype in (*self.inputs, *(node.dtype for node in self.nodes)))

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True, eq=False)
class Fold:
    """A reduction or scan. The state is a tuple of values.

    `element` makes a state from the inputs, `combine` merges an earlier and a later state, and `finish` makes the
    outputs from a state and the number of elements. `combine` is associative; for a reduction, commutative too.
    """

    element: Program
    identity: tuple[Number, ...]
    combine: Program
    finish: Program


class Evaluator(abc.ABC, Generic[V]):
    """Computes nodes as values of a backend's type `V`, each once."""

    def __init__(self, known: dict[Expr, Any] | None = None) -> None:
        self.known: dict[Expr, Any] = dict(known or {})

    def results(self, program: Program) -> list[V]:
        return [self.value(result) for result in program.results]

    def value(self, node: Expr) -> V:
        if node not in self.known:
            self.known[node] = self._compute(node)
        found: V = self.known[node]
        return found

    def _compute(self, node: Expr) -> object:
        if node.opcode == "loop":
            count = len(node.operands) // 3
            carried, initial, following = (node.operands[1 + part * count :][:count] for part in range(3))

            def within(state: Sequence[V], wanted: Sequence[Expr]) -> list[V]:
                # What the body computes holds for one round only.
                outside, self.known = self.known, self.known | dict(zip(carried, state, strict=True))
                values = [self.value(each) for each in wanted]
                self.known = outside
                return values

            return self.loop(
                [self.value(each) for each in initial],
                lambda state: within(state, node.operands[:1])[0],
                lambda state: within(state, following),
            )
        if node.opcode == "convert" and (node.dtype in FLOAT8) != (node.operands[0].dtype in FLOAT8):
            from evenflow.formula import float8  # few programs need it

            return self.value(float8.converted(node.operands[0], node.dtype))
        operands: list[Any] = [self.value(operand) for operand in node.operands]
        return operands[0][node.detail] if node.opcode == "loop_result" else self.apply(node, *operands)

    @abc.abstractmethod
    def apply(self, node: Expr, *operands: V) -> V:
        """The value of a node, given those of its operands. The opcodes, with `node.detail` in brackets:

        - input[index], displaced[input's index], constant[value], guard[fault], select, convert, bitcast
        - add, sub, mul, eq, ne, lt, le
        - on integers and bools: and, or, xor, shl, shr, near_quotient (never by 0 or -1; it leaves a remainder
          smaller than the divisor, which in a signed dtype may have either sign)
        - on floats: div, neg, abs, sqrt, floor, ceil, trunc, round_even, copysign, multiply_add, libm[name]
        """

    @abc.abstractmethod
    def loop(
        self, state: list[V], proceed: Callable[[Sequence[V]], V], step: Callable[[Sequence[V]], list[V]]
    ) -> list[V]:
        """The state after stepping each element for as long as `proceed` holds for it."""
