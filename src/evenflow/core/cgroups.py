"""The limits that Linux's control groups put on this process, in either version, and from any level above it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN = Path("/proc/self")


def cpu_quota() -> float:
    """How many cores' worth of time the process's groups may use."""
    quotas = [math.inf]
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # With no limit, version 2 has "max" and version 1 has -1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def memory_limit() -> float:
    limits = [math.inf]
    for folder in _folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def _folders(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of its ancestors, as far up as they are mounted."""
    try:
        memberships, mounts = ((_OWN / name).read_text(errors="replace") for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    # A line is "number:controllers:path". Version 2 lists no controllers.
    entries = [line.split(":", 2) for line in memberships.splitlines()]
    paths = {name: PurePosixPath(path) for _, names, path in entries for name in names.split(",")}
    for line in mounts.splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        is_version_1 = kind == "cgroup" and controller in options.split(",")
        if path := paths.get(controller) if is_version_1 else paths.get("") if kind == "cgroup2" else None:
            # A container's mount may start at its own group, below the root that the path starts at.
            inside = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, each) for each in (inside, *inside.parents))
