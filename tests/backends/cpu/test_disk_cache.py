import os
import stat

import pytest

from evenflow.backends import disk_cache

COMPUTE = """
    from evenflow.backends.cpu import compiler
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
