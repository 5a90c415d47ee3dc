"""Names the cause of each difference, so that all the cases of one fault read as one finding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from evenflow.parity import edges
from evenflow.parity.cases import FAMILIES, IN_PLACE, SCALAR_LEFT, SCALAR_RIGHT, TENSORS
from evenflow.parity.protocol import Crash, Value
from evenflow.parity.verdicts import Outcome, Verdict

_OWN_EDGES = (edges.ZERO_DIVISOR, edges.WIDE_SHIFT, edges.NEGATIVE_EXPONENT, edges.WIDE_SCALAR)


def grouped(outcomes: Sequence[Outcome]) -> dict[tuple[Verdict, str], list[Outcome]]:
    """The differences, by verdict and cause. Simpler cases must come first in `outcomes`."""
    groups: dict[tuple[Verdict, str], list[Outcome]] = {}
    causes: dict[tuple[str, str, str, str, Verdict], str] = {}
    for outcome in outcomes:
        case, verdict = outcome.case, outcome.verdict
        if verdict is not Verdict.SAME:
            # A case that fails in the same way as a simpler one inherits that one's cause.
            simpler = [(TENSORS, edges.ORDINARY), (case.form, edges.ORDINARY), (TENSORS, case.edge)]
            inherited = (causes.get((case.op, case.dtype, *each, verdict)) for each in simpler)
            cause = _known_fault(outcome) or next(filter(None, inherited), None) or _distinguishing_cause(outcome)
            causes[case.op, case.dtype, case.form, case.edge, verdict] = cause
            groups.setdefault((verdict, cause), []).append(outcome)
    return groups


def _known_fault(outcome: Outcome) -> str | None:
    """A well-known fault, if it accounts for every wrong element."""
    case, expected, got, wrong = outcome.case, outcome.expected, outcome.got, outcome.wrong_elements
    if not (isinstance(expected, Value) and isinstance(got, Value)) or case.gradient:
        return None
    if expected.shape != got.shape:
        return f"{FAMILIES[case.op]}: the result has another shape"
    if wrong and not case.is_elementwise and got.dtype in edges.INTEGERS and got.dtype != expected.dtype:
        low, high = edges.bounds(got.dtype)
        if all((expected.data[i] - got.data[i]) % (high - low + 1) == 0 for i in wrong):
            return "the total wraps around in a narrow dtype"
    # Only on ordinary values: at a dtype's limits, a quotient that underflows would look like a truncated one.
    if wrong and case.op in ("floor_divide", "remainder") and case.edge == edges.ORDINARY:
        faults = {_truncation(case.op, case.elements(i), got.data[i]) for i in wrong}
        return faults.pop() if len(faults) == 1 else None
    return None


def _truncation(op: str, operands: edges.Numbers, got: float) -> str | None:
    x, y = operands
    if (x < 0) == (y < 0):
        return None
    quotient = math.trunc(Fraction(x) / Fraction(y))
    if op == "floor_divide":
        return "floor_divide truncates toward zero" if got == quotient else None
    return "remainder has the dividend's sign" if got == Fraction(x) - quotient * Fraction(y) else None


def _distinguishing_cause(outcome: Outcome) -> str:
    """A cause that names what sets this case apart from the simpler ones that did not fail in this way."""
    case, expected, got = outcome.case, outcome.expected, outcome.got
    form = "a scalar operand" if case.form in (SCALAR_LEFT, SCALAR_RIGHT) else case.form
    family, inputs = FAMILIES[case.op], f"{edges.category(case.dtype)} input"
    if isinstance(expected, Value) and isinstance(got, Value) and expected.dtype != got.dtype:
        if form != TENSORS:
            return f"{form}: another rule of promotion"
        return f"{family}: another dtype for {inputs if case.dtype in edges.FLOATS else 'integer or bool input'}"
    # A wrong value or a crash is usually one kernel's fault, while a refusal is usually a rule of the op's family.
    is_kernel_fault = outcome.verdict in (Verdict.VALUE, Verdict.CRASH)
    subject = case.op if is_kernel_fault else family
    if case.edge in _OWN_EDGES:
        cause = case.edge
    elif case.edge != edges.ORDINARY:
        cause = f"{subject if case.edge == edges.LIMITS else family}, with {case.edge}"
    elif form == TENSORS:
        lacks_dtype = outcome.verdict is Verdict.REFUSES and case.dtype in ("float16", "bfloat16")
        cause = f"{case.dtype} input" if lacks_dtype else f"{subject}, with {inputs}"
    elif form == IN_PLACE and not is_kernel_fault:
        cause = "another rule for what may be done in place"
    else:
        cause = f"{subject}, in the gradient" if case.gradient else f"{family}, with {form}"
    return f"{cause}: the process {got.ending}" if isinstance(got, Crash) else cause
