import itertools
import os
import re
import stat
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from evenflow.cli import main
from evenflow.runtime.shared import disk_cache

COMPUTE = """
    from evenflow.runtime.cpu import compiler
    import evenflow as torch
    compiled, original = [], compiler.machine_code
    compiler.machine_code = lambda *arguments: compiled.append(1) or original(*arguments)
    assert (torch.tensor([7, -7]) // 2).tolist() == [3, -4]
    print(len(compiled))
"""


def test_a_warm_run_compiles_nothing(run_apart, tmp_path):
    folder = tmp_path / "kernels"
    assert int(run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(folder))) == len(list(folder.iterdir())) > 0
    assert run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(folder)) == "0"
    assert os.name != "posix" or stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("damage", [lambda code: code[:100], lambda code: code[:-9] + b"corrupted", lambda code: b""])
def test_a_damaged_entry_costs_a_recompile(run_apart, tmp_path, damage):
    cold = run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path))
    for entry in tmp_path.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path)) == cold
    assert run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path)) == "0"


def test_an_unusable_folder_is_done_without(run_apart, tmp_path):
    (tmp_path / "file").touch()
    assert int(run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path / "file" / "kernels"))) > 0


@pytest.mark.skipif(os.name != "posix", reason="it sets POSIX permissions")
def test_a_folder_that_others_can_write_is_not_trusted(run_apart, tmp_path):
    cold = run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path))
    tmp_path.chmod(0o777)
    assert run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path)) == cold


def test_the_oldest_entries_go_when_it_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "SIZE_LIMIT", 2500)
    monkeypatch.setattr(disk_cache, "_private_folder", lambda: tmp_path)
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    for age, name in enumerate(["evenflow_03", "evenflow_02", "evenflow_01"]):
        disk_cache.write(name, bytes(1000))
        os.utime(tmp_path / name, (0, 1000 - age))
    disk_cache.write("evenflow_00", b"new")
    assert {entry.name for entry in tmp_path.iterdir()} == {"notes.txt", "evenflow_00", "evenflow_02", "evenflow_03"}


posix_only = pytest.mark.skipif(os.name != "posix", reason="it uses POSIX users, permissions and limits")
as_root = pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can become another user")
NOBODY = 65534


def unprivileged(folder, setup=""):
    """COMPUTE, by a user whom permissions bind. What lies in root's own folders is loaded beforehand."""
    return f"""
    import os, evenflow
    from evenflow.runtime.cpu import backend, compiler
    {setup}
    compiler._toolchain_digest()
    os.chdir({str(folder)!r})
    os.environ["EVENFLOW_CACHE_DIR"] = "."
    if os.getuid() == 0:
        os.setgid({NOBODY})
        os.setuid({NOBODY})
    {COMPUTE}"""


@posix_only
def test_a_read_only_folder_costs_a_recompile(run_apart, tmp_path):
    tmp_path.chmod(0o555)
    assert int(run_apart(unprivileged(tmp_path))) > 0
    assert not list(tmp_path.iterdir())


@posix_only
def test_a_user_with_no_home_does_without(run_apart, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "EVENFLOW_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    homeless = f"""
    import os, pwd
    os.chdir({str(tmp_path)!r})
    pwd.getpwuid = lambda number: {{}}[number]{COMPUTE}"""
    assert int(run_apart(homeless)) > 0


@posix_only
def test_a_full_disk_costs_a_recompile_and_leaves_no_litter(run_apart, tmp_path):
    full = f"""
    import resource, sys
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)){COMPUTE}"""
    assert int(run_apart(full, EVENFLOW_CACHE_DIR=str(tmp_path))) > 0
    assert not list(tmp_path.iterdir())


def test_processes_write_and_trim_at_once(run_apart, tmp_path):
    churn = """
    from evenflow.runtime.shared import disk_cache
    disk_cache.SIZE_LIMIT, code = 150_000, bytes(range(256)) * 200
    for turn in range(300):
        name = f"evenflow_{turn % 5}00"
        disk_cache.write(name, code)
        assert disk_cache.read(name) in (code, None)
    disk_cache.SIZE_LIMIT = 1 << 30
    """
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: run_apart(churn + COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path)), range(3)))
    run_apart(COMPUTE, EVENFLOW_CACHE_DIR=str(tmp_path))
    assert all(re.fullmatch(r"evenflow_([0-9a-f]{40}|\d00)", entry.name) for entry in tmp_path.iterdir())


@as_root
def test_a_shared_cache_serves_another_user(run_apart, tmp_path, monkeypatch):
    """The step that docs/deploying.md gives for a container image."""
    monkeypatch.setenv("EVENFLOW_CACHE_DIR", str(tmp_path))
    cold = run_apart(COMPUTE)
    tmp_path.chmod(0o711)
    assert run_apart(unprivileged(tmp_path)) == cold
    assert main(["cache", "share"]) == 0
    assert run_apart(unprivileged(tmp_path)) == "0"

    other_processor = "compiler.host = lambda own=compiler.host(): own._replace(cpu='generic')"
    assert run_apart(unprivileged(tmp_path, other_processor)) == cold
    os.chown(tmp_path, NOBODY - 1, -1)
    assert run_apart(unprivileged(tmp_path)) == cold
    # Whoever installed evenflow can already run code in its processes.
    (installed := tmp_path / "system.py").touch()
    os.chown(installed, NOBODY - 1, -1)
    assert run_apart(unprivileged(tmp_path, "evenflow.core.system.__file__ = 'system.py'")) == "0"


@posix_only
def test_an_empty_or_untrusted_folder_is_not_shared(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENFLOW_CACHE_DIR", str(tmp_path))
    with pytest.raises(SystemExit, match="no kernels"):
        main(["cache", "share"])
    (tmp_path / "evenflow_00").touch()
    tmp_path.chmod(0o777)
    with pytest.raises(SystemExit, match="other users can write"):
        main(["cache", "share"])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_is_explained_once_and_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    clock = itertools.count()
    monkeypatch.setattr(disk_cache, "time", types.SimpleNamespace(perf_counter=lambda: next(clock) * 0.9))
    monkeypatch.setattr(disk_cache, "write", lambda name, code: None)
    monkeypatch.setattr(disk_cache, "_seconds_compiling", 0.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    told = []
    for _ in range(5):
        disk_cache.compile_and_store("kernel", lambda: b"")
        told.append("compiling kernels" in capsys.readouterr().err)
    assert told == [False, False, is_terminal, False, False]
