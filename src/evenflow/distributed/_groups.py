"""Process groups: who is in one, and how its ranks agree on each collective before any data moves."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar

from evenflow.distributed._counts import posted
from evenflow.distributed._work import Steps, Work, completion, in_background
from evenflow.runtime.interface import Array

_CALL_BYTES = 128
_LEAVING = "has exited or destroyed the group"
_COLLECTIVE_TAG, _LEAVING_TAG, FIRST_USER_TAG = range(3)


class ProcessGroup:
    """Ranks that communicate. `init_process_group` and `new_group` make them."""

    def __init__(self, mpi: Any, communicator: Any, ranks: Sequence[int], backend: str, timeout: timedelta) -> None:
        self._mpi, self._communicator, self._backend, self._timeout = mpi, communicator, backend, timeout
        self._ranks, self._rank, self._pid = list(ranks), int(communicator.Get_rank()), os.getpid()
        self._peers = [rank for rank in range(len(ranks)) if rank != self._rank]
        self._departures = {peer: communicator.Irecv(bytearray(), peer, _LEAVING_TAG) for peer in self._peers}
        self._leaving: Work | None = None

    def rank(self) -> int:
        """This process's rank in the group."""
        return self._rank

    def size(self) -> int:
        """The number of ranks in the group."""
        return len(self._ranks)

    def _chosen(self, op: str, role: str, global_rank: int | None, group_rank: int | None) -> int:
        """The group rank of a process that is given by either its global rank or its group rank."""
        if (global_rank is None) == (group_rank is None):
            raise ValueError(f"{op}: it takes exactly one of `{role}` and `group_{role}`")
        given, choices = (group_rank, range(self.size())) if global_rank is None else (global_rank, self._ranks)
        if given is None or given not in choices:
            error = RuntimeError if self is GroupMember.WORLD else ValueError
            raise error(f"{op}: got rank {given!r}; the group's ranks are {list(choices)}")
        return list(choices).index(given)

    def _start(
        self,
        call: str,
        steps: Iterable[None],
        async_op: bool = False,
        afterwards: Iterable[Callable[[], object]] = (),
        timeout: timedelta | None = None,
    ) -> Work | None:
        """Run a collective. `call` describes it, and must be the same on every rank."""

        def agreed_steps() -> Steps:
            calls = yield from self._calls_of_all(call)
            for rank, other in zip(self._ranks, calls, strict=True):
                if other != calls[self._rank]:
                    doing = other if other == _LEAVING else f"called {other}"
                    raise RuntimeError(f"{call}: rank {rank} {doing}; all ranks must make the same calls in one order")
            yield from steps

        work = Work(call, agreed_steps(), timeout or self._timeout, self, afterwards)
        if async_op:
            return in_background(work)
        work.wait()
        return None

    def _calls_of_all(self, call: str) -> Generator[None, None, list[str]]:
        # MPI leaves mismatched collectives undefined: they hang, or mix up unrelated buffers.
        text = call.encode()
        if len(text) > _CALL_BYTES:
            text = b"%s... %08x" % (text[: _CALL_BYTES - 12], zlib.crc32(text))
        text, texts = text.ljust(_CALL_BYTES), bytearray(_CALL_BYTES * self.size())
        yield from completion(self._communicator.Iallgather(text, texts))
        return [texts[start : start + _CALL_BYTES].decode().rstrip() for start in range(0, len(texts), _CALL_BYTES)]

    def _exchange(self, sent: Mapping[int, Array], received: Mapping[int, Array]) -> Steps:
        """Move bytes between pairs of ranks. MPI's gathers and scatters would need them all in one buffer."""
        if self._rank in sent:  # the source and the destination may be one tensor, which MPI forbids
            received[self._rank][...] = sent[self._rank]
        sides = (self._communicator.Irecv, received), (self._communicator.Isend, sent)
        messages = [(post, arrays[peer], peer) for post, arrays in sides for peer in self._peers if peer in arrays]
        yield from completion(*[posted(self._mpi, *message, _COLLECTIVE_TAG) for message in messages])

    def _leave(self) -> Work:
        """Refuse every further collective until all the ranks have left, so that no rank hangs waiting for this one."""

        def steps() -> Steps:
            notices = [self._communicator.Isend(b"", peer, _LEAVING_TAG) for peer in self._peers]
            while set((yield from self._calls_of_all(_LEAVING))) != {_LEAVING}:
                pass
            yield from completion(*notices, *self._departures.values())
            self._communicator.Free()

        self._leaving = self._leaving or Work("destroy_process_group", steps(), timedelta.max, self)
        return self._leaving


class GroupMember:
    """`WORLD` is the group of all ranks. `new_group` gives `NON_GROUP_MEMBER` to the ranks that it leaves out."""

    WORLD: ClassVar[ProcessGroup | None] = None
    NON_GROUP_MEMBER: ClassVar[int] = -100


Group = ProcessGroup | int | None


def group_of(op: str, group: Group) -> ProcessGroup:
    """The group that an argument stands for, with this rank in it."""
    if GroupMember.WORLD is None:
        raise ValueError(f"{op}: the default process group has not been initialized; call init_process_group first")
    if group is None:
        return GroupMember.WORLD
    if not isinstance(group, ProcessGroup) or group._leaving:
        raise ValueError(f"{op}: got {group!r}; it takes a group that this rank is in, and has not destroyed")
    return group


def taking_part(op: str, group: Group) -> ProcessGroup | None:
    """The group to communicate in. A rank outside it gets None and a warning, and should skip the operation."""
    if group == GroupMember.NON_GROUP_MEMBER:
        warnings.warn(f"{op}: rank {get_rank()} is not in the group, so the call does nothing", stacklevel=3)
        return None
    members = group_of(op, group)
    if members._pid != os.getpid():
        raise RuntimeError(f"{op}: this process was forked from a rank; only the rank itself can communicate")
    return members


def is_initialized() -> bool:
    """Whether `init_process_group` has made the default group."""
    return GroupMember.WORLD is not None


def get_rank(group: Group = None) -> int:
    """This process's rank in the group, or -1 if it is outside."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else group_of("get_rank", group).rank()


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 if this process is outside."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else group_of("get_world_size", group).size()


def get_backend(group: Group = None) -> str:
    """The backend's name as the program gave it. Every name means MPI."""
    return group_of("get_backend", group)._backend


def get_process_group_ranks(group: Group) -> list[int]:
    """The global ranks of the group's members."""
    return list(group_of("get_process_group_ranks", group)._ranks)


def get_group_rank(group: Group, global_rank: int) -> int:
    """The group rank of a global rank."""
    return group_of("get_group_rank", group)._chosen("get_group_rank", "rank", global_rank, None)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The global rank of a group rank."""
    members = group_of("get_global_rank", group)
    return members._ranks[members._chosen("get_global_rank", "rank", None, group_rank)]
