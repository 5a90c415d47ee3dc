"""Convolutions large enough for blocking, slices of the depth and Winograd."""

import numpy as np
import pytest
import torch
from harness import agree, to_numpy

import evenflow
from evenflow.operators.nn import winograd, winograd_tilings as tilings
from evenflow.runtime.cpu.backend import CpuBackend

# Input, weight and options.
DIRECT = [
    ((2, 3, 61, 47), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((3, 300, 7, 7), (70, 300, 1, 1), {}),
    ((3, 40, 14, 15), (50, 40, 1, 1), {"stride": 2}),
    ((2, 33, 15, 14), (49, 33, 3, 3), {"stride": 2, "padding": 1}),
    ((5, 8, 56, 56), (13, 8, 3, 3), {"padding": 2, "dilation": 2}),
    ((2, 48, 19, 19), (48, 1, 3, 3), {"padding": 1, "groups": 48}),
    ((2, 48, 19, 19), (96, 12, 5, 3), {"stride": (2, 1), "groups": 4}),
    ((2, 3, 33, 32), (24, 3, 8, 8), {"stride": 8}),
]
WINOGRAD = [
    ((2, 96, 20, 23), (80, 96, 3, 3), {"padding": 1}),
    ((6, 100, 15, 9), (128, 100, 3, 3), {"padding": 1}),
    ((3, 96, 21, 18), (96, 96, 3, 5), {"padding": (0, 2)}),
    ((5, 64, 41, 30), (64, 64, 3, 3), {"padding": 1}),  # in two parts
    ((12, 128, 14, 14), (128, 128, 3, 3), {}),
    ((3, 96, 16, 18), (96, 96, 3, 3), {"padding": 2}),
]


def convolved(library, arrays, options, dtype="float32", layout="contiguous_format"):
    """The output and both gradients."""
    formats = {"dtype": getattr(library, dtype), "memory_format": getattr(library, layout)}
    input, weight = (library.tensor(array).to(**formats).requires_grad_() for array in arrays)
    output = library.nn.functional.conv2d(input, weight, **options)
    seed = library.tensor(np.random.default_rng(1).integers(-2, 3, tuple(output.shape))).to(output.dtype)
    return [output.detach(), *library.autograd.grad(output, (input, weight), seed)]


@pytest.fixture
def transforms(monkeypatch):
    calls, original = [], winograd._transformed_windows
    monkeypatch.setattr(winograd, "_transformed_windows", lambda *args: calls.append(args[0]) or original(*args))
    return calls


@pytest.fixture(params=["highest", "high"])
def precision(request):
    evenflow.set_float32_matmul_precision(request.param)
    yield request.param
    evenflow.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize("case", DIRECT + WINOGRAD, ids=str)
def test_small_integers_give_exact_results(case, layout, transforms, precision):
    *shapes, options = case
    arrays = [np.random.default_rng(0).integers(-2, 3, shape) for shape in shapes]
    ours, exact = convolved(evenflow, arrays, options, layout=layout), convolved(torch, arrays, options, "float64")
    for got, want in zip(ours, exact, strict=True):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(want))
    assert len(transforms) >= 3 if case in WINOGRAD else not transforms


@pytest.mark.parametrize("case", DIRECT + WINOGRAD, ids=str)
def test_rounding_error_is_near_pytorchs(case, precision):
    *shapes, options = case
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    exact = convolved(torch, arrays, options, "float64")

    def worst_error(library):
        pairs = zip(map(to_numpy, convolved(library, arrays, options)), map(to_numpy, exact), strict=True)
        return max(np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in pairs)

    assert worst_error(evenflow) < 2.5 * worst_error(torch)


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
def test_winograd_does_not_spread_what_is_not_finite(value, transforms):
    *shapes, options = WINOGRAD[0]
    input, weight = np.ones(shapes[0]), np.full(shapes[1], 0.5)
    input[1, 2, 5, 6] = value
    agree(lambda library: convolved(library, (input, weight), options)[0])
    assert transforms


@pytest.mark.parametrize("is_native", [False, True])
def test_bfloat16_skips_winograd_where_the_processor_multiplies_it(is_native, transforms, monkeypatch):
    monkeypatch.setattr(CpuBackend, "multiplies_natively", lambda self, half: is_native)
    shapes = (2, 96, 20, 25 + is_native), (80, 96, 3, 3)  # the choice is cached, so each case has a shape of its own
    arrays = [np.random.default_rng(0).integers(-2, 3, shape) for shape in shapes]
    ours, exact = convolved(evenflow, arrays, {}, "bfloat16"), convolved(torch, arrays, {}, "float64")
    for got, want in zip(ours, exact, strict=True):
        assert got.tolist() == want.bfloat16().tolist()
    assert bool(transforms) != is_native


def test_the_cases_cover_every_tiling():
    chosen = {
        tilings.cheapest(weight, (input[0], weight[0], *input[2:]), may_leak)
        for input, weight, _ in WINOGRAD
        for may_leak in (False, True)
    }
    assert chosen == {(tilings.F2, tilings.DIRECT), (tilings.F2, tilings.F2), (tilings.F4, tilings.DIRECT)}


@pytest.mark.parametrize("case", [WINOGRAD[0], WINOGRAD[2]], ids=str)
@pytest.mark.parametrize("row", [0, 5, 6, 19])
@pytest.mark.parametrize("value", [0, -1e9])
def test_an_output_depends_on_its_own_window_alone(case, row, value):
    *shapes, options = case
    input, weight = (np.random.default_rng(0).standard_normal(shape) for shape in shapes)
    changed = input.copy()
    changed[:, :, row, row % 16] = value
    # The transposed convolution is also the input gradient.
    for name, taps in (("conv2d", weight), ("conv_transpose2d", weight.swapaxes(0, 1))):
        conv = getattr(evenflow, name)
        before, after = (conv(evenflow.Tensor(x), evenflow.Tensor(taps), **options).numpy() for x in (input, changed))
        differs = torch.tensor(changed != input).any(1, keepdim=True).float()
        is_far = getattr(torch, name)(differs, torch.ones(1, 1, *taps.shape[2:]), **options).numpy() == 0
        np.testing.assert_array_equal(after * is_far, before * is_far)


def test_a_window_of_zeros_gives_zero():
    *shapes, options = WINOGRAD[0]
    input, weight = (np.random.default_rng(0).standard_normal(shape) for shape in shapes)
    input[:, :, 4:9] = 0
    assert not convolved(evenflow, (input, weight), options)[0][:, :, 5:8].any()


@pytest.mark.parametrize(("pixel", "taps"), [((0, 7), np.s_[2]), ((19, 7), np.s_[0]), ((7, 0), np.s_[:, 2])])
def test_a_huge_pixel_spares_the_gradient_of_the_taps_that_miss_it(pixel, taps):
    *shapes, options = WINOGRAD[0]
    input, weight = (np.random.default_rng(0).standard_normal(shape) for shape in shapes)
    input[0, 3, *pixel] = 1e8
    agree(lambda library: convolved(library, (input, weight), options)[2].permute(2, 3, 0, 1)[taps], slack=50)


@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1}, {"dilation": 2, "groups": 2}], ids=str)
@pytest.mark.parametrize("channels", [2, 96])
def test_an_infinite_weight_reaches_only_its_outputs_when_transposed(channels, options):
    def program(library):
        weight = library.ones(channels, channels, 3, 3)
        weight[0, 1, 0, 0] = np.inf
        return library.conv_transpose2d(library.ones(2, channels, 16, 16), weight, **options)

    agree(program)
