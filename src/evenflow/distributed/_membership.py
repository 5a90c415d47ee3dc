"""Joining MPI's world, making groups within it, and leaving."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Self

from evenflow.core import system
from evenflow.core.devices import Device, DeviceLike
from evenflow.distributed import _job
from evenflow.distributed._groups import Group, GroupMember, ProcessGroup, group_of
from evenflow.distributed._work import Work, abandon_all, completion, in_background

_DEFAULT_TIMEOUT = timedelta(minutes=30)
_LONGEST_TIMER = timedelta(days=30)
_STDERR = 2

_groups: list[ProcessGroup] = []  # those that some rank has yet to leave
_abandoned: list[Work] = []


class Backend(str):
    """The name of a backend, or a list such as "cpu:gloo,cuda:nccl". Every name means MPI."""

    GLOO, MPI, NCCL, UNDEFINED = "gloo", "mpi", "nccl", "undefined"

    def __new__(cls, name: str) -> Self:
        if not isinstance(name, str):
            raise ValueError(f"Backend: got {name!r}; it takes a name such as 'gloo'")
        return super().__new__(cls, name.lower())


def _backend_named(op: str, name: str) -> Backend:
    backend = Backend(name)
    if {part.rpartition(":")[2] for part in backend.split(",")} - {"gloo", "mpi", "nccl", "undefined"}:
        raise AssertionError(f"{op}: got the backend {name!r}; it takes 'gloo', 'nccl' or 'mpi', which all mean MPI")
    return backend


def _timeout_from(op: str, timeout: timedelta | None, default: timedelta) -> timedelta:
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"{op}: got the timeout {timeout!r}; it takes a datetime.timedelta")
    return timeout or default


def is_available() -> bool:
    """Whether the `mpi` extra is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def get_default_backend_for_device(device: DeviceLike) -> str:
    """The name that PyTorch programs use for tensors on this device."""
    return Backend.NCCL if Device(device).type == "cuda" else Backend.GLOO


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: object = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: DeviceLike | int | None = None,
) -> None:
    """Join the ranks that `evenflow run --nproc`, `mpiexec` or `multiprocessing.spawn` started.

    They find each other through MPI, so `init_method` and `store` are not used. `world_size` and `rank` are checked.
    """
    op = "init_process_group"
    if GroupMember.WORLD is not None:
        raise ValueError(f"{op}: the default process group exists already; call destroy_process_group first")
    backend, timeout = _backend_named(op, backend or Backend.UNDEFINED), _timeout_from(op, timeout, _DEFAULT_TIMEOUT)
    if not is_available():
        raise NotImplementedError(f"{op}: {_job.NEEDS_EXTRA}")
    world = (mpi := _started_mpi(timeout)).COMM_WORLD
    _require_matches_mpi(world, "WORLD_SIZE", world_size, world.size)
    _require_matches_mpi(world, "RANK", rank, world.rank)
    _await_departures()
    if gone := _roll_call(world, is_joining=True, timeout=timeout):
        raise RuntimeError(f"{op}: rank {gone[0]} has exited; all ranks must call it")
    if world.size > 1:
        neighbours = world.Split_type(mpi.COMM_TYPE_SHARED)
        _job.become_rank(world.rank, world.size, neighbours.rank, neighbours.size)
        own = system.allowed_cores()
        _job.share_cores(sum(not own.isdisjoint(other) for other in neighbours.allgather(own)), neighbours.size)
        neighbours.Free()
    GroupMember.WORLD = ProcessGroup(mpi, world.Dup(), range(world.size), backend, timeout)
    _groups.append(GroupMember.WORLD)


def _started_mpi(timeout: timedelta) -> Any:
    """mpi4py's module. Its import waits for the other ranks and holds the GIL, so the timer is a native one."""
    if is_timed := _job.is_rank() and "mpi4py.MPI" not in sys.modules:
        faulthandler.dump_traceback_later(min(timeout, _LONGEST_TIMER).total_seconds(), exit=True, file=_STDERR)
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    finally:
        if is_timed:
            faulthandler.cancel_dump_traceback_later()
    _job.abort = mpi.COMM_WORLD.Abort
    leave_at_exit()
    return mpi


def _roll_call(world: Any, is_joining: bool, timeout: timedelta) -> list[int]:
    """The ranks that are not doing as this one does: joining a group, or exiting."""
    own, answers = bytes([is_joining]), bytearray(world.size)
    Work("init_process_group", completion(world.Iallgather(own, answers)), timeout, lane=object()).wait()
    return [rank for rank, answer in enumerate(answers) if answer != is_joining]


def _require_matches_mpi(world: Any, variable: str, argument: int, actual: int) -> None:
    """Raise if the rank or world size differs from MPI's.

    A process that MPI did not start is a world of one rank, and would silently train alone.
    """
    asked, source = (os.getenv(variable, actual), variable) if argument == -1 else (argument, variable.lower())
    if int(asked) != actual:
        raise RuntimeError(
            f"init_process_group: got {source}={asked}, but MPI has this process as rank {world.rank} of {world.size}; "
            "start the ranks with `evenflow run --nproc N script.py`, mpiexec or multiprocessing.spawn, "
            "not with torchrun or multiprocessing.Process"
        )


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: DeviceLike | None = None,
    sort_ranks: bool = True,
) -> ProcessGroup | int:
    """A group of these ranks. Every rank must call this, or with `use_local_synchronization` only those."""
    op = "new_group"
    world = group_of(op, None)
    members = list(map(int, world._ranks if ranks is None else sorted(ranks) if sort_ranks else ranks))
    if len(set(members)) != len(members) or not set(members) <= set(world._ranks):
        raise ValueError(f"{op}: got the ranks {members}; it takes distinct ones from 0 to {world.size() - 1}")
    backend, timeout = _backend_named(op, backend or world._backend), _timeout_from(op, timeout, world._timeout)
    if not use_local_synchronization:
        world._start(f"{op} of {members}", ())
    if world.rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    everyone = world._communicator.Get_group()
    chosen = everyone.Incl(members)
    _groups.append(ProcessGroup(world._mpi, world._communicator.Create_group(chosen), members, backend, timeout))
    chosen.Free()
    everyone.Free()
    return _groups[-1]


def destroy_process_group(group: Group = None) -> None:
    """Leave a group, or all of them. It does not wait for the other ranks, whose further collectives there raise."""
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    if GroupMember.WORLD is None:
        raise AssertionError("destroy_process_group: there is no process group; check is_initialized() first")
    leaving = [group_of("destroy_process_group", group)]
    if leaving == [GroupMember.WORLD]:
        leaving, GroupMember.WORLD = _groups, None
    for each in leaving:
        in_background(each._leave())


def _await_departures() -> None:
    for departure in [each._leave() for each in _groups]:
        departure.wait()
    _groups.clear()


def leave_at_exit() -> None:
    atexit.unregister(_leave)
    atexit.register(_leave, os.getpid())


def _leave(pid: int) -> None:
    """Finish pending operations, and answer the ranks that still try to join. mpi4py finalizes MPI after this.

    A rank that never joined starts MPI now, as that is its only way to tell the others.
    """
    if os.getpid() != pid:
        return
    with contextlib.suppress(ImportError, RuntimeError):  # there is no MPI library, so no rank can be waiting
        importlib.import_module("mpi4py.MPI")
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and not mpi.Is_finalized():
        _await_departures()
        while _roll_call(mpi.COMM_WORLD, is_joining=False, timeout=timedelta.max):
            pass
        _abandoned.extend(abandon_all())
