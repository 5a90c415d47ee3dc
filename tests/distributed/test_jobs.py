"""Real MPI jobs on this machine. Starting one is the cost, so each runs many checks, which are in `programs`."""

import runpy
import sys
import tomllib

import pytest
import torch
from mpi_jobs import PROGRAMS, job
from packaging.requirements import Requirement
from processes import REDIRECTED, output_of, python

import evenflow
from evenflow.cli import main


def require_all_checks_ran(finished, count):
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "all checks ran\n" * count, ""), (
        finished.stderr
    )


@pytest.mark.parametrize("launcher", ["evenflow", "Open MPI"])
def test_collectives(launcher):
    require_all_checks_ran(job(launcher, 3, "collectives.py", redirected=True), 3)


def test_more_than_2_gib_on_open_mpi():
    require_all_checks_ran(job("Open MPI", 2, "large.py"), 2)


@pytest.mark.parametrize("launcher", ["mpiexec", "Open MPI"])
def test_ranks_divide_the_cores_that_they_share_and_keep_those_that_they_do_not(launcher):
    for way, threads in (("shared", 2), ("apart", 4)):
        assert job(launcher, 2, "cores.py", way).stdout == f"2 {threads}\n" * 2


@pytest.mark.parametrize("launcher", ["evenflow", "mpiexec", "Open MPI"])
def test_ranks_that_never_join_exit_in_peace(launcher):
    finished = job(launcher, 2, "failing.py", "never", timeout=120)
    assert (finished.returncode, finished.stderr) == (0, "")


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
        ("evenflow", "absent", 1, "init_process_group: rank 1 has exited"),
        ("mpiexec", "absent", 1, "init_process_group: rank 1 has exited"),
        ("mpiexec", "absent again", 1, "init_process_group: rank 1 has exited"),
        ("mpiexec", "late", None, "in init_process_group"),
        ("Open MPI", "absent", 1, "init_process_group: rank 1 has exited"),
        ("Open MPI", "raise", 1, 'raise LookupError("after joining")'),
        ("Open MPI", "kill", 137, "signal 9"),
    ],
)
def test_a_failing_rank_ends_the_job(launcher, way, status, report):
    finished = job(launcher, 2, "failing.py", way, timeout=120)
    assert finished.returncode == (status or finished.returncode) != 0
    assert report in finished.stdout + finished.stderr
    assert ("last words" in finished.stdout) == (way == "raise")


def test_spawned_processes_form_a_group():
    *sums, failure = output_of(*REDIRECTED, PROGRAMS / "spawned.py").splitlines()
    assert (sorted(sums), failure) == (["0 has 0", "0 has 15", "1 has 0", "1 has 15"], "1 AssertionError: nothing came")


def test_a_lone_process_is_a_world_of_one_only_if_it_asks_for_no_more():
    finished = python(PROGRAMS / "alone.py")
    require_all_checks_ran(finished, 1)


@pytest.mark.parametrize(("platform", "library"), [("linux", "mpich"), ("darwin", "mpich"), ("win32", "impi-rt")])
def test_the_extra_brings_an_mpi_on_each_system(platform, library):
    extra = tomllib.loads((PROGRAMS.parents[2] / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        "mpi"
    ]
    wanted = [r.name for r in map(Requirement, extra) if not r.marker or r.marker.evaluate({"sys_platform": platform})]
    assert wanted == ["mpi4py", library]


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
