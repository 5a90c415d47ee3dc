"""All that differs between Linux, macOS and Windows. Only `segments.py` also asks which system it is on.

Threads and locks need nothing here: CPython's `PyThread` functions are the same on all three.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from evenflow.core import cgroups

if TYPE_CHECKING:
    from subprocess import Popen

# Windows' headers define these inline, so its C library exports them under another name.
_WINDOWS_EXPORTS = {"hypotf": "_hypotf"}


def allowed_cores() -> set[int]:
    """The cores that this process may run on."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores(sharing_cores: int = 1, sharing_quota: int = 1) -> int:
    """How many cores this process may keep busy, if that many processes share its cores and its container's quota."""
    cores, quota = len(allowed_cores()), cgroups.cpu_quota()
    return max(1, min(cores // sharing_cores, math.ceil(min(quota, cores * sharing_quota)) // sharing_quota))


@functools.cache
def second_level_cache_bytes() -> int:
    """The size of one core's second-level cache, or a common size where the system does not report it."""
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K")) << 10
    return 512 << 10


def parent_name() -> str:
    """The name of the program that started this process, or "" where the system does not report it."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{os.getppid()}/comm").read_text(errors="replace").strip()
    return ""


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
    return min(limit, cgroups.memory_limit()) + swap - used


def at_fork(**hooks: Callable[[], object]) -> None:
    """Call `os.register_at_fork`, on systems that have `fork`."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def default_start_method() -> str | None:
    """How to start workers if the program names no way, or None for the way of `multiprocessing`.

    Python 3.14 stopped forking on Linux. Programs written before may have datasets that cannot be pickled, or no
    `__main__` guard, so their workers are still forked.
    """
    import multiprocessing

    is_new_default = multiprocessing.get_start_method(allow_none=True) in (None, "forkserver")
    return "fork" if sys.platform == "linux" and sys.version_info >= (3, 14) and is_new_default else None


def local_mpi_options(count: int) -> list[str]:
    """What tells `mpiexec` to start that many ranks on this machine. On Windows it is Intel's."""
    return ["-localonly"] if sys.platform == "win32" else ["-host", f"localhost:{count}"]


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with a command. Windows cannot, so there it waits for the command and takes its status."""
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], list(command), environment)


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
