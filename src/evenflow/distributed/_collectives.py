"""Collectives that move tensors without computing on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta

from evenflow.distributed import _counts
from evenflow.distributed._groups import Group, ProcessGroup, taking_part
from evenflow.distributed._staging import Staged, contents, one_for_each_rank, require_multiple
from evenflow.distributed._work import Steps, Work, completion
from evenflow.engine.overlap import apart_from
from evenflow.engine.tensor import Tensor


def barrier(
    group: Group = None, async_op: bool = False, device_ids: object = None, timeout: timedelta | None = None
) -> Work | None:
    """Wait until every rank has called this."""
    if not (members := taking_part("barrier", group)):
        return None
    return members._start("barrier", (), async_op, timeout=timeout)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Group = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Overwrite every rank's tensor with that of rank `src`."""
    if not (members := taking_part("broadcast", group)):
        return None
    root = members._chosen("broadcast", "src", src, group_src)
    staged = Staged("broadcast", tensor, written=root != members.rank())

    def steps() -> Steps:
        for piece in _counts.pieces(staged.bytes):
            yield from completion(members._communicator.Ibcast(piece, root))

    call = f"broadcast of {contents(tensor._meta)} from rank {members._ranks[root]}"
    return members._start(call, steps(), async_op, [staged.commit])


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list` with each rank's tensor."""
    if not (members := taking_part("all_gather", group)):
        return None
    one_for_each_rank("all_gather", tensor_list, members.size(), tensor)
    sent = dict.fromkeys(range(members.size()), Staged("all_gather", tensor))
    received = _by_rank("all_gather", tensor_list, written=True)
    return _move(members, f"all_gather of {contents(tensor._meta)}", sent, received, async_op)


def all_gather_single(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' tensors, one after another."""
    op = "all_gather_single"
    if not (members := taking_part(op, group)):
        return None
    require_multiple(op, output_tensor, members.size(), input_tensor)
    sent, received = Staged(op, apart_from(output_tensor, input_tensor)), Staged(op, output_tensor, written=True)

    def steps() -> Steps:
        if received.bytes.size <= _counts.MOST_BYTES:
            yield from completion(members._communicator.Iallgather(sent.bytes, received.bytes))
        else:
            parts = dict(enumerate(received.bytes.reshape(members.size(), -1)))
            yield from members._exchange(dict.fromkeys(parts, sent.bytes), parts)

    return members._start(f"{op} of {contents(input_tensor._meta)}", steps(), async_op, [received.commit])


all_gather_into_tensor = all_gather_single


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fill `gather_list`, which only rank `dst` gives, with each rank's tensor."""
    if not (members := taking_part("gather", group)):
        return None
    root = root_with_list("gather", members, "dst", dst, group_dst, gather_list)
    if gather_list:
        one_for_each_rank("gather", gather_list, members.size(), tensor)
    sent, received = {root: Staged("gather", tensor)}, _by_rank("gather", gather_list or (), written=True)
    call = f"gather of {contents(tensor._meta)} to rank {members._ranks[root]}"
    return _move(members, call, sent, received, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Overwrite each rank's tensor with its item of `scatter_list`, which only rank `src` gives."""
    if not (members := taking_part("scatter", group)):
        return None
    root = root_with_list("scatter", members, "src", src, group_src, scatter_list)
    if scatter_list:
        one_for_each_rank("scatter", scatter_list, members.size(), tensor)
    sent, received = _by_rank("scatter", scatter_list or ()), {root: Staged("scatter", tensor, written=True)}
    call = f"scatter of {contents(tensor._meta)} from rank {members._ranks[root]}"
    return _move(members, call, sent, received, async_op)


def root_with_list(
    op: str, members: ProcessGroup, role: str, rank: int | None, group_rank: int | None, items: Sequence[object] | None
) -> int:
    """The root of a gather or scatter, which is rank 0 unless one is named. Only the root gives a list, and it must."""
    root = members._chosen(op, role, 0 if rank is None and group_rank is None else rank, group_rank)
    if (items is not None and len(items) > 0) != (root == members.rank()):
        raise ValueError(f"{op}: rank {members._ranks[root]} must give the list, and the other ranks None")
    return root


def _by_rank(op: str, tensors: Sequence[Tensor], written: bool = False) -> dict[int, Staged]:
    return {rank: Staged(op, tensor, written=written) for rank, tensor in enumerate(tensors)}


def _move(
    members: ProcessGroup, call: str, sent: Mapping[int, Staged], received: Mapping[int, Staged], async_op: bool
) -> Work | None:
    steps = members._exchange(*({rank: each.bytes for rank, each in side.items()} for side in (sent, received)))
    return members._start(call, steps, async_op, [each.commit for each in received.values()])
