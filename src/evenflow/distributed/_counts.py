"""Buffers of any size, for the MPIs that count elements in 32 bits, such as Open MPI 5."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflow.runtime.interface import Array

MOST_BYTES = 1 << 30  # that one count covers


def pieces(array: Array) -> list[Array]:
    """Consecutive parts of a vector, each for a collective of its own."""
    step = MOST_BYTES // array.itemsize
    return [array[start : start + step] for start in range(0, array.size or 1, step)]


def posted(mpi: Any, post: Callable[..., Any], array: Array, peer: int, tag: int) -> Any:
    """The request of `Isend` or `Irecv`. A message must stay whole, so a long one is one element of a long type."""
    if array.nbytes <= MOST_BYTES:
        return post([array, mpi.BYTE], peer, tag)
    count, rest = divmod(array.nbytes, MOST_BYTES)
    block = mpi.BYTE.Create_contiguous(MOST_BYTES)
    whole = mpi.Datatype.Create_struct([count, rest], [0, count * MOST_BYTES], [block, mpi.BYTE]).Commit()
    try:
        return post([array, 1, whole], peer, tag)
    finally:  # MPI keeps them until the message is through
        whole.Free()
        block.Free()
