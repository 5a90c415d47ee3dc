"""The layers above the ops work on a device other than `cpu`, and never assume that its memory is the host's."""

import copy

import pytest
from harness import DEVICES, assert_same, to_numpy

import evenflow
from evenflow import nn
from evenflow.nn.utils import rnn
from evenflow.utils.checkpoint import checkpoint
from evenflow.utils.data import DataLoader, RandomSampler, WeightedRandomSampler, random_split

pytestmark = pytest.mark.parametrize("device", [device for device in DEVICES if device != "cpu"])


@pytest.fixture(autouse=True)
def only_cpu_tensors_become_arrays(monkeypatch):
    """As on a GPU."""

    def numpy(tensor, *, force=False, original=evenflow.Tensor.numpy):
        assert force or tensor.device.type == "cpu"
        return original(tensor, force=force)

    monkeypatch.setattr(evenflow.Tensor, "numpy", numpy)


def network():
    evenflow.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    net[2].weight = net[0].weight
    return net


def places(tensors):
    return {tensor.device.type for tensor in tensors}


def assert_close(got, want):
    evenflow.testing.assert_close(got, want, check_device=False)


def test_a_module_moves_in_place(device):
    net = network()
    net(evenflow.randn(4, 3)).sum().backward()
    before = list(net.parameters())
    net.to(device)
    assert all(old is new for old, new in zip(before, net.parameters(), strict=True))
    assert places([*before, *net.buffers(), *(each.grad for each in before)]) == {device}
    net.load_state_dict(network().state_dict())
    assert places(net.state_dict().values()) == {device}
    assert_close(net.cpu().state_dict(), network().state_dict())


def test_training_resumes_on_another_device(device):
    def step(net, optimizer, place):
        scaler = evenflow.GradScaler(place)
        optimizer.zero_grad()
        scaler.scale(net(evenflow.eye(3, device=place)).pow(2).sum()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        scaler.step(optimizer)

    here, there = network(), network().to(device)
    first, second = (evenflow.optim.Adam(net.parameters(), 0.1, eps=1e-3) for net in (here, there))
    step(here, first, "cpu")
    there.load_state_dict(here.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))  # the two would otherwise share their step counts
    assert places(state["exp_avg"] for state in second.state.values()) == {device}
    step(here, first, "cpu")
    step(there, second, device)
    assert_close(there.state_dict(), here.state_dict())


def test_packed_sequences_keep_their_sizes_on_the_host(device):
    evenflow.manual_seed(0)
    layer, sequences = nn.GRU(2, 2), [evenflow.randn(length, 2) for length in (2, 3, 1)]
    want = rnn.pad_packed_sequence(layer(rnn.pack_sequence(sequences, enforce_sorted=False))[0])
    with evenflow.device(device):
        packed = rnn.pack_sequence([each.to(device) for each in sequences], enforce_sorted=False)
        padded, lengths = rnn.pad_packed_sequence(layer.to(device)(packed)[0])
    assert places([packed.batch_sizes, lengths, *packed.cpu()]) == {"cpu"}
    assert places([padded, packed.sorted_indices]) == {device}
    assert_close((padded, lengths), want)


def test_orders_and_weights_do_not_depend_on_the_default_device(device):
    def drawn():
        evenflow.manual_seed(0)
        samplers = RandomSampler(range(5), True), WeightedRandomSampler([1, 2], 5), random_split(range(5), [2, 3])[0]
        batches = [batch.tolist() for batch in DataLoader(range(5), 2, shuffle=True, pin_memory=True)]
        return [list(each) for each in samplers], batches, to_numpy(nn.init.orthogonal_(evenflow.empty(3, 2)))

    with evenflow.device(device):
        got = drawn()
    assert_same(got, drawn(), slack=10)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_runs_again_on_the_same_device_with_the_same_draws(device, use_reentrant):
    with evenflow.device(device):
        x = evenflow.ones(5, requires_grad=True)
        y = checkpoint(lambda x: x * evenflow.rand(5), x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert_close(x.grad, y)


def test_saving_on_the_host(device):
    x = evenflow.ones(2, device=device, requires_grad=True)
    with evenflow.autograd.graph.save_on_cpu():
        y = x.exp()
    y.sum().backward()
    evenflow.testing.assert_close(x.grad, y)


def test_modules_are_compared_across_devices(device):
    assert (
        evenflow.parity.compare_modules(network().eval(), network().eval().to(device), evenflow.randn(4, 3)).first
        is None
    )
