"""`multiprocessing.spawn`. Its processes are the ranks of an MPI job, so that they can form a process group."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import current_process
from multiprocessing.spawn import get_preparation_data, prepare
from pathlib import Path
from typing import Any

from evenflow.distributed import _job


class ProcessRaisedException(Exception):
    """The function raised in process number `error_index`. The message holds its traceback."""

    error_index: int


class ProcessExitedException(Exception):
    """A process was killed, or exited with a status other than 0. `exit_code` is that of the job."""

    exit_code: int


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Call `fn(rank, *args)` in each of `nprocs` new processes, and wait. If one fails, all end, and this raises."""
    if not join:
        raise NotImplementedError("spawn: got join=False; it always waits, so call it from a thread")
    # This raises in a child process that is still importing a script with no `__name__ == "__main__"` guard.
    preparation = get_preparation_data("rank")
    del preparation["authkey"]  # a secret that is not to be written to a file
    with tempfile.TemporaryDirectory(prefix="evenflow_") as folder:
        Path(folder, "call").write_bytes(pickle.dumps(preparation) + pickle.dumps((fn, args)))
        arguments = ["-c", f"from {__name__} import run_rank; run_rank()", folder]
        command, environment = _job.launch_command("spawn", nprocs, arguments)
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as launcher:
            try:
                status = launcher.wait()
            finally:
                launcher.terminate()  # mpiexec forwards SIGTERM to the ranks, which it cannot do with SIGKILL
        reports = sorted(Path(folder).glob("*.traceback"), key=lambda report: report.stat().st_mtime_ns)
        if reports:
            raised = ProcessRaisedException(f"process {reports[0].stem} raised:\n{reports[0].read_text('utf-8')}")
            raised.error_index = int(reports[0].stem)
            raise raised
    if status:
        exited = ProcessExitedException(f"a process was killed or exited, and the job ended with status {status}")
        exited.exit_code = status
        raise exited


def run_rank() -> None:
    """The main function of one spawned process."""
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    try:
        with open(folder / "call", "rb") as call:
            _import_parents_main(pickle.load(call))
            fn, args = pickle.load(call)
        fn(rank, *args)
    except Exception:
        draft = folder / f"{rank}.draft"  # another rank's failure may end this one in mid-write
        draft.write_text(traceback.format_exc(), "utf-8", "backslashreplace")
        draft.rename(draft.with_suffix(".traceback"))
        _job.fail(1)
    except SystemExit as leaving:
        _job.exit_with(leaving)


def _import_parents_main(preparation: dict[str, Any]) -> None:
    process = vars(current_process())
    process["_inheriting"] = True  # as `multiprocessing` marks its own children, so that an unguarded script raises
    prepare(preparation)
    del process["_inheriting"]
