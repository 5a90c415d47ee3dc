"""Each family of GPU kernels against the `cpu` backend, at sizes that take every path through it."""

import numpy as np
import pytest
from harness import to_numpy

import evenflow as torch
from evenflow.bench.models import resnet50
from evenflow.core.meta import packed_meta
from evenflow.engine.dispatch import plans
from evenflow.engine.tensor import wrap_buffer
from evenflow.nn import functional as F
from evenflow.runtime import backend_of
from evenflow.runtime.gpu import map as maps, sizes, sort


@pytest.fixture
def same(gpu):
    """Assert that a function gives the CPU's bits, or with `within`, is that close to them as a whole."""

    def check(function, *tensors, within=0):
        want, got = function(*tensors), function(*(each.to(gpu) for each in tensors))
        assert (str(got.device), got.dtype, got.stride()) == (gpu, want.dtype, want.stride())
        got, want = to_numpy(got), to_numpy(want)
        if within:
            assert np.linalg.norm(got - want) <= within * np.linalg.norm(want)
        else:
            np.testing.assert_array_equal(got, want)

    torch.manual_seed(0)
    return check


def integers(*shape, high=1000):
    return torch.randint(-high, high, shape)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64], ids=str)
def test_integers_wrap_and_divide_as_on_the_cpu(same, dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    edges = torch.tensor([low, low + 1, -7, -2, -1, 1, 2, 7, dtype.bits, high - 1, high], dtype=dtype)
    for function in (torch.mul, torch.floor_divide, torch.bitwise_left_shift):
        same(function, edges[:, None], edges)


def test_floats_keep_subnormals_and_round_each_step(same):
    a = torch.cat([torch.randn(999), torch.tensor([1e-40, -0.0, float("inf"), float("nan"), 6e-8, 65520.0])])
    for function in (torch.div, torch.floor_divide, lambda x, y: x.half(), lambda x, y: x * 0.1):
        same(function, a, a.flip(0))


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((1,), 0), ((40_000,), 0), ((300, 5), 1), ((5, 300), 0), ((9000, 3), 0), ((40_000, 40), 0), ((7, 9, 11), (0, 2))],
)
def test_reductions_and_scans_of_one_and_several_levels(same, shape, dims):
    x = integers(*shape)
    same(lambda x: x.sum(dims), x)
    same(lambda x: x.permute(*reversed(range(x.ndim))).sum(dims), x)
    if isinstance(dims, int):
        same(lambda x: x.cumsum(dims), x)
        same(lambda x: x.argmax(dims), x)
        same(lambda x: x.cummax(dims).indices, x)  # its order matters


@pytest.fixture
def replanned():
    plans.forget_all()
    yield
    plans.forget_all()


def test_the_reciprocal_divides_exactly():
    rng = np.random.default_rng(0)
    for divisor in [*range(1, 70), 2**29 + 1, 2**30 - 1, *rng.integers(1, 2**30, 300).tolist()]:
        multiplier, shift = sizes._reciprocal(divisor)
        last = (2**31 - 1) // divisor * divisor
        for number in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert multiplier < 2**32 and ((number * multiplier >> 32) + number) >> shift == number // divisor


@pytest.mark.usefixtures("replanned")
def test_each_family_with_64_bit_indices(same, monkeypatch):
    monkeypatch.setattr(sizes, "NARROW_LIMIT", 0)
    monkeypatch.setattr(sort, "NARROW_LIMIT", 0)
    x, rows = integers(70, 9), torch.randint(70, (70,))
    same(lambda x, rows: (x.T @ x.index_add(0, rows, x).cumsum(0)).sum(0).argsort(), x, rows)


def test_offsets_beyond_32_bits_choose_64(gpu):
    def source(*dims):
        return sizes.Sizes(backend_of(torch.device(gpu)).driver, 1, ["count"], 0, points=dims).source

    assert "i32 Index" in source(sizes.Dim(4, (1 << 28,)))
    for dims in ([(3, (-1 << 30,))], [(1 << 31, (0,))], [(2, (1 << 29,)), (2, (1 << 29,))]):
        assert "i64 Index" in source(*(sizes.Dim(*dim) for dim in dims))


def test_more_dimensions_than_the_arguments_can_describe(same):
    x = integers(*[2] * 14)
    same(lambda x: torch.where(x > 0, x.permute(*range(13, -1, -1)), x).contiguous(), x)


@pytest.mark.usefixtures("replanned")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_maps_in_vectors_and_off_their_alignment(same, gpu, dtype, monkeypatch):
    monkeypatch.setattr(maps, "_FEWEST_FOR_VECTORS", 64)
    x, column = integers(9, 24, high=9).to(dtype), integers(9, 1, high=9).to(dtype)
    for start in (4, 1):
        same(lambda x, column: x.clone()[:, start : start + 16].mul_(column), x, column)  # noqa: B023
    assert any("Vector0" in source for source in backend_of(torch.device(gpu)).driver._kernels)


@pytest.mark.usefixtures("replanned")
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_product_of_halves_gets_its_epilogue_after_the_library(same, gpu, has_bias, monkeypatch):
    driver, asked = backend_of(torch.device(gpu)).driver, []

    def library(contraction, operands, result):
        """Sums in float32, on the host."""
        if operands is not torch.float16 or result is not torch.float32:
            return None
        asked.append(contraction)

        def launch(out, left, right):
            total = wrap_buffer(out._buffer, packed_meta(result, (7, 5), left._meta.device), 0)
            total.copy_(F.linear(*(wrap_buffer(x._buffer, x._meta, 0).cpu().float() for x in (left, right))))
            return 0

        return launch

    monkeypatch.setattr(driver, "library_product", library)
    operands = integers(7, 9, high=30).half(), integers(5, 9, high=30).half(), *[integers(5).half()] * has_bias
    same(F.linear, *operands)
    assert len(asked) == 1


def test_a_long_float_sum_is_accurate(gpu):
    assert torch.full((), 0.1).to(gpu).expand(3_000_000).sum().item() == pytest.approx(300_000, rel=1e-6)


@pytest.mark.parametrize(("shape", "dim"), [((1,), 0), ((2049,), 0), ((37, 5), 0), ((3, 64, 2), 1)])
def test_sorting_is_stable(same, shape, dim):
    keys = torch.tensor([float("nan"), -0.0, 0.0, float("-inf"), -2.5, 1e-40, 7])[torch.randint(7, shape)]
    for descending in (False, True):
        same(lambda x: x.argsort(dim=dim, descending=descending), keys)  # noqa: B023
    same(lambda x: x.topk(-(-shape[dim] // 3), dim).indices, keys)


@pytest.mark.parametrize("count", [5, 3000], ids=["in order", "sorted"])
def test_scattering_adds_in_the_order_of_the_cpu(same, count):
    rows, values = torch.randint(11, (count,)), torch.randn(count, 3) * 10.0 ** torch.randint(8, (count, 1))
    same(lambda t, i, v: t.clone().index_add_(0, i, v), torch.randn(11, 3), rows, values)
    same(lambda t, i, v: t.scatter_add(0, i, v), torch.randn(11, 3), torch.randint(11, (count, 3)), values)
    same(lambda t, i, v: t.index_put([i], v), torch.randn(11, 3), rows, values)


@pytest.mark.parametrize(("m", "n", "k"), [(5, 7, 3), (64, 64, 16), (65, 130, 257), (9, 6, 5000)])
def test_products_with_edges_transposes_and_slices(same, m, n, k):
    for dtype in (torch.int64, torch.float32):  # whole numbers, so that the floats are exact too
        a, b = integers(2, m, k, high=9).to(dtype), integers(2, k, n, high=9).to(dtype)
        same(torch.matmul, a, b)
        same(lambda a, b: b[0].T @ a.mT, a, b)


def test_an_infinity_stays_in_its_own_row(same):
    a = torch.ones(5, 19)
    a[4, 18] = float("inf")
    same(torch.matmul, a, torch.ones(19, 6))


@pytest.mark.parametrize(("taps", "stride", "groups"), [(3, 1, 1), (3, 2, 2), (1, 2, 1)])
def test_convolutions_and_their_gradients(same, taps, stride, groups):
    def gradients(image, weight):
        output = F.conv2d(image.requires_grad_(), weight.requires_grad_(), None, stride, 1, 1, groups)
        parts = output, *torch.autograd.grad(output, (image, weight), output)
        return torch.cat([part.detach().flatten() for part in parts])

    same(gradients, torch.randn(2, 6, 11, 9), torch.randn(10, 6 // groups, taps, taps), within=1e-6)


def test_a_resnet50_step_gives_the_gradients_of_the_cpu(gpu):
    def gradients(device):
        torch.manual_seed(0)
        # In float64 no ReLU is switched by rounding, which in float32 makes deep gradients drift.
        model, images = resnet50(torch).to(device, torch.float64), torch.randn(2, 3, 40, 40).to(device, torch.float64)
        F.cross_entropy(model(images), torch.tensor([3, 5], device=device)).backward()
        return [to_numpy(parameter.grad) for parameter in model.parameters()]

    for got, want in zip(gradients(gpu), gradients("cpu"), strict=True):
        assert np.linalg.norm(got - want) <= 1e-8 * np.linalg.norm(want)
