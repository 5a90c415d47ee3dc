"""A fused graph gives what its launches gave one by one: on random programs, and on the op records."""

import functools
import random

import pytest
from harness import built, noting, tensors_in
from records import RECORDS

import evenflow as torch
from evenflow.compiler import explain
from evenflow.nn import functional as F

DTYPES = [torch.float32, torch.int64, torch.bfloat16, torch.int8]

# Each step takes two tensors of shape [4, 6, 8], which may be one, and returns a third or writes to the first.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b[:, :1] - 3,
    lambda a, b: torch.where(a > b, a, b[0, 0] * 2 + 1),
    lambda a, b: a.to(b.dtype),
    lambda a, b: a.relu() // 3,
    lambda a, b: a.float().tanh() * b,
    lambda a, b: a.flip(1),
    lambda a, b: a.permute(2, 0, 1).reshape(4, 6, 8),
    lambda a, b: (a.reshape(8, 24) + 1).t().reshape(4, 6, 8),
    lambda a, b: a.mT.contiguous().mT,
    lambda a, b: a[:1].expand(4, 6, 8) + b,
    lambda a, b: torch.cat([a[..., 3:], -b[..., :3]], -1),
    lambda a, b: F.pad(a[:, 1:], (0, 0, 0, 1)),
    lambda a, b: a - a.amax(1, keepdim=True),
    lambda a, b: a.long().cumsum(2),
    lambda a, b: a.sort(2)[0],
    lambda a, b: a.gather(2, b.argmax(2, keepdim=True).expand(4, 6, 8)).clone(),
    lambda a, b: F.linear(a.float().clamp(-9, 9), b.float().reshape(24, 8)[:8].clamp(-1, 1)).relu_(),
    lambda a, b: a.float().softmax(2),
    lambda a, b: a + torch.arange(8, device=a.device),
    lambda a, b: a.detach(),
    lambda a, b: a.mul_(2),
    lambda a, b: a.copy_(b + 1),
    lambda a, b: (a[1:3].add_(1), a)[1],
    lambda a, b: (a[..., ::2].copy_(b[..., 1::2] * 2), a)[1],
    lambda a, b: a.index_add_(0, torch.tensor([1, 1], device=a.device), b[:2].to(a.dtype) + 1),
]


def random_program(seed, *inputs):
    rng, values = random.Random(seed), [each + 0 for each in inputs]
    for _ in range(14):
        # Recent values are likelier, so that there are chains to fuse.
        values.append(rng.choice(STEPS)(values[-rng.choice([1, 1, 1, 2])], rng.choice(values)))
    return values[-1], rng.choice(values)[1]


def assert_same(got, want, is_exact):
    tolerances = {"rtol": 0, "atol": 0} if is_exact else {}
    torch.testing.assert_close(got, want, equal_nan=True, check_stride=True, **tolerances)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed, device):
    torch.manual_seed(seed)
    program = functools.partial(random_program, seed)
    example, inputs = ([(torch.randn(4, 6, 8) * 5).to(device, dtype) for dtype in DTYPES] for _ in range(2))
    traced = torch.jit.trace(program, example)
    assert "launches became" in explain(traced, *inputs)
    # A GPU's compiler may contract a product and a sum once they are in one kernel.
    assert_same(traced(*inputs), program(*inputs), is_exact=device in ("cpu", "numpy"))


def with_effects(seed, *inputs):
    """A program that also writes to its inputs, reads values as it goes, and draws random numbers."""
    rng, values, seen = random.Random(seed), list(inputs), []
    for _ in range(14):
        values.append(rng.choice(STEPS)(values[-rng.choice([1, 1, 1, 2])], rng.choice(values)))
        if rng.random() < 0.1:
            seen.append(torch.tensor(rng.choice(values)[1, 2].tolist()))
        if rng.random() < 0.1:
            values.append(F.dropout(values[-1].float()))
        if rng.random() < 0.5:
            del values[rng.randrange(len(values) - 1)]
        values[:0] = inputs[: len(values) < 2]
    return values[-1], rng.choice(values)[1], seen, inputs


def outcome(program, seed, device):
    torch.manual_seed(seed)
    try:
        return program(*[(torch.randn(4, 6, 8) * 5).to(device, dtype) for dtype in DTYPES])
    except RuntimeError as error:  # a write to an expanded tensor
        return torch.tensor(list(str(error).encode()))


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_compiled(seed, device, always_deferred):
    program = functools.partial(with_effects, seed)
    compiled = torch.compile(program)
    for run in range(3):  # the first is not fused, the second makes the plan, and the third reuses it
        assert_same(outcome(compiled, run, device), outcome(program, run, device), is_exact=device in ("cpu", "numpy"))


@pytest.mark.parametrize("seed", range(10))
def test_random_gradients_compiled(seed, always_deferred):
    def loss(*inputs):
        rng, values = random.Random(seed), list(inputs)
        for step in rng.choices(STEPS[:4] + STEPS[5:14] + STEPS[15:20], k=12):
            values.append(step(values[-1], rng.choice(values)))
        return (values[-1] * inputs[0]).square().mean()

    compiled = torch.compile(loss)
    for _ in range(3):
        inputs = [torch.randn(4, 6, 8, requires_grad=True) for _ in range(2)]
        got, want = (torch.autograd.grad(each(*inputs), inputs, materialize_grads=True) for each in (compiled, loss))
        assert_same(got, want, is_exact=True)


def assert_traces(record, sample):
    """The call has other values than the example, so a value that was taken for a constant shows."""
    positional, _ = built(sample, torch, "cpu")
    inputs = {n: each for n, each in enumerate(positional) if type(each) is torch.Tensor and each.is_floating_point()}

    def call(inputs):
        fresh, keywords = built(sample, torch, "cpu")
        # The products give the op a map to fuse with on each side, and a temporary to write to.
        arguments = [inputs[n] * 1 if n in inputs else each for n, each in enumerate(fresh)]
        results = tensors_in(record.observe(record.function(torch)(*arguments, **keywords)), torch)
        return tuple(each.clone() for each in results)

    def seeded(function):
        torch.manual_seed(0)
        return function(inputs)

    traced = torch.jit.trace(call, (inputs,))
    for each in inputs.values():
        each.mul_(0.5)
    want, compiled = seeded(call), torch.compile(call)
    for each in (traced, compiled, compiled):
        assert_same(seeded(each), want, is_exact=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("record", [each for each in RECORDS if each.answered], ids=lambda record: record.path)
def test_op_records(record, always_deferred):
    dtypes = sorted(record.dtypes, key=lambda dtype: dtype != "float32")
    samples = next(found for dtype in dtypes if (found := list(record.answered_samples(dtype))))
    for sample in samples[-2:]:
        with noting(sample):
            assert_traces(record, sample)


def kernels(function, *inputs):
    with torch.no_grad():
        traced = torch.jit.trace(function, inputs)
        assert_same(traced(*inputs), function(*inputs), is_exact=True)
        return {name: int(count) for count, name in map(str.split, explain(traced, *inputs).splitlines()[1:])}


def test_what_is_fused():
    x, weight, image = torch.randn(20, 64), torch.randn(48, 64), torch.randn(2, 8, 7, 7)
    norm, layer = (
        torch.nn.BatchNorm2d(8).eval(),
        torch.ao.nn.quantized.dynamic.Linear.from_float(torch.nn.Linear(64, 9)),
    )
    assert kernels(lambda x: (x * x.sigmoid() + 1).t().contiguous(), x) == {"map": 1}
    assert kernels(lambda x: F.gelu(F.linear(x, weight, weight[:, 0]) * 0.5), x) == {"fused_contract": 1}
    assert kernels(lambda x: layer(x).relu(), x) == {"int8_linear": 1}
    assert kernels(lambda x: norm(x).add_(x).relu_(), image) == {"map": 1}
    assert kernels(lambda x: (x.exp().sum(), x + torch.ones(20, 64).tril().cumsum(0))[1], x) == {"map": 1}


def test_temporaries_share_memory():
    def function(x):
        for _ in range(20):
            x = x.softmax(0)
        return x

    report = explain(torch.jit.trace(function, x := torch.randn(1 << 14)), x)
    assert 2 * x.nbytes <= int(report.split()[5].replace(",", "")) < 2.1 * x.nbytes
