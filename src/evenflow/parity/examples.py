"""Turns failing cases into a smallest example, and looks for an expression that does give PyTorch's answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evenflow.parity.cases import Case
from evenflow.parity.protocol import Expression, Value
from evenflow.parity.target import Target
from evenflow.parity.verdicts import Outcome, Verdict, judged

_REMAINDER = ("remainder", "a", "b")
# Whether a quotient truncated toward zero is one more than its floor.
_ROUNDED_UP = ("bitwise_and", ("ne", _REMAINDER, 0), ("ne", ("lt", "a", 0), ("lt", "b", 0)))
_EQUIVALENTS: dict[str, list[Expression]] = {
    "floor_divide": [
        ("div", ("sub", "a", _REMAINDER), "b"),
        ("floor_divide", ("sub", "a", _REMAINDER), "b"),
        ("sub", ("floor_divide", "a", "b"), ("cast", _ROUNDED_UP, "int8")),
        ("floor", ("div", "a", "b")),
    ],
    "remainder": [("remainder", ("add", _REMAINDER, "b"), "b"), ("sub", "a", ("mul", ("floor_divide", "a", "b"), "b"))],
    "abs": [("maximum", "a", ("neg", "a"))],
}


@dataclass(frozen=True)
class Example:
    """The cases of one op and dtype that fail for one cause, the smallest of them, and a way around them all."""

    op: str
    dtype: str
    cases: list[str]
    oracle_code: str
    expected: str
    code: str
    got: str
    workaround: str | None


def example(failures: Sequence[Outcome], oracle: Target, target: Target) -> Example:
    least = _shrunk(failures[0], oracle, target)
    request = least.case.request()
    return Example(
        op=least.case.op,
        dtype=least.case.dtype,
        cases=[failure.case.name for failure in failures],
        oracle_code=oracle.dialect.program(request),
        expected=str(least.expected),
        code=target.dialect.program(request),
        got=str(least.got),
        workaround=_workaround(failures, target),
    )


def _shrunk(outcome: Outcome, oracle: Target, target: Target) -> Outcome:
    """Drop elements for as long as both libraries, asked again, still disagree in the same way."""
    for smaller in _parts(outcome):
        expected, got = oracle.ask(smaller.request()), target.ask(smaller.request())
        if expected and got and (retried := judged(smaller, expected, got)).verdict is outcome.verdict:
            return _shrunk(retried, oracle, target)
    return outcome


def _parts(outcome: Outcome) -> Iterator[Case]:
    case, wrong = outcome.case, outcome.wrong_elements
    if case.length > 1:
        if case.is_elementwise:
            yield case.only(wrong[:1] or [0])
        yield case.only(range(case.length // 2))
        yield case.only(range(case.length // 2, case.length))


def _workaround(failures: Sequence[Outcome], target: Target) -> str | None:
    """The first candidate that gives PyTorch's answer, dtype included, when it is run on each of the failing cases."""
    candidates = [_candidates(failure) for failure in failures]
    for expressions in zip(*candidates, strict=False):
        if all(_fixes(expression, failure, target) for expression, failure in zip(expressions, failures, strict=True)):
            return target.dialect.written(expressions[0])
    return None


def _candidates(failure: Outcome) -> list[Expression]:
    case, expected = failure.case, failure.expected
    if not isinstance(expected, Value) or case.gradient:
        return []
    operands = case.request().operands

    def computed_in(dtype: str) -> Expression:
        needs_cast = {name: value.shape is not None and value.dtype != dtype for name, value in operands.items()}
        return case.applied(*(("cast", name, dtype) if needed else name for name, needed in needs_cast.items()))

    casts = [computed_in(expected.dtype), ("cast", case.applied(*operands), expected.dtype)]
    return [*_EQUIVALENTS.get(case.op, []), *casts]


def _fixes(expression: Expression, failure: Outcome, target: Target) -> bool:
    request = failure.case.request(expression)
    got = None if request == failure.case.request() else target.ask(request)
    return got is not None and judged(failure.case, failure.expected, got).verdict is Verdict.SAME
