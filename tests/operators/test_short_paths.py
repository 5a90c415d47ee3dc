"""Cases that an op handles on a path of its own, for speed."""

import math

import numpy as np
import pytest
from harness import agree, both_refuse

import evenflow


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
@pytest.mark.parametrize("lowest", [0, -128])
def test_unique_of_integers_that_lie_close_together(dtype, lowest):
    values = np.random.default_rng(0).integers(lowest, lowest + 256, (40, 9)).astype(dtype)
    agree(lambda torch: torch.tensor(values).t().unique(return_inverse=True, return_counts=True))


@pytest.mark.parametrize("spread", [5, 2**40, 2**62])
@pytest.mark.parametrize("descending", [False, True])
def test_a_stable_sort_of_wide_integers(spread, descending):
    values = np.random.default_rng(0).integers(-spread, spread, 50).repeat(3) + 2**61
    agree(lambda torch: tuple(torch.tensor(values).sort(stable=True, descending=descending)))


def test_a_mask_of_several_chunks():
    values = np.random.default_rng(0).integers(0, 900, (3, 200_001)) == 0
    agree(lambda torch: torch.tensor(values).nonzero())


def test_float64_remainders_are_exact(device):
    generator = np.random.default_rng(0)
    divisors = generator.standard_normal(20_000) * 2.0 ** generator.integers(-1074, 990, 20_000)
    quotients = generator.integers(-(2**28), 2**28, 20_000) >> generator.integers(0, 28, 20_000)
    # Multiples and their neighbours are where a quotient rounds the wrong way.
    near = [np.nextafter(divisors * quotients, toward) for toward in (-math.inf, math.inf)]
    dividends = np.stack([divisors * quotients, *near, divisors * (quotients + 0.3)])
    got = evenflow.tensor(dividends, device=device).fmod(evenflow.tensor(divisors, device=device)).cpu().numpy()
    with np.errstate(invalid="ignore"):
        want = np.fmod(dividends, divisors)
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize("count", [63, 64, 65, 200])
def test_joining_more_parts_than_one_launch_takes(count, device):
    def program(torch):
        kinds, place = (torch.int16, torch.float32), device if torch is evenflow else "cpu"
        parts = [torch.full((2, n % 4), n, dtype=kinds[n % 2], device=place) for n in range(count)]
        columns = torch.arange(3 * count, device=place).view(3, count).unbind(1)
        return torch.cat(parts, 1).cpu(), torch.stack(columns, 1).cpu()

    agree(program)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_of_many_channels(mode):
    generator = np.random.default_rng(0)
    image, grid = generator.standard_normal((2, 11, 4, 5)), generator.uniform(-1.2, 1.2, (2, 6, 7, 2))
    agree(lambda t: t.nn.functional.grid_sample(t.tensor(image), t.tensor(grid), mode, align_corners=True))


@pytest.mark.parametrize("batches", [[[2, -1, 2], [0]], [[np.int64(1)]]], ids=str)
def test_batches_of_a_tensor_dataset(batches):
    def program(torch, batches=batches):
        data = torch.utils.data.TensorDataset(torch.arange(24.0).view(4, 2, 3), torch.arange(4))
        return list(torch.utils.data.DataLoader(data, batch_sampler=batches))

    agree(program)
    both_refuse(lambda torch: program(torch, [[1, 4]]))


@pytest.mark.parametrize("masks", ["none", "causal", "padding", "both"])
def test_self_attention_in_inference(masks):
    def program(torch):
        torch.manual_seed(0)
        layer, x = torch.nn.MultiheadAttention(32, 2, batch_first=True).eval(), torch.randn(3, 7, 32)
        causal = {"attn_mask": torch.ones(7, 7).triu(1).bool(), "is_causal": True}
        padding = {"key_padding_mask": torch.arange(7) >= torch.tensor([[7], [3], [5]])}
        options = {"none": {}, "causal": causal, "padding": padding, "both": causal | padding}[masks]
        with torch.no_grad():
            return layer(x, x, x, need_weights=False, **options)

    agree(program, slack=10)


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "float64"])
def test_large_transposed_operands(dtype):
    def program(torch):
        torch.manual_seed(0)
        a, b = (torch.randint(0, 3, shape).to(getattr(torch, dtype)) for shape in [(3, 131, 205), (3, 205, 131)])
        return a.mT.contiguous(), b * a.mT, torch.where(b > 1, a.mT, a[:, :1].mT), b.clone().mul_(a.mT)

    agree(program)


def test_many_random_words_continue_the_stream():
    def program(torch):
        torch.manual_seed(5)
        draws = [
            torch.rand(3),
            torch.rand(40_001),
            torch.rand(33_333, dtype=torch.float64),
            torch.randint(99, [624 * 60]),
        ]
        return *draws, torch.randperm(70_000), torch.rand(2), torch.get_rng_state()

    agree(program)
