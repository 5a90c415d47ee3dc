"""The table of docs/distributed.md: a training step of 2 single-thread ranks, beside PyTorch's on Gloo.

usage: python tools/measure_ddp.py
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time

import evenflow
import evenflow.multiprocessing
from evenflow.bench import models

RANKS, WARM_UP_STEPS = 2, 2

# The model, each rank's batch (of text if it has two dimensions), and how many steps are timed.
CASES = {
    "ResNet-50, 4 images a rank": (models.resnet50, (4, 3, 224, 224), 4),
    "Transformer, 8 x 128 tokens a rank": (models.language_model, (8, 128), 10),
}


def prepare(torch, build, shape):
    """The wrapped model, and a function that times one step."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, is_text = torch.nn.parallel.DistributedDataParallel(build(torch)), len(shape) == 2
    inputs = torch.randint(256, shape) if is_text else torch.randn(shape)
    labels = torch.randint(100, (inputs.numel() if is_text else len(inputs),))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(is_averaged):
        torch.distributed.barrier()
        start = time.perf_counter()
        optimizer.zero_grad()
        with contextlib.nullcontext() if is_averaged else model.no_sync():
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        torch.distributed.barrier()
        return time.perf_counter() - start

    return model, step


def total_bytes(tensors):
    return sum(each.numel() * each.element_size() for each in tensors)


def measure(rank, folder):
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    for library in (evenflow, torch):
        library.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    lines = [
        "| Model | evenflow | PyTorch | Speed-up | evenflow under `no_sync` | Gradient bytes | Buffer bytes |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, (build, shape, count) in CASES.items():
        (model, ours), (_, theirs) = (prepare(library, build, shape) for library in (evenflow, torch))
        for _ in range(WARM_UP_STEPS):
            ours(True), theirs(True)
        rounds = [(ours(True), theirs(True), ours(False)) for _ in range(count)]
        our, their, local = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        lines.append(
            f"| {name} | {our:,.0f} ms | {their:,.0f} ms | {their / our:.2f}x | {local:,.0f} ms "
            f"| {total_bytes(model.parameters()):,} | {total_bytes(model.buffers()):,} |"
        )
    if rank == 0:
        print("\n".join(lines))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        evenflow.multiprocessing.spawn(measure, (folder,), RANKS)
