"""Each tuned kernel against its plain definition, which the `numpy` backend computes from the six families."""

import itertools
import math
import random

import pytest

import evenflow as torch
from evenflow.engine.contraction import contract
from evenflow.formula.primitives import maximum
from evenflow.nn import functional as F
from evenflow.runtime import backend_of

TOLERANCES = {torch.float64: 1e-11, torch.float32: 3e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2, torch.int32: 0}
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
    random.seed(0)


@pytest.fixture
def planned(monkeypatch):
    """The names of the tuned kernels that the backend has agreed to run."""
    backend, names = backend_of(torch.device("cpu")), set()
    for name in ("fused_contract", "normalize", "attention", "depthwise"):

        def plan(*arguments, name=name, original=getattr(backend, name)):  # noqa: B008
            if launch := original(*arguments):
                names.add(name)
            return launch

        monkeypatch.setattr(backend, name, plan)
    return names


def assert_as_defined(function, *tensors, gradients=False):
    def results(device):
        inputs = [None if each is None else each.detach().to(device) for each in tensors]
        leaves = [each.requires_grad_() for each in inputs if each is not None and gradients]
        output = function(*inputs)
        if not gradients:
            return [output]
        weights = torch.linspace(-1, 2, output.numel()).view(output.shape).to(output)
        return [output, *torch.autograd.grad(output, leaves, weights)]

    for got, want in zip(results("cpu"), results("numpy"), strict=True):
        tolerance, want = TOLERANCES[want.dtype], want.cpu()
        scale = want.double().nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def matrix(rows, columns, dtype, is_transposed):
    values = (torch.randn(rows, columns) * 3).to(dtype)
    return values.t().contiguous().t() if is_transposed else values


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
def test_products_with_a_bias(dtype, planned):
    sizes = [(1, 70, 33), (3, 50, 600), (4, 129, 16), (16, 200, 1100), (53, 49, 530), (200, 9, 35), (7, 13, 9000)]
    for (m, n, k), is_transposed in itertools.product(sizes, (False, True)):
        x, weight = matrix(m, k, dtype, False), matrix(k, n, dtype, is_transposed)
        for shape in (n,), (m, 1), (m, n):
            assert_as_defined(torch.addmm, (torch.randn(shape) * 3).to(dtype), x, weight)
    assert "fused_contract" in planned


def test_a_product_whose_sums_do_not_fit_in_scratch_memory_at_once():
    assert_as_defined(F.linear, torch.randn(2500, 520), torch.randn(140, 520), torch.randn(140))


def relu(x):
    return maximum(x, 0)


@pytest.mark.parametrize("rows", [2, 30])
@pytest.mark.parametrize("depth", [40, 5000])
def test_mixed_dtypes_and_an_activation(rows, depth):
    def layer(x, weight, bias):
        return contract(x.new_empty(rows, 21), "bo", x, "bi", weight, "oi", bias, relu)

    x, weight, bias = torch.randn(rows, depth), torch.randn(21, depth).bfloat16(), torch.randn(21).half()
    assert_as_defined(layer, x, weight, bias)
    torch.testing.assert_close(layer(x, weight, bias), (x @ weight.float().t() + bias).relu(), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("queries", [1, 3, 5, 37, 230])
def test_attention(dtype, queries, planned):
    for keys, features, groups in (1, 16, 1), (5, 20, 4), (101, 32, 2), (530, 64, 2):
        q = torch.randn(2, queries, 4, features).to(dtype).transpose(1, 2)
        k, v = (torch.randn(2, groups, keys, features).to(dtype) for _ in range(2))
        padding, bias = torch.rand(2, 1, 1, keys) < 0.7, torch.randn(keys, queries).to(dtype).t()
        for mask, is_causal in (None, False), (None, True), (padding, False), (bias, True), (bias.clone() > 0, False):

            def attend(q, k, v, mask, is_causal=is_causal):
                return F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, enable_gqa=True)

            assert_as_defined(attend, q, k, v, mask)
    assert "attention" in planned


@pytest.mark.parametrize("queries", [1, 40])
def test_attention_with_odd_values(queries):
    q, k, v = torch.randn(3, queries, 16), torch.randn(3, 700, 16), torch.randn(3, 700, 32)
    mask = torch.zeros(3, queries, 700)
    mask[0, 0], mask[1, 0, :600], k[2, 3, 1] = -math.inf, -math.inf, math.nan
    assert_as_defined(F.scaled_dot_product_attention, q, k, v, mask)
    assert_as_defined(F.scaled_dot_product_attention, q * 100, k, v)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_depthwise_convolution(dtype, planned):
    for size in [(7, 7), (1, 9), (14, 13), (70, 61), (9, 900), (5000,), (3,)] * 2:
        channels, taps = random.choice([16, 19, 40]), [min(side, random.choice([1, 3, 5])) for side in size]
        stride, dilation = ([random.choice([1, 1, 2, 3]) for _ in size] for _ in range(2))
        padding = [gap * (count // 2) + random.choice([0, 0, 2]) for gap, count in zip(dilation, taps, strict=True)]
        image = torch.randn(2, channels, *size).to(dtype)
        if len(size) == 2 and random.random() < 0.4:
            image = image.contiguous(memory_format=torch.channels_last)

        def convolve(x, weight, bias, settings=(stride, padding, dilation, channels)):
            return (F.conv2d if x.ndim == 4 else F.conv1d)(x, weight, bias, *settings)

        weight, bias = torch.randn(channels, 1, *taps).to(dtype), torch.randn(channels).to(dtype)
        assert_as_defined(convolve, image, weight, bias, gradients=True)
    assert "depthwise" in planned


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("length", [16, 49, 96, 2500])
def test_softmax_and_the_norms(dtype, length, planned):
    x = (torch.randn(3, 10, length) + 2).to(dtype)
    by_element, by_channel = torch.randn(2, length).to(dtype), torch.randn(2, 10).to(dtype)
    assert_as_defined(lambda x: x.softmax(-1), x, gradients=True)
    assert_as_defined(lambda x: x.log_softmax(-1), x, gradients=True)
    assert_as_defined(lambda x, w, b: F.layer_norm(x, [length], w, b), x, *by_element, gradients=True)
    assert_as_defined(lambda x, w: F.rms_norm(x, [length], w), x, by_element[0], gradients=True)
    assert_as_defined(lambda x, w, b: F.group_norm(x, 2, w, b), x, *by_channel, gradients=True)
    assert_as_defined(lambda x, w, b: F.batch_norm(x, None, None, w, b, True), x, *by_channel, gradients=True)
    assert "normalize" in planned
