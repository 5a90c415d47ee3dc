"""Real MPI jobs on this machine. Starting one is the cost, so each runs many checks, which are in `programs`."""

import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from processes import REDIRECTED, output_of, python

import evenflow
from evenflow.cli import main

PROGRAMS = Path(__file__).with_name("programs")
MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")


def job(launcher, count, program, *arguments, **options):
    commands = {
        "evenflow": [sys.executable, *REDIRECTED, "--nproc", str(count)],
        "mpiexec": [MPIEXEC, "-host", f"localhost:{count}", "-n", str(count), sys.executable],
    }
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"MPIEXEC_TIMEOUT": "300", **options.pop("variables", {})}
    command = [*commands[launcher], PROGRAMS / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, **options)


def require_all_checks_ran(finished, count):
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "all checks ran\n" * count, ""), (
        finished.stderr
    )


def test_collectives():
    require_all_checks_ran(job("evenflow", 3, "collectives.py"), 3)


@pytest.mark.parametrize(("launcher", "count"), [("mpiexec", 2), ("evenflow", 3)])
def test_ranks_on_shards_reach_the_weights_of_pytorch_on_the_whole_batch(launcher, count, tmp_path):
    require_all_checks_ran(job(launcher, count, "replicas.py", cwd=tmp_path), count)
    whole = runpy.run_path(str(PROGRAMS / "training.py"))["train"](torch, seed=0)
    first, *others = (torch.load(tmp_path / f"{rank}.pt") for rank in range(count))
    torch.testing.assert_close(first, [{f"module.{name}": each for name, each in whole.items()}] * 3)
    torch.testing.assert_close(others, [first] * (count - 1), rtol=0, atol=0)


def test_ranks_fill_one_kernel_cache_at_once(tmp_path):
    def entries_after(launcher, count):
        finished = job(launcher, count, "kernels.py", variables={"EVENFLOW_CACHE_DIR": str(tmp_path)})
        require_all_checks_ran(finished, count)
        return {entry.name: entry.stat().st_ino for entry in tmp_path.iterdir()}

    filled = entries_after("evenflow", 3)
    # A damaged entry would be compiled again, and replaced by a new file.
    assert len(filled) >= 8 and entries_after("mpiexec", 1) == filled


@pytest.mark.parametrize(
    ("launcher", "way", "status", "report"),
    [
        ("evenflow", "raise", 1, 'raise LookupError("after joining")'),
        ("mpiexec", "raise", 1, 'raise LookupError("after joining")'),
        ("mpiexec", "early", 15, 'raise LookupError("before joining")'),
        ("evenflow", "kill", 9, "signal 9"),
        ("evenflow", "exit", 7, "rank 1 failed with status 7"),
        ("mpiexec", "return", 1, "barrier: rank 1 has exited"),
    ],
)
def test_a_failing_rank_ends_the_job(launcher, way, status, report):
    finished = job(launcher, 2, "failing.py", way, timeout=120)
    assert finished.returncode == status and report in finished.stdout + finished.stderr
    assert ("last words" in finished.stdout) == (way == "raise")


def test_spawned_processes_form_a_group():
    *sums, failure = output_of(*REDIRECTED, PROGRAMS / "spawned.py").splitlines()
    assert (sorted(sums), failure) == (["0 has 0", "0 has 15", "1 has 0", "1 has 15"], "1 AssertionError: nothing came")


def test_a_lone_process_is_a_world_of_one_only_if_it_asks_for_no_more():
    finished = python(PROGRAMS / "alone.py")
    require_all_checks_ran(finished, 1)


def test_without_the_extra(monkeypatch):
    assert evenflow.distributed.is_available()
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert not (evenflow.distributed.is_available() or evenflow.distributed.is_initialized())
    with pytest.raises(NotImplementedError, match=r"\[mpi\]"):
        evenflow.distributed.init_process_group()


def test_calls_before_there_is_a_group():
    with pytest.raises(ValueError, match="init_process_group"):
        evenflow.distributed.get_rank()
    with pytest.raises(ValueError, match="init_process_group"):
        evenflow.nn.parallel.DistributedDataParallel(evenflow.nn.Linear(1, 1))
    with pytest.raises(AssertionError, match="'gloo', 'nccl' or 'mpi'"):
        evenflow.distributed.init_process_group("carrier pigeon")


@pytest.mark.parametrize(("arguments", "message"), [(["0", __file__], "1 or more"), (["2", __file__, ":"], "':'")])
def test_what_cannot_be_launched(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit):
        main(["run", "--nproc", *arguments])
    assert message in capsys.readouterr().err
