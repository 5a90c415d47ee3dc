"""Run as 3 ranks. Each can work out what the others hold, so NumPy gives the expected results."""

import functools
import os
import time
from datetime import timedelta
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from checks import raises, run_all
from torch.distributed import ReduceOp

from evenflow.distributed import _counts

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ORDERED = {"SUM": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum}
BITWISE = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}


def sample(rank, dtype):
    """Integers over the whole range, so that sums wrap, and floats whose sums and products are exact in float32."""
    random = np.random.default_rng(rank)
    if dtype.is_floating_point:
        return torch.tensor(random.integers(-120, 120, (4, 6)) / 4, dtype=dtype, device="numpy")
    if dtype is torch.bool:
        return torch.tensor(random.random((4, 6)) < 0.5, device="numpy")
    limits = torch.iinfo(dtype)
    return torch.tensor(random.integers(limits.min, limits.max, (4, 6)), dtype=dtype, device="numpy")


def same(actual, expected):
    assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist()), (actual, expected)


def check_the_world():
    assert (dist.get_rank(), dist.get_world_size(), dist.get_backend(), SIZE) == (RANK, SIZE, dist.Backend.NCCL, 3)
    assert (os.environ["LOCAL_RANK"], os.environ["LOCAL_WORLD_SIZE"]) == (str(RANK), "3")
    with raises(ValueError, "exists already"):
        dist.init_process_group()


def check_every_reduction_in_every_dtype():
    for dtype in [torch.bool, *INTEGERS, *FLOATS]:
        is_float = dtype.is_floating_point
        arrays = [(sample(rank, dtype).double() if is_float else sample(rank, dtype)).numpy() for rank in range(SIZE)]
        results = {name: functools.reduce(f, arrays) for name, f in (ORDERED | ({} if is_float else BITWISE)).items()}
        for name, result in (results | ({"AVG": results["SUM"] / SIZE} if is_float else {})).items():
            op, expected = ReduceOp[name], torch.tensor(result, device="numpy").to(dtype)
            dist.all_reduce(x := sample(RANK, dtype), op)
            same(x.view(torch.uint8), expected.view(torch.uint8))
            dist.reduce(x := sample(RANK, dtype), 1, op)
            same(x, expected if RANK == 1 else sample(RANK, dtype))
            dist.reduce_scatter_tensor(part := x.new_empty(8), sample(RANK, dtype).flatten(), op)
            same(part, expected.view(3, 8)[RANK])
        with raises(RuntimeError, dtype.name):
            dist.all_reduce(sample(RANK, dtype), ReduceOp.BAND if is_float else ReduceOp.AVG)


def check_every_move_in_every_dtype_and_layout():
    for dtype in [torch.bool, *INTEGERS, *FLOATS]:
        for view in (lambda x: x, torch.t, lambda x: x[1:, ::2], lambda x: x[1, 2], lambda x: x[:0]):

            def fresh(dtype=dtype, view=view):
                return [view(sample(rank, dtype)) for rank in range(SIZE)]

            everyone = torch.stack(fresh())
            dist.broadcast(x := fresh()[RANK], 2)
            same(x, everyone[2])
            dist.all_gather(parts := fresh()[::-1], fresh()[RANK])
            same(torch.stack(parts), everyone)
            dist.all_gather_into_tensor(whole := torch.zeros_like(everyone), fresh()[RANK])
            same(whole, everyone)
            dist.gather(fresh()[RANK], parts := fresh()[::-1] if RANK == 1 else None, 1)
            if parts:
                same(torch.stack(parts), everyone)
            dist.scatter(x, fresh() if RANK == 0 else None)
            same(x, everyone[RANK])


def check_writes_land_in_the_tensor_alone_and_autograd_notices():
    base = torch.ones(2, 4)
    dist.all_reduce(base[:, 1])
    assert base.tolist() == [[1, 3, 1, 1]] * 2
    for x in (torch.ones(2, 2), torch.ones(2, 2).t()):
        product = x * torch.ones(2, 2, requires_grad=True)
        dist.all_reduce(x)
        with raises(RuntimeError, "modified by an inplace"):
            product.sum().backward()
    dist.all_reduce(leaf := torch.ones(1, requires_grad=True))
    assert leaf.item() == 3 and leaf.is_leaf
    whole = torch.full((3,), float(RANK))
    dist.all_gather_into_tensor(whole, whole[RANK : RANK + 1])
    dist.all_gather(parts := list(whole.clone()), parts[RANK])
    dist.reduce_scatter(whole[0], list(whole))
    assert (torch.stack(parts).tolist(), whole.tolist()) == ([0, 1, 2], [3 * RANK, 1, 2])


def check_a_device_with_its_own_memory_is_staged():
    x = torch.full((2, 2), RANK, device="numpy")
    with mock.patch("evenflow.distributed._staging.HostBackend", type(None)):
        work = dist.all_reduce(x, async_op=True)
    dist.barrier()
    assert (x == RANK).all() and work.wait() and (x == 3).all()


def check_async_work_goes_on_in_the_tensors_own_memory_while_nobody_waits():
    x, y = torch.ones(1 << 18), torch.tensor([RANK])
    works = [dist.all_reduce(x, async_op=True), dist.broadcast(y, 1, async_op=True), dist.barrier(async_op=True)]
    memory, deadline = x.numpy(), time.monotonic() + 60
    while not (memory == 3).all():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert all(work.wait() and work.is_completed() for work in reversed(works)) and y.item() == 1


def check_a_wait_can_time_out_and_be_resumed():
    x = torch.ones(1)
    if RANK == 0:
        work = dist.all_reduce(x, async_op=True)
        with raises(RuntimeError, "timed out"):
            work.wait(timedelta(milliseconds=10))
        assert not work.is_completed()
        dist.send(torch.ones(1), 1)
        work.wait()
    else:
        assert RANK == 2 or dist.recv(torch.ones(1)) == 0
        dist.all_reduce(x)
    assert x.item() == 3


def check_objects():
    dist.all_gather_object(found := [None] * SIZE, {"x": "y" * 50_000 * RANK})
    assert found == [{"x": "y" * 50_000 * rank} for rank in range(SIZE)]
    dist.broadcast_object_list(found := [RANK, torch.tensor([RANK])], src=2)
    assert found[0] == found[1].item() == 2
    dist.gather_object(RANK, found := [None] * SIZE if RANK == 1 else None, dst=1)
    assert found == ([0, 1, 2] if RANK == 1 else None)
    dist.scatter_object_list(found := [None], "abc" if RANK == 0 else None)
    assert found == ["abc"[RANK]]


def check_messages():
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    sends = [dist.isend(torch.full((2, 2), RANK + tag), after, tag=tag) for tag in (0, 10, 20, 30)]
    base = torch.zeros(2, 4, dtype=torch.int64)
    assert dist.recv(base[:, :2], tag=10) == before and dist.irecv(base[:, 2:], before).wait()
    assert base.tolist() == [[before + 10] * 2 + [before] * 2] * 2
    with raises(RuntimeError, "larger"):
        dist.recv(base[0, :1], before, tag=20)
    assert base[0, 1] == before + 10
    with raises(RuntimeError, "smaller"):
        dist.recv(base, before, tag=30)
    assert all(work.wait() for work in sends)


def check_groups():
    pair = dist.new_group([2, 0])
    if RANK == 1:
        assert (pair, dist.get_rank(pair), dist.get_world_size(pair)) == (dist.GroupMember.NON_GROUP_MEMBER, -1, -1)
        with raises(UserWarning, "not in the group"):
            dist.barrier(pair)
        return
    assert (dist.get_rank(pair), dist.get_process_group_ranks(pair)) == (RANK // 2, [0, 2])
    assert (dist.get_group_rank(pair, 2), dist.get_global_rank(pair, 1)) == (1, 2)
    dist.all_reduce(x := torch.tensor([RANK + 1]), group=pair)
    dist.broadcast(y := torch.tensor([RANK]), 2, pair)
    assert (x.item(), y.item()) == (4, 2)
    if RANK == 0:
        dist.send(x, 2, pair)
        dist.destroy_process_group(pair)
        return
    assert dist.recv(y, group=pair) == 0 and y.item() == 4
    with raises(RuntimeError, "sender has exited"):
        dist.recv(y, 0, pair)
    for _ in range(2):
        with raises(RuntimeError, "rank 0 has exited"):
            dist.barrier(pair)


def check_ranks_that_disagree_all_raise_and_write_nothing():
    base = torch.ones(8)
    for call in (
        lambda: dist.all_reduce(base[: 1 + RANK]),
        lambda: dist.broadcast(base[: 8 - RANK].zero_().add_(1), 0),
        lambda: dist.all_reduce(base.view(torch.int32) if RANK else base),
        lambda: dist.all_reduce(base, ReduceOp.MAX if RANK else ReduceOp.SUM),
        lambda: dist.broadcast(base, RANK),
        lambda: dist.all_gather(list(base[: 3 * (RANK == 1) + 3].chunk(3)), torch.zeros((RANK == 1) + 1)),
        lambda: dist.barrier() if RANK == 2 else dist.all_reduce(base),
        lambda: dist.broadcast_object_list([None] * RANK),
        lambda: dist.new_group([RANK]),
    ):
        with raises(RuntimeError, "same calls"):
            call()
    assert base.tolist() == [1] * 8


def check_wrong_arguments():
    x = torch.ones(2)
    for error, call in [
        (TypeError, lambda: dist.all_reduce([1])),
        (TypeError, lambda: dist.all_reduce(x, "sum")),
        (RuntimeError, lambda: dist.all_reduce(x[0].expand(2))),
        (RuntimeError, lambda: dist.broadcast(x, 5)),
        (ValueError, lambda: dist.broadcast(x)),
        (RuntimeError, lambda: dist.all_gather([x], x)),
        (RuntimeError, lambda: dist.all_gather([x[0]] * 3, x)),
        (ValueError, lambda: dist.all_gather([x.double()] * 3, x)),
        (RuntimeError, lambda: dist.all_gather_into_tensor(torch.ones(5), x)),
        (ValueError, lambda: dist.gather(x, None, RANK)),
        (ValueError, lambda: dist.all_gather_object([], 1)),
        (ValueError, lambda: dist.send(x, RANK)),
        (RuntimeError, lambda: dist.send(x, (RANK + 1) % 3, tag=-1)),
        (ValueError, lambda: dist.new_group([0, 0])),
        (ValueError, lambda: dist.new_group([3])),
    ]:
        with raises(error, ": "):
            call()


def check_a_forked_worker_knows_its_rank_and_cannot_communicate():
    def collate(_):
        with raises(RuntimeError, "forked"):
            dist.barrier()
        return dist.get_rank()

    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context="fork")
    assert list(loader) == [RANK]


def check_counts_past_31_bits():
    if (pair := dist.new_group([0, 1])) != dist.GroupMember.NON_GROUP_MEMBER:
        x = torch.from_numpy(np.zeros(2**31 + 8, np.uint8))
        x[-1] = RANK + 1
        dist.broadcast(x, 0, pair)
        assert x[-1] == 1


def check_narrow_sums_wrap_in_long_vectors():
    for dtype, value in ((torch.int8, -3), (torch.int8, 100), (torch.uint8, 200), (torch.int16, -30_000)):
        for op, combine in ((ReduceOp.SUM, torch.sum), (ReduceOp.PRODUCT, torch.prod), (ReduceOp.MAX, torch.amax)):
            everyone = (torch.arange(SIZE * 1000, device="numpy").view(SIZE, -1) % 7 + value).to(dtype)
            dist.all_reduce(x := everyone[RANK].clone(), op)
            same(x, combine(everyone, 0).to(dtype))


def check_buffers_longer_than_one_count():
    with mock.patch.object(_counts, "MOST_BYTES", 16):
        check_every_reduction_in_every_dtype()
        check_every_move_in_every_dtype_and_layout()


def check_a_second_world():
    dist.destroy_process_group()
    assert not dist.is_initialized() and dist.group.WORLD is None
    dist.init_process_group("gloo", "env://", rank=RANK, world_size=SIZE)
    dist.all_reduce(x := torch.ones(1), group=dist.group.WORLD)
    assert x.item() == 3


dist.init_process_group("nccl", timeout=timedelta(seconds=120))
run_all(globals())
