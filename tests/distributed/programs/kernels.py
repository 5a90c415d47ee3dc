"""Every rank asks for the same new kernel at the same moment."""

from checks import run_all

import evenflow as torch
import evenflow.distributed as dist


def check_kernels():
    for dtype in (torch.int8, torch.int32, torch.float32, torch.float64):
        for function, expected in [(torch.add, 6), (torch.mul, 9)]:
            x = torch.tensor([3] * 100, dtype=dtype)
            dist.barrier()
            assert function(x, x).tolist() == [expected] * 100


dist.init_process_group()
run_all(globals())
