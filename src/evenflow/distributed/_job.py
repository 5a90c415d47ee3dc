"""The job that `mpiexec` runs: starting its ranks, setting their environment, and ending all when one fails."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import signal
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from evenflow.core import system
from evenflow.runtime.shared.threads import MAX_THREADS, get_num_threads, set_num_threads

NEEDS_EXTRA = 'it needs MPI, which `pip install ".[mpi]"` in evenflow\'s folder brings'

_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
# The same four variables, as the launchers of MPICH and of Open MPI name them.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
)
_LAUNCHER_NAMES = ("hydra", "prte", "orte", "mpiexec", "mpirun")  # how their processes' names begin
# A rank's child processes inherit those variables. This one holds the rank's pid, to tell it from them.
_PID = "EVENFLOW_RANK_PID"
_OUTPUT_DRAIN_SECONDS = 0.5  # on an abort, mpiexec drops the output that it has not read yet


def launch_command(op: str, count: int, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `python *arguments` as `count` ranks on this machine."""
    # The wheel's launcher lies beside this Python, whose environment may not be the active one.
    beside_python = sysconfig.get_path("scripts"), os.path.join(sys.prefix, "Library", "bin")
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([*beside_python, *os.get_exec_path()]))
    if mpiexec is None:
        raise RuntimeError(f"{op}: {NEEDS_EXTRA}")
    if count < 1:
        raise ValueError(f"{op}: got {count} processes; it takes 1 or more")
    if ":" in arguments:
        raise ValueError(f"{op}: mpiexec would take the argument ':' as its own; write it as --option=:")
    environment = {name: value for name, value in os.environ.items() if name not in (*_RANK_VARIABLES, _PID)}
    environment.setdefault("OMP_NUM_THREADS", str(max(1, get_num_threads() // count)))
    # Open MPI would bind each rank to one core, whatever its threads. These are the names in versions 4 and 5.
    for name in ("OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"):
        environment.setdefault(name, "none")
    return [mpiexec, *system.local_mpi_options(count), "-n", str(count), sys.executable, *arguments], environment


def follow_launcher() -> None:
    """Become a rank, if `mpiexec` started this process."""
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            become_rank(*(int(os.environ[name]) for name in names))


def become_rank(rank: int, size: int, local_rank: int, local_size: int) -> None:
    """Set `torchrun`'s variables, take a share of the cores, and have an uncaught exception end the job."""
    if _PID in os.environ:
        return
    os.environ[_PID] = str(os.getpid())
    for name, value in zip(_RANK_VARIABLES, (rank, size, local_rank, local_size), strict=True):
        os.environ.setdefault(name, str(value))
    # Nothing listens at this address, but programs print these two variables.
    os.environ.setdefault("MASTER_ADDR", "localhost")
    os.environ.setdefault("MASTER_PORT", "29500")
    share_cores(local_size, local_size)  # until the ranks can ask each other whether they are bound apart
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Write each line at once: the ranks share one stream, and buffered text is lost if the job is aborted.
        sys.stdout.reconfigure(line_buffering=True, write_through=False)
    report = sys.excepthook

    def report_and_fail(*exception: Any) -> None:
        report(*exception)
        fail(1)

    sys.excepthook = report_and_fail


_automatic_threads = system.usable_cores()


def share_cores(sharing_cores: int, local_size: int) -> None:
    """Take this rank's share of the threads, unless the program has chosen their number."""
    global _automatic_threads
    if "OMP_NUM_THREADS" not in os.environ and get_num_threads() == min(_automatic_threads, MAX_THREADS):
        _automatic_threads = system.usable_cores(sharing_cores, local_size)
        set_num_threads(_automatic_threads)


def _die(status: int) -> None:
    # Until a rank has joined MPI, mpiexec ends the other ranks only if a signal ended this one, not an exit status.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


abort: Callable[[int], object] = _die  # replaced by MPI's abort once MPI is loaded


def fail(status: int) -> None:
    """End the whole job, whose other ranks would wait for this one. Outside a job, do nothing."""
    if not is_rank():
        return
    with contextlib.suppress(OSError, ValueError):
        print(f"evenflow: rank {os.getenv('RANK')} failed with status {status}, which ends the job", file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
    time.sleep(_OUTPUT_DRAIN_SECONDS)
    abort(status)


def exit_with(leaving: SystemExit) -> NoReturn:
    """Raise `leaving` again, or end the job if it is a rank's failure. Python has no hook that sees an exit status."""
    if leaving.code not in (0, None) and is_rank():
        if not isinstance(leaving.code, int):
            print(leaving.code, file=sys.stderr)
        fail(leaving.code if isinstance(leaving.code, int) else 1)
    raise leaving


def is_rank() -> bool:
    return os.environ.get(_PID) == str(os.getpid())


def must_announce_exit() -> bool:
    """Whether this process has to tell the other ranks if it exits without joining them. No launcher does.

    Under a wrapper script it must not: a later command of the script may be the one that joins, and MPI starts only
    once in a rank.
    """
    return is_rank() and system.parent_name().startswith(_LAUNCHER_NAMES)
