"""What evenflow assumes of CPython, which changes between its versions.

Nothing here imports PyTorch, so that tools/check_install.py can run it on each Python that we claim.
"""

import copy
import gc
import importlib
import io
import pickle
import pkgutil
import sys
import weakref

import numpy as np
import pytest

import evenflow as torch
from evenflow import nn

NEEDING_EXTRAS = ("evenflow.runtime.", "evenflow.distributed.", "evenflow.utils.tensorboard", "evenflow.__main__")


def test_each_module_imports():
    for module in pkgutil.walk_packages(torch.__path__, "evenflow."):
        if not module.name.startswith(NEEDING_EXTRAS):
            assert importlib.import_module(module.name).__doc__, module.name


def leaf_and_gradient_address(keep):
    """`keep` is shown the gradient on its way to the leaf."""
    leaf, addresses = torch.ones(5, requires_grad=True), []

    def watch(grad):
        addresses.append(grad.data_ptr())
        keep(grad)

    leaf.register_hook(watch)
    (leaf * 3).sum().backward()
    return leaf, addresses[0]


def test_a_gradient_that_nobody_holds_is_not_copied():
    leaf, address = leaf_and_gradient_address(lambda grad: None)
    assert leaf.grad.data_ptr() == address


@pytest.mark.parametrize("hold", [lambda grad: grad, lambda grad: grad[:], torch.Tensor.numpy, np.from_dlpack])
def test_a_gradient_that_is_held_is_copied(hold):
    held = []
    leaf, _ = leaf_and_gradient_address(lambda grad: held.append(hold(grad)))
    leaf.grad.zero_()
    assert held[0].tolist() == [3] * 5


def test_two_leaves_do_not_share_a_gradient():
    a, b = (torch.ones(5, requires_grad=True) for _ in range(2))
    ((a + b) * 3).sum().backward()
    a.grad.zero_()
    assert b.grad.tolist() == [3] * 5


@pytest.mark.parametrize("length", [1000, 1 << 20], ids=["short", "on the pool"])
def test_a_launch_leaves_reference_counts_as_they_were(length):
    x, factor = torch.ones(length)[777:], float(length)

    def counts():
        assert (x * factor)[-1].item() == factor
        return [sys.getrefcount(each) for each in (x, x._buffer, x._offset, factor)]

    first, *later = (counts() for _ in range(9))
    assert later == [first] * 8


def test_a_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        result = torch.ones(5, requires_grad=True).exp()
        memory = weakref.ref(result._buffer)
        del result
        assert memory() is None
    finally:
        gc.enable()


def test_workers_load_data_under_the_default_start_method():
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.arange(6)), batch_size=2, num_workers=1)
    assert [batch.tolist() for (batch,) in loader] == [[0, 1], [2, 3], [4, 5]]


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_model_survives_pickling(duplicate):
    model, x = nn.Sequential(nn.Linear(3, 2), nn.ReLU(inplace=True)), torch.randn(4, 3)
    assert duplicate(model)(x).equal(model(x))


def test_weights_survive_the_restricted_reader():
    state = nn.BatchNorm1d(2).state_dict()
    torch.save(state, file := io.BytesIO())
    assert repr(torch.load(io.BytesIO(file.getvalue()))) == repr(state)
