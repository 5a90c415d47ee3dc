"""Runs a suite: checks that the libraries agree, then times them in turns."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenflow.bench.case import Case
from evenflow.bench.cases import SUITES
from evenflow.bench.contestant import BenchmarkError, Contestant
from evenflow.bench.engines import ENGINES, is_installed
from evenflow.core.namespaces import has_pytorch as has_pytorch
from evenflow.core.shapes import Shape

_SETTLE_SECONDS = 0.15  # for the last contestant's threads to stop spinning


@dataclass(frozen=True)
class Timing:
    """Seconds for a call, over the rounds."""

    best: float
    median: float
    worst: float
    threads: int | None
    peak_bytes: int | None
    device: str = "cpu"


@dataclass(frozen=True)
class Row:
    name: str
    shape: Shape
    backward: bool
    evenflow: Timing
    pytorch: Timing | None
    numpy: Timing | None
    engines: dict[str, Timing] = field(default_factory=dict)

    @property
    def relative_speed(self) -> float | None:
        return self.pytorch.best / self.evenflow.best if self.pytorch else None


def chosen(suite: str, pattern: str) -> list[int]:
    """The indices of the cases whose name and shape contain `pattern`."""
    return [number for number, case in enumerate(SUITES[suite]) if pattern in f"{case.name} {list(case.shape)}"]


def compare(suite: str, numbers: Sequence[int], device: str, rounds: int) -> Iterator[Row]:
    # A network gets fresh processes, so that their peak memory is its own. Ops share them.
    for group in [numbers] if SUITES[suite][0].shares_process else [[number] for number in numbers]:
        with contextlib.ExitStack() as stack:
            entries = _entries(SUITES[suite][group[0]], device)
            contestants = [stack.enter_context(contextlib.closing(Contestant(*entry))) for entry in entries]
            yield from (_row(suite, number, contestants, rounds) for number in group)


def _entries(case: Case, device: str) -> list[tuple[str, str, bool]]:
    entries = [("evenflow", device, False)]
    if has_pytorch():
        theirs = "cuda" if device == "cuda" else "cpu"
        entries += [("torch", theirs, channels_last) for channels_last in {False, case.tries_channels_last}]
        entries += [(engine, "cpu", False) for engine in case.engines if is_installed(engine)]
    return entries + [("numpy", "cpu", False)] * (case.in_numpy is not None)


def _row(suite: str, number: int, contestants: Sequence[Contestant], rounds: int) -> Row:
    case = SUITES[suite][number]
    results = [contestant.ask("prepare", suite, number) for contestant in contestants]
    for contestant, theirs in zip(contestants, results, strict=True):
        if contestant.library in ("torch", *case.engines) and not all(
            agree(*pair, case.backward or case.has_halves, case.is_quantized)
            for pair in zip(results[0], theirs, strict=True)
        ):
            peer = ENGINES.get(contestant.library, "PyTorch")
            raise BenchmarkError(f"{case.name} {list(case.shape)}: evenflow's result is not {peer}'s")
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds):
        for contestant, record in zip(contestants, times, strict=True):
            time.sleep(_SETTLE_SECONDS)
            record.append(contestant.ask("time"))
    fastest: dict[str, Timing] = {}
    for contestant, record in sorted(zip(contestants, times, strict=True), key=lambda pair: -min(pair[1])):
        is_library = contestant.library in ("evenflow", "torch")
        threads = contestant.ask("threads") if is_library else None
        # An engine's process also exports the model with PyTorch, so its peak would mislead.
        peak = contestant.ask("peak_bytes") if is_library and not case.shares_process else None
        spread = min(record), statistics.median(record), max(record)
        fastest[contestant.library] = Timing(*spread, threads, peak, contestant.ask("device"))
    libraries = fastest["evenflow"], fastest.get("torch"), fastest.get("numpy")
    engines = {name: fastest[engine] for engine, name in ENGINES.items() if engine in fastest}
    return Row(case.name, case.shape, case.backward, *libraries, engines)


def agree(ours: Any, theirs: Any, rounds_more: bool, is_quantized: bool = False) -> bool:
    """Whether two results agree.

    Integers must be equal. Floats must be close overall, with more slack after training or in half precision, and
    more again in 8 bits, where each library rounds in its own way.
    """
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if ours.dtype.kind != "f":
        return bool(np.array_equal(ours, theirs))
    tolerance = 0.1 if is_quantized else 2e-2 if rounds_more else 1e-4
    return bool(np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs))
