"""Collectives that combine the ranks' tensors."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.distributed import _counts
from evenflow.distributed._groups import Group, ProcessGroup, taking_part
from evenflow.distributed._staging import Staged, contents, one_for_each_rank, require_multiple, tensor_from
from evenflow.distributed._work import Steps, Work, completion
from evenflow.engine.overlap import apart_from
from evenflow.engine.tensor import Tensor
from evenflow.operators.shape.joining import cat
from evenflow.runtime.interface import Array


class ReduceOp(enum.Enum):
    """How the ranks' elements are combined. AVG takes floats, and the bitwise three take integers and bool."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(1, 9)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch has two classes, and Lightning names both

_MPI_NAMES = {ReduceOp.AVG: "SUM", ReduceOp.PRODUCT: "PROD"}
_BITWISE = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)


class _Reduction:
    """One `op` on one dtype, in types that every MPI can reduce. Half floats go as float32, and are rounded once."""

    def __init__(self, name: str, members: ProcessGroup, op: ReduceOp, tensor: Tensor) -> None:
        dtype = tensor_from(name, tensor).dtype
        if not isinstance(op, ReduceOp):
            raise TypeError(f"{name}: got the op {op!r}; it takes a ReduceOp")
        if dtype.is_complex and op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise ValueError(f"{name}: got {dtype.name}; only ReduceOp.SUM and ReduceOp.AVG take complex numbers")
        if op in (_BITWISE if dtype in dtypes.DIFFERENTIABLE else [ReduceOp.AVG]):
            wanted = "an integer or bool" if dtype.is_floating_point else "a floating"
            raise RuntimeError(f"{name}: got {dtype.name}; ReduceOp.{op.name} takes {wanted} dtype")
        self._name, self._members, self._op = name, members, op
        # Open MPI's vector code saturates where a sum of 8 or 16 bits should wrap.
        may_saturate = op is ReduceOp.SUM and dtype in dtypes.INTEGERS and dtype.itemsize < 4
        self._dtype: DType = dtypes.int32 if may_saturate else dtypes.widened(dtype)
        self._call = f"{name} ({op.name}) of {contents(tensor._meta)}"
        is_any = dtype is dtypes.bool_ and op is ReduceOp.SUM  # a true sum would leave bytes other than 0 and 1
        self.mpi_op = getattr(members._mpi, "BOR" if is_any else _MPI_NAMES.get(op, op.name))

    def stage(self, tensor: Tensor, written: bool) -> Staged:
        return Staged(self._name, tensor, written=written, dtype=self._dtype)

    def operand(self, staged: Staged) -> Array:
        """The array for MPI to reduce.

        Integers are viewed as unsigned, because C defines wraparound only for those. MIN and MAX need the sign.
        """
        if self._dtype in dtypes.DIFFERENTIABLE or (
            self._op in (ReduceOp.MIN, ReduceOp.MAX) and self._dtype is not dtypes.bool_
        ):
            return staged.array
        return staged.array.view(f"u{self._dtype.itemsize}")

    def start(
        self, post: Callable[[Any], Iterable[Any]], result: Staged | None, async_op: bool, detail: str = ""
    ) -> Work | None:
        """`post(communicator)` starts MPI's operations one by one, and they fill `result`."""

        def steps() -> Steps:
            for request in post(self._members._communicator):
                yield from completion(request)
            if result and self._op is ReduceOp.AVG:
                with np.errstate(all="ignore"):
                    result.array /= self._members.size()

        return self._members._start(self._call + detail, steps(), async_op, [result.commit] if result else [])


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False) -> Work | None:
    """Overwrite every rank's tensor with the combination of them all."""
    if not (members := taking_part("all_reduce", group)):
        return None
    how = _Reduction("all_reduce", members, op, tensor)
    staged = how.stage(tensor, written=True)

    def post(communicator: Any) -> Iterator[Any]:
        for piece in _counts.pieces(how.operand(staged)):
            yield communicator.Iallreduce(members._mpi.IN_PLACE, piece, how.mpi_op)

    return how.start(post, staged, async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Overwrite the tensor of rank `dst` with the combination of every rank's."""
    if not (members := taking_part("reduce", group)):
        return None
    how, root = _Reduction("reduce", members, op, tensor), members._chosen("reduce", "dst", dst, group_dst)
    is_root = root == members.rank()
    staged = how.stage(tensor, written=is_root)

    def post(communicator: Any) -> Iterator[Any]:
        for piece in _counts.pieces(how.operand(staged)):
            buffers = (members._mpi.IN_PLACE, piece) if is_root else (piece, None)
            yield communicator.Ireduce(*buffers, how.mpi_op, root)

    return how.start(post, staged if is_root else None, async_op, f" to rank {members._ranks[root]}")


def reduce_scatter_single(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' inputs, and give each rank its own consecutive part of the result."""
    if not (members := taking_part("reduce_scatter", group)):
        return None
    how = _Reduction("reduce_scatter", members, op, output)
    require_multiple("reduce_scatter", input, members.size(), output)
    result = how.stage(output, written=True)
    whole, own = how.operand(how.stage(apart_from(output, input), written=False)), how.operand(result)

    def post(communicator: Any) -> Iterator[Any]:
        if whole.nbytes <= _counts.MOST_BYTES:
            yield communicator.Ireduce_scatter_block(whole, own, how.mpi_op)
            return
        for root, part in enumerate(whole.reshape(members.size(), -1)):
            for sent, received in zip(_counts.pieces(part), _counts.pieces(own), strict=True):
                yield communicator.Ireduce(sent, received if root == members.rank() else None, how.mpi_op, root)

    return how.start(post, result, async_op)


reduce_scatter_tensor = reduce_scatter_single


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give rank `i` the combination of item `i` of every rank's list."""
    if not (members := taking_part("reduce_scatter", group)):
        return None
    one_for_each_rank("reduce_scatter", input_list, members.size(), output)
    return reduce_scatter_single(output, cat([each.data.reshape(-1) for each in input_list]), op, members, async_op)
