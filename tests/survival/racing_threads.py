"""What docs/deploying.md lets threads do at once, done by several. Its arguments are a seed and a count."""

import contextlib
import io
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import evenflow as torch

THREADS = 3


def together(*jobs):
    """The results of the jobs, each started at the same moment in a thread of its own."""
    gate = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (gate.wait(), job())[1], jobs))


def repeated_while(change, use, rounds):
    """Call `use` in several threads, while one more calls `change` over and over."""
    done = threading.Event()

    def keep_changing():
        while not done.is_set():
            change()

    def use_in_threads():
        try:
            together(*[lambda: [use() for _ in range(rounds)]] * THREADS)
        finally:
            done.set()

    together(keep_changing, use_in_threads)


def shared_module(rng, rounds):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 3), torch.nn.Linear(62, 96)).requires_grad_(False)
    for parameter in model.parameters():
        parameter.copy_(torch.randint(-2, 3, parameter.shape))  # small integers are exact in every dtype
    x = torch.randint(-2, 3, (8, 2, 64)).float()
    want = model(x)

    def infer():
        assert torch.equal(model(x), want)

    def infer_or_raise():
        with contextlib.suppress(RuntimeError):
            infer()

    repeated_while(infer, infer, rounds // 4)
    repeated_while(lambda: model.to(rng.choice([torch.float16, torch.float64])).float(), infer_or_raise, rounds)


def swapped_data(rng, rounds):
    choices = [torch.full((8,), 3.0), torch.full((200_000,), 1.0), torch.full((50,), 5.0, dtype=torch.float64)]
    x, totals = choices[0].detach(), [(each * 2).sum().item() for each in choices]

    def read():
        with contextlib.suppress(RuntimeError):
            assert (x * 2).sum().item() in totals
        with contextlib.suppress(RuntimeError):
            assert x.index_select(0, torch.tensor([7])).item() in (1, 3, 5)

    repeated_while(lambda: setattr(x, "data", rng.choice(choices)), read, rounds)


def resized(rng, rounds):
    x = torch.ones(4)

    def resize():
        x.set_(torch.ones(4)).resize_(rng.randrange(1, 300_000))

    def write_and_read():
        for use in (lambda: x.fill_(1), lambda: x.view(-1, 1).mul_(2), x.sum, lambda: x[-1:].tolist()):
            with contextlib.suppress(RuntimeError):
                use()

    repeated_while(resize, write_and_read, rounds // 4)


def generators(rng, rounds):
    for draw in (lambda: torch.randint(1 << 24, (3,)), lambda: torch.randn(3)):
        seed = rng.randrange(1 << 30)
        for _ in range(rounds // 20):
            torch.manual_seed(seed := seed + 1)
            drawn = together(*[lambda draw=draw: draw().tolist()] * THREADS)
            torch.manual_seed(seed)
            assert sorted(drawn) == sorted(draw().tolist() for _ in range(THREADS))


def backward(rng, rounds):
    for size in (4, 200_000):
        weight, calls = torch.zeros(size, requires_grad=True), []
        weight.register_hook(lambda grad, calls=calls: calls.append(None))
        shared = torch.zeros(size, requires_grad=True)
        total = (shared * 3).sum()

        def step(weight=weight, total=total):
            (weight * 1 + weight * 1).sum().backward()
            total.backward(retain_graph=True)

        together(*[lambda step=step: [step() for _ in range(rounds // 4)]] * THREADS)
        passes = THREADS * (rounds // 4)
        assert len(calls) == passes
        assert (weight.grad.min().item(), weight.grad.max().item()) == (2 * passes, 2 * passes)
        assert (shared.grad.min().item(), shared.grad.max().item()) == (3 * passes, 3 * passes)


def save(rng, rounds):
    weight = torch.zeros(1 << 18)

    def save_and_load():
        torch.save({"weight": weight}, file := io.BytesIO())
        assert torch.load(io.BytesIO(file.getvalue()))["weight"].shape == weight.shape

    repeated_while(lambda: weight.add_(1), save_and_load, rounds // 40)


def main(seed=0, rounds=200):
    sys.setswitchinterval(1e-5)
    torch.manual_seed(seed)
    for scenario in (shared_module, swapped_data, resized, generators, backward, save):
        scenario(random.Random(seed), rounds)
        print(scenario.__name__, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
