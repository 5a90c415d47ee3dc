"""Limits of control groups, read from folders that are laid out as the kernel's are."""

import math

import pytest

from evenflow.core import cgroups, system

VERSION_1 = "37 36 0:33 {root} {folder} rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct,memory"
VERSION_2 = "46 36 0:42 {root} {folder} rw,relatime - cgroup2 cgroup2 rw,nsdelegate"


def quota(group, time):
    return {f"{group}/cpu.cfs_quota_us": time, f"{group}/cpu.cfs_period_us": 100_000}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def lay_out(membership, mount, files, root="/"):
        (tmp_path / "cgroup").write_text(f"9:name=systemd:/other\n{membership}\n")
        mount = mount.format(root=root, folder=tmp_path / "groups")
        (tmp_path / "mountinfo").write_text(f"27 1 8:1 / / rw - ext4 /dev/a rw\n{mount}\n")
        for name, content in files.items():
            (path := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    monkeypatch.setattr(cgroups, "_OWN", tmp_path)
    monkeypatch.setattr(system, "allowed_cores", lambda: set(range(16)))
    return lay_out


@pytest.mark.parametrize(
    ("membership", "mount", "files", "root", "cores"),
    [
        ("0::/", VERSION_2, {"cpu.max": "150000 100000"}, "/", 2),
        ("0::/a/b", VERSION_2, {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, "/", 3),
        ("0::/a/b", VERSION_2, {"a/cpu.max": "300000 100000", "a/b/cpu.max": "5000 100000"}, "/", 1),
        ("0::/a", VERSION_2, {"b/cpu.max": "100000 100000"}, "/", 16),
        ("3:cpu,cpuacct:/a/b", VERSION_1, quota("a", 400_000) | quota("a/b", -1), "/", 4),
        ("3:cpu,cpuacct:/docker/c0ffee", VERSION_1, quota(".", 500_000), "/docker/c0ffee", 5),
        ("3:cpu,cpuacct:/", VERSION_1, quota(".", 9_900_000), "/", 16),
    ],
)
def test_the_tightest_quota_above_the_process_counts(machine, membership, mount, files, root, cores):
    machine(membership, mount, files, root)
    assert system.usable_cores() == cores


def test_ranks_share_the_quota_even_on_cores_of_their_own(machine):
    machine("0::/", VERSION_2, {"cpu.max": "2400000 100000"})
    assert [system.usable_cores(*sharing) for sharing in ((1, 1), (4, 4), (1, 4), (99, 99))] == [16, 4, 6, 1]


def test_memory_limits(machine):
    assert cgroups.memory_limit() == math.inf
    machine("0::/a/b", VERSION_2, {"a/memory.max": 5000, "a/b/memory.max": "max"})
    assert cgroups.memory_limit() == 5000
    machine("4:memory:/c", VERSION_1, {"memory.limit_in_bytes": 2**63 - 4096, "c/memory.limit_in_bytes": 7000})
    assert cgroups.memory_limit() == 7000
