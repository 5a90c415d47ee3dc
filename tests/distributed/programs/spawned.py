"""A script in the style of PyTorch's tutorials, which starts its own ranks."""

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank, size, scale):
    dist.init_process_group("gloo", rank=rank, world_size=size)
    dist.all_reduce(x := scale * (rank + 1))
    print(f"{rank} has {x.item()}")
    dist.barrier()
    assert x.item() or rank == 0, "nothing came"
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.spawn(work, args=(2, torch.tensor(5)), nprocs=2)
    try:
        mp.spawn(work, args=(2, torch.tensor(0)), nprocs=2)
    except mp.ProcessRaisedException as error:
        print(error.error_index, str(error).splitlines()[-1])
