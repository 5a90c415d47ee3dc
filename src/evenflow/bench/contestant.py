"""One library running cases in a process of its own, so that no two share threads or an allocator."""

from __future__ import annotations

import importlib
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from evenflow.bench.cases import SUITES
from evenflow.bench.engines import ENGINES
from evenflow.core import system
from evenflow.core.devices import GPU_TYPES

_ROUND_SECONDS = 0.05


class BenchmarkError(Exception):
    """The comparison cannot be made."""


class Contestant:
    def __init__(self, library: str, device: str, channels_last: bool = False) -> None:
        self.library = library
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, library, device, channels_last), daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, request: str, *arguments: object) -> Any:
        """Call a method of `_Runner` in the process."""
        try:
            self._pipe.send((request, arguments))
            return self._pipe.recv()
        except (EOFError, OSError):
            raise BenchmarkError(f"the process running {self.library} failed") from None

    def close(self) -> None:
        self._process.kill()
        self._process.join()


class _Runner:
    def __init__(self, library: str, device: str, channels_last: bool) -> None:
        self._engine = library if library in ENGINES else None
        self._library, self._device, self._channels_last = importlib.import_module(library), device, channels_last
        if library == "torch" and device == "cuda":
            self._library.backends.cudnn.allow_tf32 = False  # both compute in float32
            self._device = "cuda" if self._library.cuda.is_available() else "cpu"

    def prepare(self, suite: str, number: int) -> list[Any]:
        """Set a case up, and return its first two results. In training, the second reflects the gradients."""
        case = SUITES[suite][number]
        if self._engine and case.in_engine:
            self._step = case.in_engine(self._engine)
        elif self._library is np and case.in_numpy:
            self._step = case.in_numpy()
        else:
            self._step = case.prepare(self._library, self._device, self._channels_last)
        results = [np.array(self._on_host(result)) for result in (self._step(), self._step())]
        self._calls = 1
        while self._calls * self.time() < _ROUND_SECONDS:
            self._calls *= 2
        return results

    def _on_host(self, result: Any) -> Any:
        if isinstance(result, np.ndarray | np.generic):
            return result
        return (result.float() if result.dtype is self._library.bfloat16 else result).detach().cpu()

    def time(self) -> float:
        """Seconds for a call."""
        step, start = self._step, time.perf_counter()
        for _ in range(self._calls):
            step()
        if self._device in GPU_TYPES:
            self._library.accelerator.synchronize(self._device)
        return (time.perf_counter() - start) / self._calls

    def peak_bytes(self) -> int | None:
        return None if self._device in GPU_TYPES else system.peak_memory()

    def device(self) -> str:
        return self._device

    def threads(self) -> int:
        return int(self._library.get_num_threads())


def _serve(pipe: Connection, library: str, device: str, channels_last: bool) -> None:
    runner = _Runner(library, device, channels_last)
    while True:
        request, arguments = pipe.recv()
        pipe.send(getattr(runner, request)(*arguments))
