"""Judges one answer against the oracle's."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np

from evenflow import testing
from evenflow.parity.cases import Case
from evenflow.parity.protocol import Answer, Crash, Refusal, Value

TOLERANCES = {dtype.name: limits for dtype, limits in testing.TOLERANCES.items()}


class Verdict(enum.StrEnum):
    """How an answer compares with the oracle's, worst first."""

    VALUE = "silently different value"
    CRASH = "crash"
    DTYPE = "different dtype"
    ACCEPTS = "accepts what PyTorch refuses"
    REFUSES = "refuses what PyTorch accepts"
    SAME = "same"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Gap:
    """How far one element is from the oracle's, and how far it may be."""

    index: int
    size: float
    tolerance: float

    @property
    def excess(self) -> float:
        return self.size / self.tolerance if self.tolerance else math.inf


@dataclass(frozen=True)
class Outcome:
    case: Case
    expected: Answer
    got: Answer
    verdict: Verdict
    gaps: tuple[Gap, ...] = ()

    @property
    def wrong_elements(self) -> list[int]:
        return [gap.index for gap in self.gaps if gap.excess > 1]


def judged(case: Case, expected: Answer, got: Answer) -> Outcome:
    if isinstance(got, Crash):
        return Outcome(case, expected, got, Verdict.CRASH)
    if not isinstance(expected, Value):
        return Outcome(case, expected, got, Verdict.SAME if isinstance(got, Refusal) else Verdict.ACCEPTS)
    if isinstance(got, Refusal):
        return Outcome(case, expected, got, Verdict.REFUSES)
    if got.shape != expected.shape:
        return Outcome(case, expected, got, Verdict.VALUE)
    pairs = enumerate(zip(expected.data, got.data, strict=True))
    gaps = tuple(gap for i, (x, y) in pairs if x != y and (gap := _gap(i, x, y, expected.dtype, got.dtype)))
    if any(gap.excess > 1 for gap in gaps):
        return Outcome(case, expected, got, Verdict.VALUE, gaps)
    return Outcome(case, expected, got, Verdict.SAME if got.dtype == expected.dtype else Verdict.DTYPE, gaps)


def _gap(index: int, expected: float, got: float, dtype: str, its_dtype: str) -> Gap | None:
    if dtype not in TOLERANCES:
        return Gap(index, _distance(expected, got), 0)
    if its_dtype != dtype:
        # A float that differs from PyTorch's only in precision counts as a different dtype, not a different value.
        dtype = next(name for name in TOLERANCES if name in (dtype, its_dtype))
        with np.errstate(over="ignore"):
            got = float(np.float64(got).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype))
    if got == expected or (math.isnan(got) and math.isnan(expected)):
        return None
    relative, absolute = TOLERANCES[dtype]
    return Gap(index, _distance(expected, got), absolute + relative * abs(expected) if math.isfinite(expected) else 0)


def _distance(x: float, y: float) -> float:
    if not (math.isfinite(x) and math.isfinite(y)):
        return math.inf
    # Compare exactly: converting a large integer to a float would round it.
    return abs(x - y) if isinstance(x, float) == isinstance(y, float) else float(abs(Fraction(x) - Fraction(y)))
