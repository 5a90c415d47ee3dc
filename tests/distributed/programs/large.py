"""Run as 2 ranks, with a tensor whose bytes an int32 cannot count."""

from checks import run_all

import evenflow as torch
import evenflow.distributed as dist

dist.init_process_group()
RANK, x = dist.get_rank(), torch.empty(2**31 + 8, dtype=torch.uint8)


def require_all(value):
    assert (x.min().item(), x.max().item()) == (value, value)


def check_a_broadcast():
    dist.broadcast(x.fill_(RANK + 1), 1)
    require_all(2)


def check_a_reduction():
    dist.all_reduce(x.fill_(RANK + 1), dist.ReduceOp.BOR)
    require_all(3)


def check_a_message():
    dist.recv(x, 0) if RANK else dist.send(x.fill_(7), 1)
    require_all(7)


run_all(globals())
