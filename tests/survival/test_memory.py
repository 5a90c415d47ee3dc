"""Memory stays flat however long a program runs, and tensors may be as large as memory."""

import os
import sys
import textwrap

import pytest
from processes import output_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

MEASURE = """
import gc, sys
import evenflow as torch
from evenflow import nn
from evenflow.runtime.cpu import compiler
from evenflow.nn import functional as F

def report_growth(step, warm_up, count):
    def usage():
        gc.collect()
        with open("/proc/self/statm") as file:
            return sys.getallocatedblocks(), int(file.read().split()[1]) * 4096 >> 20, len(compiler._ADDRESSES)

    for number in range(count):
        if number == warm_up:
            before = usage()
        step(number)
    print(*(now - then for now, then in zip(usage(), before)))
"""


def growth(code, prelude=""):
    """Of the count of Python objects, of resident megabytes, and of the count of loaded kernels."""
    return tuple(map(int, output_of("-c", textwrap.dedent(prelude) + MEASURE + textwrap.dedent(code)).split()))


def test_ten_thousand_training_steps():
    objects, megabytes, kernels = growth("""
        gc.disable()  # a step must free what it made by itself, or the resident size grows
        model = nn.Sequential(nn.Linear(8, 130), nn.ReLU(inplace=True))
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
        inputs, labels = torch.randn(64, 8), torch.randint(3, (64,))

        def step(number):
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
            schedule.step()

        report_growth(step, 1000, 10_000)
    """)
    assert objects < 1000
    assert megabytes < 4
    assert kernels == 0


def test_a_hundred_thousand_shapes():
    objects, megabytes, kernels = growth("""
        def step(number):
            x = torch.empty(number + 1, dtype=torch.uint8)
            if number % 40 == 0:
                x + x

        report_growth(step, 50_000, 100_000)
    """)
    assert objects < 20_000  # a full cache of plans is emptied at once, so the count swings
    assert megabytes < 8
    assert kernels <= 2


def test_each_family_of_ops_forgets_old_shapes():
    """With every bound made tiny, a few dozen shapes show a cache that has none."""
    tiny_bounds = """
        import functools, importlib, numpy
        original = functools.lru_cache
        functools.lru_cache = lambda maxsize=128, **options: original(maxsize and 8, **options)
        from evenflow.runtime.shared import allocator
        from evenflow.engine.dispatch import plans
        importlib.import_module("evenflow.operators").load_all()
        plans._LIMIT, allocator._IDLE_ALLOWANCE, functools.lru_cache = 1, 0, original
    """
    code = """
        torch.set_default_device("numpy")

        def step(number):
            n = number + 9
            x = torch.randn(2, 2, 4, n, requires_grad=True)
            y = F.batch_norm(F.conv2d(x, torch.ones(2, 2, 3, 3), padding=1), None, None, training=True)
            y = F.interpolate(F.max_pool2d(y.relu_(), 2), (2, n))
            y = F.scaled_dot_product_attention(y, y, F.layer_norm(y, (n,))).flatten(0, 2).roll(number, 1)
            y = torch.cat([y[:, torch.arange(n)], y.sort()[0].cumsum(1), F.adaptive_avg_pool1d(y, n - 1)], 1)
            F.cross_entropy(torch.einsum("ij,kj->ik", y, y * number) ** (number / 1000), torch.arange(8)).backward()

        report_growth(step, 30, 90)
    """
    assert growth(code, tiny_bounds)[0] < 180  # one cache with no bound keeps more than three objects a step


LARGE = """
import evenflow as torch
count = 2**31 + 77
x = torch.zeros(count, dtype=torch.int8)
x[-1], x[2**31 + 3], x[5] = 3, 9, 1
assert x.sum().item() == 13 and x.argmax().item() == 2**31 + 3 and x.max().item() == 9
y = x * 2 + 1
assert y[-2:].tolist() == [1, 7] and y.sum().item() == count + 26
assert y.gt_(1).count_nonzero().item() == 3
y.copy_(x)
assert y.equal(x) and x.flip(0)[0].item() == 3 and x[1::2].contiguous()[2**30 + 1].item() == 9
del y
assert x.cumsum(0, dtype=torch.int8)[[4, 2**31 + 2, 2**31 + 3, -1]].tolist() == [0, 1, 10, 13]
places = torch.tensor([count - 1, 2**31 + 3])
assert x[places].tolist() == x.index_select(0, places).tolist() == x.gather(0, places).tolist() == [3, 9]
assert x.index_add_(0, places, torch.ones(2, dtype=torch.int8))[places].tolist() == [4, 10]
rows = x[13:].view(-1, 64)
assert rows.sum(0, dtype=torch.int8)[[54, 63]].tolist() == [10, 4] and rows.amax(1)[-3:].tolist() == [0, 10, 4]
assert rows.t().contiguous()[-1, -1].item() == 4
assert (rows @ torch.ones(64, 2, dtype=torch.int8))[-2:].tolist() == [[10, 10], [4, 4]]
assert (x @ x).item() == 117
tall, wide = (torch.ones(size, dtype=torch.int8) for size in (2**16 + 1, 2**15))
tall[-1], wide[-1] = 3, 5
assert (tall.view(-1, 1) @ wide.view(1, -1))[-2:, -2:].tolist() == [[1, 5], [3, 15]]
print("right")
"""


@pytest.mark.skipif(not os.environ.get("EVENFLOW_TEST_LARGE"), reason="it takes 9 GB; set EVENFLOW_TEST_LARGE=1")
def test_tensors_past_2_to_the_31_elements():
    assert output_of("-c", LARGE).strip() == "right"
