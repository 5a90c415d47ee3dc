"""Parametrizations, the hook forms of weight and spectral norm, and pruning."""

import copy
import importlib
import io

import pytest
import torch
from harness import agree, assert_same, both_refuse

import evenflow


def tools(t, name):
    return importlib.import_module(f"{t.__name__}.nn.utils.{name}")


def trained(t, layer):
    """All that can be seen of a layer over two steps of training and one call in evaluation mode."""
    seen, x = [repr(layer), type(layer).__name__], t.randn(2, 4, 5) if layer.weight.ndim == 3 else t.randn(2, 4)
    for _ in range(2):
        layer.zero_grad()
        layer(x).sin().sum().backward()
        seen += [(name, each.grad.clone()) for name, each in layer.named_parameters()]
        t.optim.SGD(layer.parameters(), 0.05).step()
    return seen, layer.eval()(x), list(layer.state_dict().items())


def prune_again(t, layer):
    prune = tools(t, "prune")
    prune.l1_unstructured(layer, "weight", 2)
    prune.random_unstructured(layer, "weight", 0.3)
    prune.ln_structured(layer, "weight", 1, 2, 0)
    prune.random_structured(layer, "weight", 1, 1)
    prune.custom_from_mask(layer, "weight", t.rand(layer.weight.shape) > 0.2)
    return prune.identity(layer, "bias")


HOOKS = {
    "weight norm": lambda t, m: t.nn.utils.weight_norm(m),
    "weight norm by columns": lambda t, m: t.nn.utils.weight_norm(m, dim=1),
    "whole weight norm": lambda t, m: t.nn.utils.weight_norm(t.nn.utils.weight_norm(m, dim=None), "bias"),
    "spectral norm": lambda t, m: t.nn.utils.spectral_norm(m, n_power_iterations=2),
    "pruned": prune_again,
}
PARAMETRIZED = {
    "new weight norm": lambda t, m: tools(t, "parametrizations").weight_norm(m, dim=1),
    "new spectral norm": lambda t, m: tools(t, "parametrizations").spectral_norm(m),
    "spectral norm of a vector": lambda t, m: tools(t, "parametrizations").spectral_norm(m, "bias", dim=0),
}
LAYERS = {"linear": lambda t: t.nn.Linear(4, 3), "transposed": lambda t: t.nn.ConvTranspose1d(4, 3, 2)}


def made(t, change, layer="linear"):
    t.manual_seed(0)
    return (HOOKS | PARAMETRIZED)[change](t, LAYERS[layer](t))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("change", HOOKS | PARAMETRIZED)
def test_training(change, layer):
    agree(lambda t: trained(t, made(t, change, layer)), slack=8, strides=False)


@pytest.mark.parametrize("outputs", [2, 4, 5])
@pytest.mark.parametrize("kind", [None, "cayley", "matrix_exp", "householder"])
@pytest.mark.parametrize("trivial", [True, False])
def test_orthogonal(outputs, kind, trivial):
    def program(t):
        t.manual_seed(0)
        orthogonal = tools(t, "parametrizations").orthogonal
        return trained(t, orthogonal(t.nn.Linear(4, outputs), "weight", kind, use_trivialization=trivial))

    agree(program, slack=8, strides=False)


@pytest.mark.parametrize(
    ("change", "undo"),
    [
        ("weight norm", lambda t, m: t.nn.utils.remove_weight_norm(m)),
        ("spectral norm", lambda t, m: t.nn.utils.remove_spectral_norm(m)),
        ("pruned", lambda t, m: tools(t, "prune").remove(m, "weight")),
        ("new weight norm", lambda t, m: tools(t, "parametrize").remove_parametrizations(m, "weight")),
        ("new spectral norm", lambda t, m: tools(t, "parametrize").remove_parametrizations(m, "weight", False)),
    ],
)
def test_removal(change, undo):
    agree(lambda t: (trained(t, m := undo(t, made(t, change))), len(m._state_dict_hooks)), slack=8, strides=False)
    both_refuse(lambda t: undo(t, t.nn.Linear(1, 1)))


@pytest.mark.parametrize("change", HOOKS)
@pytest.mark.parametrize(("writer", "reader"), [(torch, evenflow), (evenflow, torch)], ids=["in", "out"])
@pytest.mark.filterwarnings("ignore")
def test_a_whole_module_opens_in_the_other_library(change, writer, reader):
    writer.save(layer := made(writer, change), file := io.BytesIO())
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded.load_state_dict(loaded.state_dict())
    outputs = {writer: layer(writer.ones(4)), reader: loaded(reader.ones(4))}
    assert_same(outputs[evenflow], outputs[torch], slack=8)


def test_older_checkpoints_load():
    def program(t):
        newer, spectral = made(t, "new weight norm"), made(t, "spectral norm")
        newer.load_state_dict(t.nn.utils.weight_norm(t.nn.Linear(4, 3), dim=1).state_dict())
        state = dict(spectral.state_dict(), weight=spectral.weight_orig.detach() / 2)
        del state["weight_v"]
        spectral.load_state_dict(state)
        return newer.weight, spectral.eval()(t.ones(4))

    agree(program, slack=8)


def scaling(t, calls):
    class Doubled(t.nn.Module):
        def forward(self, x):
            calls.append(1)
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    return Doubled()


def test_chains_assignment_caching_copies_and_transfer():
    def program(t):
        t.manual_seed(0)
        parametrize, calls, layer = tools(t, "parametrize"), [], t.nn.BatchNorm1d(2)
        original = layer.weight
        for name in ("weight", "weight", "running_var"):
            parametrize.register_parametrization(layer, name, scaling(t, calls))
        layer.weight = t.tensor([4.0, 8.0])
        calls.clear()
        with parametrize.cached():
            facts = [layer.weight is layer.weight, len(calls), layer.parametrizations.weight.original is original]
        other = parametrize.transfer_parametrizations_and_params(layer, t.nn.BatchNorm1d(2))
        twin = copy.deepcopy(layer)
        facts += [parametrize.type_before_parametrizations(twin).__name__, parametrize.is_parametrized(twin, "bias")]
        return facts, original, other.weight, twin.running_var, list(twin.state_dict())

    agree(program)


def test_a_copy_keeps_its_parametrization_when_the_first_loses_it():
    layer = made(evenflow, "new weight norm")
    twin = copy.deepcopy(layer)
    tools(evenflow, "parametrize").remove_parametrizations(layer, "weight")
    assert twin.weight.tolist() == layer.weight.tolist()


def test_global_pruning():
    def program(t):
        t.manual_seed(0)
        prune, net = tools(t, "prune"), t.nn.Sequential(t.nn.Linear(4, 3), t.nn.Linear(3, 2))
        before = prune.is_pruned(net)
        for amount in (0.25, 3):
            prune.global_unstructured([(each, "weight") for each in net], prune.L1Unstructured, amount=amount)
        return before, prune.is_pruned(net), list(net.state_dict().items()), prune.L1Unstructured(2).prune(t.randn(5))

    agree(program)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t, m: tools(t, "parametrize").register_parametrization(m, "absent", t.nn.ReLU()),
        lambda t, m: tools(t, "parametrize").register_parametrization(m, "weight", t.nn.Flatten(0)),
        lambda t, m: setattr(
            tools(t, "parametrize").register_parametrization(m, "bias", t.nn.ReLU()), "bias", t.ones(3)
        ),
        lambda t, m: t.save(tools(t, "parametrizations").weight_norm(m), io.BytesIO()),
        lambda t, m: tools(t, "parametrizations").orthogonal(m, "bias"),
        lambda t, m: tools(t, "parametrizations").orthogonal(m, "weight", "banana"),
        lambda t, m: t.nn.utils.weight_norm(t.nn.utils.weight_norm(m)),
        lambda t, m: t.nn.utils.spectral_norm(m, n_power_iterations=0),
        lambda t, m: tools(t, "prune").l1_unstructured(m, "weight", 13),
        lambda t, m: tools(t, "prune").l1_unstructured(m, "weight", 1.5),
        lambda t, m: tools(t, "prune").random_structured(m, "bias", 1, 0),
    ],
)
def test_misuse_raises_in_the_same_class(misuse):
    both_refuse(lambda t: misuse(t, t.nn.Linear(4, 3)))


def test_importing_the_submodule_leaves_the_function():
    assert tools(evenflow, "weight_norm").weight_norm is evenflow.nn.utils.weight_norm
