"""All that differs between Linux, macOS and Windows. No other module asks which system it is on.

Threads, locks and shared memory need nothing here: CPython's `PyThread` functions and `mmap` are the same on all three.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from subprocess import Popen

# Windows' headers define these inline, so its C library exports them under another name.
_WINDOWS_EXPORTS = {"hypotf": "_hypotf"}


def usable_cores() -> int:
    """How many cores this process may keep busy."""
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        # A container's CPU quota may be less than its cores. The quota reads "max" if there is none.
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
            cores = min(cores, math.ceil(quota / period))
        return cores
    return os.cpu_count() or 1


@functools.cache
def second_level_cache_bytes() -> int:
    """The size of one core's second-level cache, or a common size where the system does not report it."""
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K")) << 10
    return 512 << 10


def processor_name() -> str:
    import platform

    with contextlib.suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.processor() or platform.machine()


def peak_memory() -> int | None:
    """The peak resident memory of this process in bytes, or None if the system does not report it."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory_left() -> float:
    """The most bytes that this process could still use if no other process were running.

    Linux lets larger allocations succeed, and kills the process when it touches them.
    """
    if sys.platform != "linux":
        return math.inf
    try:
        text = Path("/proc/meminfo").read_text() + Path("/proc/self/status").read_text(errors="replace")
        sizes = {name: int(count) << 10 for name, count in re.findall(r"(\w+):\s+(\d+) kB", text)}
        limit, swap, used = sizes["MemTotal"], sizes["SwapTotal"], sizes["RssAnon"] + sizes["VmSwap"]
    except (OSError, KeyError):
        return math.inf
    # A container's limit, in either version of control groups. It reads "max" where there is none.
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limit = min(limit, int(Path("/sys/fs/cgroup", name).read_text()))
    return limit + swap - used


def at_fork(**hooks: Callable[[], object]) -> None:
    """Call `os.register_at_fork`, on systems that have `fork`."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def kill_session(leader: Popen[bytes]) -> None:
    """Kill a process that was started with `start_new_session`, and except on Windows, those that it started."""
    if sys.platform == "win32":
        leader.kill()
    else:
        import signal

        with contextlib.suppress(OSError):
            os.killpg(leader.pid, signal.SIGKILL)


def others_can_write(status: os.stat_result) -> bool:
    """Whether anyone other than this user, root and the owner of evenflow's own code can change a file.

    On Windows this is False, because the user's profile protects the file.
    """
    if sys.platform == "win32":
        return False
    return status.st_uid not in (0, os.getuid(), os.stat(__file__).st_uid) or bool(status.st_mode & 0o022)


def function_address(name: str) -> int:
    """The address of a function of CPython or of the C library, for generated code to call."""
    library = ctypes.pythonapi if name.startswith("Py") else _c_library()
    exported = _WINDOWS_EXPORTS.get(name, name) if sys.platform == "win32" else name
    return ctypes.cast(library[exported], ctypes.c_void_p).value or 0


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
