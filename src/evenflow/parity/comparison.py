"""Runs the sweep on the oracle and the targets at once, and gathers what it finds."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from evenflow.core.namespaces import has_pytorch
from evenflow.parity import adapters, causes
from evenflow.parity.cases import Case
from evenflow.parity.examples import Example, example
from evenflow.parity.protocol import Answer, Crash, ParityError, Refusal
from evenflow.parity.target import Target
from evenflow.parity.verdicts import Outcome, Verdict, judged

# A progress display: it takes items and a description, and yields the items.
Track = Callable[[Sequence[Any], str], Iterable[Any]]
_Result = TypeVar("_Result")
_PLAINEST = ("int64", "int32", "float32")


@dataclass(frozen=True)
class Finding:
    """One cause of differences, with an example for each op and dtype that it affects, the simplest first."""

    verdict: Verdict
    cause: str
    examples: list[Example]

    @property
    def cases(self) -> list[str]:
        return [name for each in self.examples for name in each.cases]


@dataclass(frozen=True)
class Row:
    """One op's worst verdict, overall and for each dtype."""

    op: str
    count: int
    largest_difference: float
    verdict: Verdict
    dtypes: dict[str, Verdict]


@dataclass(frozen=True)
class Worst:
    """The difference that is largest relative to its tolerance."""

    case: str
    difference: float
    tolerance: float


@dataclass(frozen=True)
class Aside:
    """A case for which PyTorch has no usable answer."""

    reason: str
    case: str
    operands: str
    got: str


@dataclass(frozen=True)
class Result:
    name: str
    version: str
    counts: dict[Verdict, int]
    not_run: int
    rows: list[Row]
    worst: Worst | None
    findings: list[Finding]
    remarks: list[str]
    apart: list[Aside]


@dataclass(frozen=True)
class Report:
    oracle: str
    targets: list[Result]


def oracle_name() -> str:
    return "torch" if has_pytorch() else "evenflow"


def compare(commands: Mapping[str, Sequence[str]], cases: Sequence[Case], timeout: float, track: Track) -> Report:
    """Sweep the targets that the commands start. `timeout` is the seconds after which a target counts as hung."""
    oracle = Target("the oracle", adapters.command(oracle_name(), sys.executable), max(timeout, 60))
    targets = [Target(label, command, timeout) for label, command in commands.items()]
    with ThreadPoolExecutor(1 + len(targets)) as pool, contextlib.ExitStack() as stack:
        for each in (oracle, *targets):
            stack.callback(each.close)

        def together(jobs: Iterable[Callable[[], _Result]]) -> list[_Result]:
            futures = [pool.submit(job) for job in jobs]
            for future in as_completed(futures):
                future.result()  # the first failure stops the others
            return [future.result() for future in futures]

        together(each.start for each in (oracle, *targets))
        usable = [case for case in cases if not case.unusable]
        work = [(oracle, usable), *((target, cases) for target in targets)]
        expected, *answers = together(partial(_answers, *each, track) for each in work)
        pairs = zip(targets, answers, strict=True)
        results = together(partial(_result, oracle, expected, *pair, track) for pair in pairs)
    return Report(f"{oracle.dialect.name} {oracle.dialect.version}", results)


def _answers(target: Target, cases: Sequence[Case], track: Track) -> list[tuple[Case, Answer | None]]:
    answers, fatal = [], set()
    for case in track(cases, target.dialect.name):
        # A restart takes seconds, so a case that has killed the target is not tried again in its other forms.
        situation = (case.op, case.dtype, case.edge, case.unusable)
        answer = None if situation in fatal else target.ask(case.request())
        if isinstance(answer, Crash):
            fatal.add(situation)
        answers.append((case, answer))
    return answers


def _result(
    oracle: Target,
    oracle_answers: Sequence[tuple[Case, Answer | None]],
    target: Target,
    answers: Sequence[tuple[Case, Answer | None]],
    track: Track,
) -> Result:
    expectations = {case.name: answer for case, answer in oracle_answers}
    outcomes, apart = [], []
    for case, got in answers:
        expected = None if case.unusable else expectations[case.name]
        if got and expected and not isinstance(expected, Crash):
            outcomes.append(judged(case, expected, got))
        elif got:
            operands = ", ".join(value.literal() for value in case.operands)
            apart.append(Aside(case.unusable or "The oracle crashed", case.name, operands, str(got)))
    if not outcomes:
        raise ParityError(f"{target.dialect.name} has none of these ops and dtypes")
    counts = Counter(outcome.verdict for outcome in outcomes)
    return Result(
        name=target.dialect.name,
        version=target.dialect.version,
        counts={verdict: counts[verdict] for verdict in Verdict},
        not_run=sum(got is None for _, got in answers),
        rows=[_row(op, group) for op, group in _by(lambda case: case.op, outcomes).items()],
        worst=_worst(outcomes),
        findings=_findings(outcomes, oracle, target, track),
        remarks=_remarks(outcomes),
        apart=apart,
    )


def _by(key: Callable[[Case], _Result], outcomes: Iterable[Outcome]) -> dict[_Result, list[Outcome]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[key(outcome.case)].append(outcome)
    return groups


def _row(op: str, outcomes: Sequence[Outcome]) -> Row:
    def worst_of(group: Iterable[Outcome]) -> Verdict:
        return min((outcome.verdict for outcome in group), key=lambda verdict: verdict.rank)

    largest = max((gap.size for outcome in outcomes for gap in outcome.gaps), default=0)
    dtypes = {dtype: worst_of(group) for dtype, group in _by(lambda case: case.dtype, outcomes).items()}
    return Row(op, len(outcomes), largest, worst_of(outcomes), dtypes)


def _worst(outcomes: Sequence[Outcome]) -> Worst | None:
    gaps = [(gap, outcome.case) for outcome in outcomes for gap in outcome.gaps]
    if not gaps:
        return None
    gap, case = max(gaps, key=lambda pair: (pair[0].excess, pair[0].size))
    return Worst(case.name, gap.size, gap.tolerance)


def _findings(outcomes: Sequence[Outcome], oracle: Target, target: Target, track: Track) -> list[Finding]:
    findings = []
    groups = sorted(causes.grouped(outcomes).items(), key=lambda item: (item[0][0].rank, -len(item[1])))
    for (verdict, cause), group in track(groups, f"{target.dialect.name}: examples") if groups else ():
        cells = _by(lambda case: (case.op, case.dtype), group).values()
        examples = [example(failures, oracle, target) for failures in cells]
        examples.sort(key=lambda each: (each.dtype not in _PLAINEST, len(each.code)))
        findings.append(Finding(verdict, cause, examples))
    return findings


def _remarks(outcomes: Sequence[Outcome]) -> list[str]:
    pairs = Counter(
        (each.got.error, each.expected.error)
        for each in outcomes
        if isinstance(each.got, Refusal) and isinstance(each.expected, Refusal)
    )
    unlike = [(got, expected, count) for (got, expected), count in pairs.most_common() if got != expected]
    return [f"raises {got} where PyTorch raises {expected} (n={count})" for got, expected, count in unlike]
