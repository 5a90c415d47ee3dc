"""Collectives for anything that can be pickled. Unpickling runs code, so the ranks must trust each other."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from evenflow.distributed._collectives import root_with_list
from evenflow.distributed._groups import Group, ProcessGroup, taking_part
from evenflow.distributed._work import Steps


def all_gather_object(object_list: list[Any], obj: object, group: Group = None) -> None:
    """Fill `object_list` with each rank's object."""
    op = "all_gather_object"
    if members := taking_part(op, group):
        _require_room(op, object_list, members.size())
        everyone = range(members.size())
        object_list[: members.size()] = _exchange_objects(
            members, op, dict.fromkeys(everyone, pickle.dumps(obj)), everyone
        )


def gather_object(
    obj: object,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """Fill `object_gather_list`, which only rank `dst` gives, with each rank's object."""
    op = "gather_object"
    if members := taking_part(op, group):
        root = root_with_list(op, members, "dst", dst, group_dst, object_gather_list)
        results, count = (object_gather_list, members.size()) if object_gather_list else ([], 0)
        _require_room(op, results, count)
        call = f"{op} to rank {members._ranks[root]}"
        results[:count] = _exchange_objects(members, call, {root: pickle.dumps(obj)}, range(count))


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: object = None,
    group_src: int | None = None,
) -> None:
    """Overwrite every rank's list with that of rank `src`, or of rank 0. The lists must have one length."""
    op = "broadcast_object_list"
    if members := taking_part(op, group):
        root = members._chosen(op, "src", 0 if src is None and group_src is None else src, group_src)
        call = f"{op} of {len(object_list)} objects from rank {members._ranks[root]}"
        if root == members.rank():
            _exchange_objects(members, call, dict.fromkeys(members._peers, pickle.dumps(list(object_list))), ())
        else:
            (object_list[:],) = _exchange_objects(members, call, {}, [root])


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[object] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Set the first item of each rank's output list to that rank's item of the input list of `src` (default 0)."""
    op = "scatter_object_list"
    if members := taking_part(op, group):
        root = members._chosen(op, "src", 0 if src is None and group_src is None else src, group_src)
        _require_room(op, scatter_object_output_list, 1)
        items = (scatter_object_input_list or ()) if root == members.rank() else ()
        if root == members.rank() and len(items) != members.size():
            raise ValueError(f"{op}: got {len(items)} objects; it takes one for each of {members.size()} ranks")
        sent = dict(enumerate(map(pickle.dumps, items)))
        scatter_object_output_list[:1] = _exchange_objects(
            members, f"{op} from rank {members._ranks[root]}", sent, [root]
        )


def _require_room(op: str, results: Sequence[object], count: int) -> None:
    if len(results) < count:
        raise ValueError(f"{op}: got a list of {len(results)} for the results; it takes one of {count}")


def _exchange_objects(
    members: ProcessGroup, call: str, pickles: Mapping[int, bytes], sources: Iterable[int]
) -> list[Any]:
    """Send each pickle to its rank, and return the object that each of `sources` sent here."""
    sent = {rank: np.frombuffer(each, np.uint8) for rank, each in pickles.items()}
    sizes = {rank: np.zeros(1, np.int64) for rank in sources}
    received = {}

    def steps() -> Steps:
        yield from members._exchange({rank: np.array([each.size], np.int64) for rank, each in sent.items()}, sizes)
        received.update({rank: np.empty(size, np.uint8) for rank, size in sizes.items()})
        yield from members._exchange(sent, received)

    members._start(call, steps())
    return [pickle.loads(each.data) for each in received.values()]
