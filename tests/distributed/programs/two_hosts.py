"""Run as 2 ranks on two hosts. They train in step, and then rank 1 dies if the argument says so."""

import os
import signal
import socket
import sys

import evenflow as torch
import evenflow.distributed as dist

dist.init_process_group()
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1000, 1000, bias=False))
model(torch.full((1000,), 2.0 * rank + 1)).sum().backward()
print(socket.gethostname(), os.environ["LOCAL_WORLD_SIZE"], *model.module.weight.grad.unique().tolist())
dist.barrier()
if rank == 1 and sys.argv[1] == "dies":
    os.kill(os.getpid(), signal.SIGKILL)
dist.all_reduce(torch.ones(1 << 20))
