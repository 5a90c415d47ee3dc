"""Graphs that pack their weights and move their channels give eager results, and follow every write to a weight."""

import copy
import ctypes
import gc
import io
import random
import weakref

import numpy as np
import pytest

import evenflow as torch
from evenflow import nn
from evenflow.compiler import explain
from evenflow.fusion import derived
from evenflow.nn import functional as F

pytestmark = pytest.mark.usefixtures("always_deferred")


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def kernels(traced, *inputs):
    return {name: int(count) for count, name in map(str.split, explain(traced, *inputs).splitlines()[1:])}


def with_small_integers(model):
    """Sums of these are exact in any order, so results are equal to the bit."""
    for parameter in model.parameters():
        parameter.copy_(torch.randint(-2, 3, parameter.shape))
    return model.eval()


def assert_agrees(model, *shape):
    example, x = torch.randint(-3, 4, (2, *shape)).float()
    traced, compiled = torch.jit.trace(model, example), torch.compile(model)
    for each in (traced, torch.jit.freeze(traced), compiled):
        for _ in range(3):
            torch.testing.assert_close(each(x), model(x), rtol=0, atol=0, check_stride=True)
    return kernels(traced, x)


@pytest.mark.parametrize("rows", [5, 8, 16, 49, 300, 601])
@pytest.mark.parametrize(("features", "outputs"), [(2, 8), (33, 27), (64, 64), (513, 72), (1100, 200)])
def test_linear(rows, features, outputs):
    model = with_small_integers(nn.Sequential(nn.Linear(features, outputs, bias=rows % 2), nn.ReLU()))
    assert assert_agrees(model, rows, features) == {"packed_contract": 1}


class Residual(nn.Sequential):
    def forward(self, x):
        return super().forward(x).add_(x)


class Joined(nn.Sequential):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)[:, 3 : 3 + x.shape[1]]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


FUNCTIONS = [
    lambda x: x.clamp(-4, 5),
    lambda x: x * (x.amax((2, 3), keepdim=True) > 3),
    lambda x: x - x.amin(1, keepdim=True),
    lambda x: x.flip(2),
    lambda x: x.transpose(2, 3),
    lambda x: x.flatten(1).roll(1, 1).view(x.shape),
    lambda x: F.channel_shuffle(x, 2),
    lambda x: F.max_pool2d(x, 3, 1, 1),
    lambda x: F.pad(x, (1, 0, 2, 1), mode="replicate"),
    lambda x: x.to(torch.int16).float(),
    lambda x: x.contiguous(memory_format=torch.channels_last),
    lambda x: (x[:, ::2].add_(1), x)[1],
]


def random_network(rng, channels):
    layers = [nn.Conv2d(3, channels, 3, rng.choice([1, 2]), 1)]
    for _ in range(5):
        taps, groups, dilation = (
            rng.choice([1, 3, (2, 5)]),
            rng.choice([1, 1, 2, channels, channels]),
            rng.choice([1, 2]),
        )
        convolution = nn.Conv2d(channels, channels, taps, 1, "same", dilation, groups, bias=rng.random() < 0.5)
        layers.append(rng.choice([nn.Sequential, Residual, Joined])(convolution, nn.Hardtanh(-3, 3)))
        layers.append(Apply(rng.choice(FUNCTIONS)))
    return nn.Sequential(
        *layers, nn.Conv2d(channels, channels, 3, 2, rng.randrange(3), groups=rng.choice([1, channels]))
    )


@pytest.mark.filterwarnings("ignore:.*padding='same'")
@pytest.mark.parametrize("seed", range(16))
def test_random_networks(seed):
    torch.manual_seed(seed)
    rng = random.Random(seed)
    model = with_small_integers(random_network(rng, rng.choice([8, 18, 24, 70])))
    assert_agrees(model, rng.choice([1, 2]), 3, rng.randrange(7, 20), 11)


def test_a_block_is_one_kernel_for_each_convolution():
    def unit(*arguments, **options):
        return nn.Conv2d(*arguments, bias=False, **options), nn.BatchNorm2d(arguments[1]), nn.SiLU()

    block = Residual(*unit(16, 64, 1), *unit(64, 64, 3, padding=1, groups=64), *unit(64, 16, 1))
    model, x = nn.Sequential(*unit(3, 16, 3), block, nn.AdaptiveAvgPool2d(1)).eval(), torch.randn(1, 3, 12, 12)
    traced = torch.jit.trace(model, x)
    torch.testing.assert_close(traced(x), model(x))
    assert kernels(traced, x) == {"packed_contract": 4, "map": 4, "reduce": 1}  # the maps write the four borders


def test_an_output_depends_on_its_own_window_alone():
    model, x = (
        nn.Sequential(nn.Conv2d(3, 24, 3), nn.Conv2d(24, 24, 3, groups=24), nn.Conv2d(24, 9, 1)),
        torch.ones(1, 3, 9, 9),
    )
    traced = torch.jit.trace(model, x)
    x[0, 1, 0, 0] = torch.inf
    assert torch.equal(traced(x).isfinite(), model(x).isfinite())


def through_a_storage(weight):
    part = torch.empty(0).set_(weight.untyped_storage()[:64])
    part += 1


def by_an_optimizer(weight):
    weight.grad = torch.ones_like(weight)
    torch.optim.Adam([weight], lr=1).step()


WRITES = {
    "in place": lambda weight: weight.mul_(2),
    "data": lambda weight: weight.data[3].add_(1),
    "index": lambda weight: weight.detach().index_fill_(0, torch.tensor([1]), 5),
    "out": lambda weight: torch.neg(weight.data.clone(), out=weight.data),
    "random": lambda weight: weight.data.random_(3),
    "assignment": lambda weight: setattr(weight, "data", weight + 1),
    "bits": lambda weight: weight.data.view(torch.int32).bitwise_xor_(-(2**31)),
    "apply": lambda weight: weight.data.apply_(lambda value: value + 1),
    "numpy": lambda weight: weight.detach().numpy().fill(random.random()),
    "dlpack": lambda weight: torch.from_dlpack(weight.detach()).add_(1),
    "address": lambda weight: ctypes.memset(weight.data_ptr(), random.choice([0x3C, 0x3D]), 256),
    "compiled": lambda weight: torch.compile(weight.add_)(1),
    "storage": through_a_storage,
    "optimizer": by_an_optimizer,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_packed_weight_is_never_stale(write):
    model, x = nn.Linear(16, 32), torch.randn(9, 16)
    for each in (torch.jit.trace(model, x), torch.compile(model)):
        for _ in range(3):
            for _ in range(3):
                torch.testing.assert_close(each(x), model(x))
            write(model.weight)
        torch.testing.assert_close(each(x), model(x))


def test_aliases_that_were_made_before_the_packing():
    model, x = nn.Sequential(nn.Linear(16, 32), nn.Linear(32, 8)), torch.randn(9, 16)
    array, part = model[0].weight.detach().numpy(), torch.empty(0).set_(model[1].weight.untyped_storage()[:64])
    for each in (torch.jit.trace(model, x), torch.compile(model)):
        for _ in range(4):
            torch.testing.assert_close(each(x), model(x))
            torch.testing.assert_close(each(x), model(x))
            array += np.float32(1)
            part += 1


def test_running_statistics_are_followed():
    model, x = nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8)).eval(), torch.randn(2, 3, 9, 9)
    traced = torch.jit.trace(model, x)
    for _ in range(3):
        model.train()(x)
        torch.testing.assert_close(traced(x), model.eval()(x))


def test_loaded_weights_are_packed(tmp_path):
    model, x, file = nn.Linear(16, 32), torch.randn(9, 16), io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file), assign=True)
    assert "packed_contract" in explain(model, x)
    (path := tmp_path / "weights").write_bytes(bytes(4096))
    model.weight.data = torch.empty(0).set_(torch.UntypedStorage.from_file(path, nbytes=4096)[64:2112]).view(32, 16)
    assert "packed_contract" in explain(model, x)


def test_shapes_share_a_packed_weight_which_goes_with_the_model():
    gc.collect()
    model, before = nn.Linear(64, 256), set(derived._SHARED)
    for each in (torch.jit.trace(model, torch.ones(9, 64)), torch.compile(model)):
        for rows in (9, 9, 20, 20, 31, 31):
            each(torch.ones(rows, 64))
    (packed,) = [weakref.ref(buffer) for key, buffer in derived._SHARED.items() if key not in before]
    del model, each
    gc.collect()
    assert packed() is None


def test_a_frozen_model_keeps_one_copy_of_its_weights():
    model = nn.Sequential(nn.Conv2d(3, 24, 3), nn.Conv2d(24, 24, 3, groups=24), nn.Flatten(2), nn.Linear(25, 40)).eval()
    x = torch.randn(1, 3, 9, 9)
    frozen, want, state = torch.jit.freeze(torch.jit.trace(model, x)), model(x), copy.deepcopy(model.state_dict())
    del model
    gc.collect()
    before = set(derived._SHARED)
    for _ in range(3):
        torch.testing.assert_close(frozen(x), want)
    assert kernels(frozen, x)["packed_contract"] >= 2
    assert set(derived._SHARED) <= before
    torch.testing.assert_close(frozen.state_dict(), state)


def frozen(model):
    return torch.jit.freeze(torch.jit.trace(model, torch.ones(5, 256)))


@pytest.mark.parametrize("convert", [frozen, torch.ao.quantization.quantize_dynamic])
def test_the_pool_does_not_keep_a_converted_weight(convert):
    model = nn.Sequential(nn.Linear(256, 256)).eval()
    block = weakref.ref(model[0].weight._buffer.base)
    model = convert(model)
    gc.collect()
    assert block() is None
    assert model(torch.ones(5, 256)).shape == (5, 256)


def test_slices_of_one_storage_are_packed_apart():
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)), torch.randn(9, 16)
    storage = torch.randn(512).untyped_storage()
    for number, layer in enumerate(model):
        layer.weight.data = torch.empty(0).set_(storage[1024 * number :][:1024]).view(16, 16)
    for each in (torch.jit.trace(model, x), torch.compile(model)):
        for _ in range(3):
            torch.testing.assert_close(each(x), model(x))


def test_a_weight_is_not_read_in_place_past_the_end_of_its_buffer():
    weight, x = torch.randn(40, 9)[20:], torch.randn(7, 20)
    for wrap in (lambda function: torch.jit.trace(function, x), torch.compile):
        derived._SHARED.clear()
        each = wrap(lambda x: x @ weight)
        for _ in range(3):
            torch.testing.assert_close(each(x), x @ weight)
        assert len(derived._SHARED) == 1
