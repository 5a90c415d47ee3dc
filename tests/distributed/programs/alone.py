"""Run with no launcher."""

import os
import sys

from checks import raises, run_all

import evenflow as torch
import evenflow.distributed as dist
from evenflow.nn.parallel import DistributedDataParallel


def check_asking_loads_no_mpi():
    assert dist.is_available() and not dist.is_initialized() and "mpi4py" not in sys.modules


def check_a_larger_world_is_refused():
    with raises(RuntimeError, "world_size=2, but MPI has this process as rank 0 of 1"):
        dist.init_process_group("gloo", rank=0, world_size=2)
    os.environ.update(RANK="0", WORLD_SIZE="2")  # as torchrun does
    with raises(RuntimeError, "evenflow run --nproc"):
        dist.init_process_group("gloo")
    os.environ.update(WORLD_SIZE="1")


def check_a_world_of_one():
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    model(torch.tensor([3.0])).backward()
    assert model.module.weight.grad.item() == 3 and sys.excepthook is sys.__excepthook__


run_all(globals())
