"""`quantize_dynamic`, against float32 and against PyTorch's."""

import copy
import io
import warnings

import numpy as np
import pytest
import torch
from harness import assert_same

import evenflow
from evenflow import nn
from evenflow.ao.nn.quantized.dynamic import Linear
from evenflow.ao.quantization import default_dynamic_qconfig, quantize_dynamic


def network(library):
    library.manual_seed(0)
    layers = library.nn
    inner = layers.Sequential(layers.Linear(100, 70, bias=False), layers.ReLU(), layers.Linear(70, 33))
    return layers.Sequential(layers.Linear(130, 100), layers.GELU(), layers.Dropout(), inner, layers.Linear(33, 5))


def in_pytorch(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(*arguments, **options)


def by_definition(x, weight, bias):
    """Round as the manual says, and multiply in float64."""

    def rounded(values):
        scale = np.abs(values).max(-1, keepdims=True) / np.float32(127)
        return np.rint(values / scale).astype(float) * scale

    blocks = np.split(x, range(64, x.shape[-1], 64), -1)
    return np.concatenate([rounded(block) for block in blocks], -1) @ rounded(weight).T + bias


@pytest.mark.parametrize("rows", [(), (1,), (3,), (2, 5), (101,)])
@pytest.mark.parametrize(("features", "outputs"), [(1, 1), (63, 31), (64, 32), (200, 77)])
def test_a_layer_follows_its_definition(rows, features, outputs, device):
    evenflow.manual_seed(0)
    layer, x = nn.Linear(features, outputs), evenflow.randn(*rows, 2 * features)[..., ::2]
    want = by_definition(x.numpy(), layer.weight.detach().numpy(), layer.bias.detach().numpy())
    got = Linear.from_float(layer.to(device))(x.to(device))
    np.testing.assert_allclose(got.numpy(force=True), want, rtol=1e-5, atol=1e-5, strict=False)
    assert (got.shape, got.dtype, got.requires_grad) == ((*rows, outputs), evenflow.float32, False)


@pytest.mark.parametrize("weight", [-128, -127, 127])
def test_the_largest_codes_do_not_saturate(weight, device):
    layer = Linear(256, 40, bias_=False).to(device)
    layer.load_state_dict({"weight": evenflow.full((40, 256), weight, dtype=evenflow.int8), "scale": evenflow.ones(40)})
    x = evenflow.tensor([[127.0], [-127.0]] * 4, device=device).expand(8, 256)
    assert layer(x).tolist() == [[sign * 127 * 256 * weight] * 40 for sign in (1, -1) * 4]


def test_a_row_depends_on_no_other(device):
    layer, x = Linear.from_float(nn.Linear(100, 9, device=device)), evenflow.randn(6, 100, device=device)
    before = layer(x)
    x[0, 3], x[1, 70], x[2, 99], x[3], x[4, :64] = 1e30, evenflow.inf, evenflow.nan, 0, 1e-44
    after = layer(x)
    assert evenflow.equal(after[5], before[5])
    assert after[1:3].isnan().all()
    assert after[[0, 4]].isfinite().all()
    assert evenflow.equal(after[3], layer.bias())


def test_empty_inputs():
    assert Linear(3, 4)(evenflow.ones(0, 3)).shape == (0, 4)
    assert Linear(0, 4)(evenflow.ones(2, 0)).tolist() == [[0] * 4] * 2


@pytest.mark.parametrize("outlier", [1, 100])
def test_it_is_closer_to_float32_than_pytorchs(outlier):
    x = np.random.default_rng(0).standard_normal((20, 130), np.float32)
    x[:, 7] *= outlier
    want = network(torch).eval()(torch.tensor(x)).detach().numpy()
    ours = quantize_dynamic(network(evenflow))(evenflow.tensor(x)).numpy()
    theirs = in_pytorch(network(torch))(torch.tensor(x)).detach().numpy()
    assert np.linalg.norm(ours - want) < min(np.linalg.norm(theirs - want), 0.03 * np.linalg.norm(want))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    "spec",
    [
        lambda library: None,
        lambda library: {library.nn.Linear},
        lambda library: {"3", "4"},
        lambda library: {library.nn.Sequential},
        lambda library: set(),
        lambda library: {"": library.ao.quantization.default_dynamic_qconfig, "3.2": None},
        lambda library: {library.nn.Linear: library.quantization.per_channel_dynamic_qconfig, "0": None},
    ],
)
def test_the_same_layers_are_converted_as_in_pytorch(spec, inplace):
    def names(library, quantize):
        model = network(library)
        result = quantize(model, spec(library), inplace=inplace)
        layers = [[m._get_name() for m in each.modules() if "Packed" not in m._get_name()] for each in (model, result)]
        return layers, result is model, model.training, result.training

    assert names(evenflow, quantize_dynamic) == names(torch, in_pytorch)


def test_hooks_and_shared_layers_carry_over():
    shared, seen = nn.Linear(4, 4), []
    shared.register_forward_hook(lambda layer, inputs, output: seen.append(type(layer)))
    model = quantize_dynamic(nn.Sequential(shared, shared))
    model(evenflow.ones(4))
    assert model[0] is model[1]
    assert seen == [Linear, Linear]


@pytest.mark.parametrize("assign", [False, True])
def test_the_state_dict_saves_and_loads(assign):
    model, x = quantize_dynamic(network(evenflow)), evenflow.randn(3, 130)
    evenflow.save(model.state_dict(), file := io.BytesIO())
    blank = network(evenflow)
    for parameter in blank.parameters():
        nn.init.ones_(parameter)
    blank = quantize_dynamic(blank)
    blank.load_state_dict(evenflow.load(io.BytesIO(file.getvalue())), assign=assign)
    assert evenflow.equal(blank(x), model(x))
    state = torch.load(io.BytesIO(file.getvalue()))
    assert [key for key in state if key[0] == "3"] == ["3.0.weight", "3.0.scale", "3.2.weight", "3.2.scale", "3.2.bias"]
    assert_same(model[0].weight(), state["0.weight"] * state["0.scale"][:, None])


def test_a_whole_model_is_copied_and_saved():
    model, x = quantize_dynamic(network(evenflow)), evenflow.randn(3, 130)
    evenflow.save(model, file := io.BytesIO())
    for other in (copy.deepcopy(model).half(), evenflow.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert evenflow.equal(other(x), model(x))


def test_it_keeps_a_quarter_of_the_bytes():
    model = quantize_dynamic(nn.Sequential(nn.Linear(512, 512)))
    assert not list(model.parameters())
    assert sum(each.nbytes for each in model.buffers()) == 512 * 512 + 2 * 4 * 512


def test_it_works_under_vmap_and_autocast():
    layer, x = Linear.from_float(nn.Linear(70, 5)), evenflow.randn(3, 2, 70)
    with evenflow.autocast("cpu"):
        assert evenflow.equal(evenflow.vmap(layer)(x), layer(x))


def test_recurrent_layers_stay_as_they_are_with_a_warning():
    with pytest.warns(UserWarning, match="LSTM is not quantized"):
        model = quantize_dynamic(nn.ModuleList([nn.LSTM(2, 2), nn.Linear(2, 2)]), {nn.LSTM, nn.Linear})
    assert [type(each) for each in model] == [nn.LSTM, Linear]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: quantize_dynamic(model, dtype=evenflow.float16), NotImplementedError, "qint8 only"),
        (lambda model: quantize_dynamic(model, {"0": "other"}), NotImplementedError, "qint8 only"),
        (lambda model: quantize_dynamic(model, mapping={}), NotImplementedError, "mapping"),
        (lambda model: quantize_dynamic(model, [default_dynamic_qconfig]), TypeError, "a set or a dict"),
        (lambda model: quantize_dynamic(model)(evenflow.ones(129)), RuntimeError, r"float32\[\.\.\., 130\]"),
        (lambda model: quantize_dynamic(model)(evenflow.ones(130).double()), RuntimeError, "got float64"),
        (lambda model: quantize_dynamic(model).load_state_dict(model.state_dict()), RuntimeError, "before quantize"),
        (lambda model: Linear(3, 4).load_state_dict(Linear(4, 4).state_dict()), RuntimeError, "size mismatch"),
        (
            lambda model: (nn.init.constant_(model[0].weight, 1e39 * 1e300), quantize_dynamic(model)),
            RuntimeError,
            "NaN",
        ),
        (lambda model: evenflow.ones(1, dtype=evenflow.qint8), TypeError, "qint8"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(network(evenflow))
