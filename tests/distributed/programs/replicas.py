"""Run as any number of ranks. It needs no redirect. The weights that it trains are left in the working folder."""

import copy
import functools
import os
import time

from checks import raises, run_all
from training import train

import evenflow as torch
import evenflow.distributed as dist
from evenflow import nn
from evenflow.nn.parallel import DistributedDataParallel as DDP
from evenflow.utils.checkpoint import checkpoint

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MEAN = (SIZE + 1) / 2  # of the ranks' inputs
X = torch.tensor([RANK + 1.0])


class Scales(nn.Module):
    """Three parameters, each 1, and any function of them."""

    def __init__(self, dtype=None):
        super().__init__()
        self.a, self.b, self.c = (nn.Parameter(torch.ones(1, dtype=dtype)) for _ in range(3))

    def forward(self, function):
        return function(self).sum()


def everything(m):
    return m.a * (m.b * (m.c * X))


def gradients(model):
    return [None if each.grad is None else round(each.grad.item(), 5) for each in model.parameters()]


def check_training():
    runs = [
        train(torch, RANK, functools.partial(DDP, device_ids=[RANK])),
        train(torch, RANK, functools.partial(DDP, bucket_cap_mb=1e-4), micro_batches=2),
        train(torch, RANK, functools.partial(DDP, bucket_cap_mb=0, gradient_as_bucket_view=True), micro_batches=2),
    ]
    torch.save(runs, f"{RANK}.pt")


def check_the_cores_are_shared():
    assert torch.get_num_threads() <= max(1, os.cpu_count() // SIZE)


def check_a_bucket_is_averaged_while_backward_is_still_running():
    model, seen = DDP(Scales(), bucket_cap_mb=0, gradient_as_bucket_view=True), []
    model(everything).backward()
    bucket = model.module.a.grad.numpy()
    model.zero_grad()
    bucket[:] = 0

    def stall(grad):
        deadline = time.monotonic() + 60
        while abs(bucket[0] - MEAN) > 1e-5 and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.append(round(float(bucket[0]), 5))

    model.module.c.register_hook(stall)
    model(everything).backward()
    assert seen == [MEAN] and gradients(model) == [MEAN] * 3


def check_unsynchronised_passes_stay_local_until_the_next_average():
    model = DDP(Scales(torch.bfloat16 if SIZE == 2 else None))
    model.require_backward_grad_sync = False
    model(everything).backward()
    assert gradients(model) == [RANK + 1] * 3
    model.require_backward_grad_sync = True
    loss = model(everything)
    assert torch.autograd.grad(loss, model.module.a, retain_graph=True)[0].item() == RANK + 1
    loss.backward()
    assert gradients(model) == [2 * MEAN] * 3


def check_unused_parameters():
    def branch(m):
        return (m.b if RANK else m.a) * SIZE

    model = DDP(Scales(), find_unused_parameters=True, bucket_cap_mb=0)
    for _ in range(2):
        model.zero_grad()
        model(branch).backward()
        assert gradients(model) == [1, SIZE - 1, None]
    model.zero_grad()
    with model.no_sync():
        model(lambda m: m.c * X).backward()
    model(lambda m: m.a).backward()
    assert gradients(model) == [1, None, MEAN]
    model = DDP(Scales(), bucket_cap_mb=0)
    model(everything).backward()
    with raises(RuntimeError, "no gradient to b; pass find_unused_parameters=True"):
        model(lambda m: everything(m) if RANK else m.a * m.c).backward()


def check_nested_backward_passes():
    def repeated(times, m):
        x = m.b * (m.c * X)
        for _ in range(times):
            x = checkpoint(lambda x: m.a * x, x, use_reentrant=True)
        return x

    model = DDP(Scales(), bucket_cap_mb=0)
    for _ in range(2):
        model.zero_grad()
        model(functools.partial(repeated, 2)).backward()
        assert gradients(model) == [2 * MEAN, MEAN, MEAN]
    with raises(RuntimeError, "use_reentrant=False"):
        model(functools.partial(repeated, 3)).backward()
    model.zero_grad()
    model(functools.partial(repeated, 1)).backward()
    assert gradients(model) == [MEAN] * 3


def check_buffers_follow_the_first_rank():
    for options, start, later in [({}, 0, 5), ({"forward_sync_buffers": False}, 0, RANK + 5)]:
        module = Scales()
        module.register_buffer("count", torch.tensor(RANK))
        model = DDP(module, **options)
        assert module.count == start
        module.count += RANK + 5
        first = model(lambda m: everything(m) * m.count)
        assert module.count == later
        (first + model(everything)).backward()
    module.count.fill_(RANK)
    DDP(module, broadcast_buffers=False)(everything)
    assert module.count == RANK


def check_a_copy_is_averaged_too():
    model = DDP(Scales())
    twin = copy.deepcopy(model)
    twin(everything).backward()
    assert (gradients(twin), gradients(model)) == ([MEAN] * 3, [None] * 3)


def check_refusals():
    with raises(RuntimeError, "rank 0 has weight float32 [2, 3] where rank 1 has weight float32 [3, 2]"):
        DDP(nn.Linear(2, 3) if RANK else nn.Linear(3, 2))
    with raises(RuntimeError, "rank 0 has no more parameters"):
        DDP(nn.Linear(2, 2, bias=RANK > 0))
    with raises(RuntimeError, "no parameter requires grad"):
        DDP(nn.ReLU())
    with raises(NotImplementedError, "mixed_precision"):
        DDP(Scales(), mixed_precision=object())


dist.init_process_group("gloo")
run_all(globals())
dist.destroy_process_group()
