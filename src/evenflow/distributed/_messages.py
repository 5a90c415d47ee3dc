"""Tensors sent from one rank to another."""

from __future__ import annotations

from typing import Any

from evenflow.distributed._counts import posted
from evenflow.distributed._groups import FIRST_USER_TAG, Group, ProcessGroup, taking_part
from evenflow.distributed._staging import Staged, contents
from evenflow.distributed._work import Steps, Work, completion, in_background
from evenflow.engine.tensor import Tensor


def isend(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Start sending the tensor to rank `dst`."""
    if not (members := taking_part("send", group)):
        return None
    peer, staged = _peer("send", members, "dst", dst, group_dst), Staged("send", tensor)
    request = posted(members._mpi, members._communicator.Isend, staged.bytes, peer, _mpi_tag("send", members, tag))
    return in_background(Work("send", completion(request), members._timeout, staged))


def send(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """Send the tensor to rank `dst`."""
    if work := isend(tensor, dst, group, tag, group_dst):
        work.wait()


def irecv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Start overwriting the tensor with what rank `src` sends, or any rank if none is named."""
    if not (members := taking_part("recv", group)):
        return None
    return in_background(_receive(members, tensor, src, tag, group_src, members._mpi.Status()))


def recv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Overwrite the tensor with what rank `src` sends, or any rank if none is named. It returns the sender's rank."""
    if not (members := taking_part("recv", group)):
        return -1
    status = members._mpi.Status()
    _receive(members, tensor, src, tag, group_src, status).wait()
    return members._ranks[int(status.source)]


def _receive(
    members: ProcessGroup, tensor: Tensor, src: int | None, tag: int, group_src: int | None, status: Any
) -> Work:
    mpi, is_from_any = members._mpi, src is None and group_src is None
    senders = members._peers if is_from_any else [_peer("recv", members, "src", src, group_src)]
    staged, mpi_tag = Staged("recv", tensor, written=True), _mpi_tag("recv", members, tag)
    request = posted(
        mpi, members._communicator.Irecv, staged.bytes, mpi.ANY_SOURCE if is_from_any else senders[0], mpi_tag
    )
    call = f"recv of {contents(tensor._meta)}"

    def steps() -> Steps:
        may_come = True
        try:
            while not request.Test(status):
                if may_come and all(members._departures[sender].Test() for sender in senders):
                    request.Cancel()  # which has no effect if the message was sent first
                    may_come = False
                yield
        except mpi.Exception as error:
            if error.error_class != mpi.ERR_TRUNCATE:
                raise
            raise RuntimeError(f"{call}: a larger tensor was sent; the two must have one size") from None
        if status.Is_cancelled():
            raise RuntimeError(f"{call}: the sender has exited or destroyed the group")
        if status.Get_elements(mpi.BYTE) != staged.bytes.size:
            raise RuntimeError(f"{call}: a smaller tensor was sent; the two must have one size")

    return Work(call, steps(), members._timeout, staged, [staged.commit])


def _peer(op: str, members: ProcessGroup, role: str, rank: int | None, group_rank: int | None) -> int:
    peer = members._chosen(op, role, rank, group_rank)
    if peer == members.rank():
        raise ValueError(f"{op}: `{role}` is this rank itself; it takes another")
    return peer


def _mpi_tag(op: str, members: ProcessGroup, tag: int) -> int:
    highest = members._mpi.COMM_WORLD.Get_attr(members._mpi.TAG_UB) - FIRST_USER_TAG
    if not 0 <= tag <= highest:
        raise RuntimeError(f"{op}: got the tag {tag}; it takes one from 0 to {highest}")
    return FIRST_USER_TAG + tag
