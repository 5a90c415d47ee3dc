"""A library in a process of its own, which is started again when it dies or hangs."""

from __future__ import annotations

import contextlib
import json
import queue
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeVar

from evenflow.core import system
from evenflow.parity.protocol import Answer, Crash, Dialect, ParityError, Request, Value, decoded, one_line

_START_SECONDS = 120
_Parsed = TypeVar("_Parsed")


class _Process:
    def __init__(self, command: Sequence[str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        self._log_start = 0
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, start_new_session=True)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(self._child.stdout,), daemon=True).start()

    def _listen(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                self._lines.put(line)
        self._lines.put(b"")

    def send(self, line: str) -> None:
        assert self._child.stdin
        self._log_start = self._log.tell()
        with contextlib.suppress(OSError):  # `receive` reports a death
            self._child.stdin.write(line.encode() + b"\n")
            self._child.stdin.flush()

    def receive(self, seconds: float) -> bytes | Crash:
        try:
            if line := self._lines.get(timeout=seconds):
                return line
            status = self._child.wait(seconds)
            ending = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        except (queue.Empty, subprocess.TimeoutExpired):
            ending = f"hung (no answer in {seconds:g} s)"
        self._log.seek(self._log_start)
        return Crash(ending, one_line(self._log.read().decode(errors="replace").strip().rpartition("\n")[2]))

    def kill(self) -> None:
        """Kill the process and those that it started, such as a compiler pool or the program behind `cargo run`."""
        system.kill_session(self._child)

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(OSError), self._log:
            self._child.wait()
            assert self._child.stdin
            self._child.stdin.close()


class Target:
    """A library under test, which threads may share. `label` is what the user called it."""

    dialect: Dialect

    def __init__(self, label: str, command: Sequence[str], timeout: float) -> None:
        self._label, self._command, self._timeout = label, command, timeout
        self._process: _Process | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self) -> None:
        """Read the greeting, and see that a tensor can be made at all."""
        with self._lock:
            self._running()
        dtype = "float32" if "float32" in self.dialect.dtypes else next(iter(self.dialect.dtypes), "float32")
        answer = self.ask(Request("a", {"a": Value(dtype, (1,), (1,))}))
        if not isinstance(answer, Value):
            raise ParityError(f"{self._label} cannot make a tensor of {dtype}: {answer or 'unsupported'}")

    def ask(self, request: Request) -> Answer | None:
        """The target's answer, or None if it cannot express the request."""
        if not self.dialect.can_write(request):
            return None
        with self._lock:
            process = self._running()
            process.send(request.encoded(self.dialect.code(request)))
            line = process.receive(self._timeout)
            if isinstance(line, Crash):
                self._end()
                return line
        return self._parsed(line, decoded)

    def close(self) -> None:
        self._is_closed = True
        if process := self._process:
            process.kill()  # which ends the wait of a thread that holds the lock
        with self._lock:
            self._end()

    def _end(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _running(self) -> _Process:
        if self._is_closed:
            raise ParityError(f"{self._label} was stopped")
        if not self._process:
            try:
                self._process = _Process(self._command)
            except OSError as error:
                raise ParityError(f"{self._label} did not start: {error}") from None
            greeting = self._process.receive(_START_SECONDS)
            if isinstance(greeting, Crash):
                raise ParityError(f"{self._label} did not start, and gave {greeting}")
            self.dialect = self._parsed(greeting, Dialect.of)
        return self._process

    def _parsed(self, line: bytes, parse: Callable[[Any], _Parsed]) -> _Parsed:
        try:
            return parse(json.loads(line))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            text = one_line(line.decode(errors="replace"))
            raise ParityError(f"{self._label} broke the protocol ({one_line(repr(error))}) with: {text}") from None
