"""`jit.trace`: what it computes, when it runs Python, and how it follows its weights."""

import copy
import pickle
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from harness import agree, both_refuse

import evenflow
from evenflow import jit, nn
from evenflow.compiler import explain


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.calls = nn.Embedding(20, 32), []
        self.attend = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)
        self.convolve = nn.Sequential(nn.Conv1d(32, 32, 3, padding=1, groups=32), nn.BatchNorm1d(32), nn.ReLU(True))
        self.recur = nn.GRU(32, 8, batch_first=True)

    def forward(self, tokens):
        self.calls.append(None)
        x = self.attend(self.embed(tokens) + evenflow.arange(tokens.shape[1], device=tokens.device)[:, None] / 9)
        return self.recur(x + self.convolve(x.mT).mT)[0].softmax(-1), x.mean()


def tokens(length=7, device="cpu"):
    return evenflow.randint(20, (2, length)).to(device)


def assert_equal(got, want):
    evenflow.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def is_replayed(traced, *inputs):
    return "launches became" in explain(traced, *inputs)


@evenflow.no_grad()
def test_a_model_runs_without_its_python(device):
    model = Block().eval().to(device)
    traced = jit.trace(model, tokens(device=device))
    for length in (7, 12):
        traced(tokens(length, device)), traced(tokens(length, device))
        want = model(x := tokens(length, device))
        model.calls.clear()
        evenflow.testing.assert_close(traced(x), want)
        assert not model.calls


def test_the_first_call_runs_no_python_either():
    calls = []
    traced = jit.trace(lambda x: calls.append(jit.is_tracing()) or x * 2, evenflow.ones(3))
    before = len(calls)
    with evenflow.no_grad():
        traced(evenflow.ones(3))
    assert traced(evenflow.arange(3.0)).tolist() == [0, 2, 4]
    assert calls == [True] * before
    assert not jit.is_tracing()


def test_threads_share_a_trace():
    model = Block().eval()
    frozen, batches = jit.freeze(jit.trace(model, tokens())), [tokens(5 + number % 3) for number in range(120)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(frozen, batches))
    with evenflow.no_grad():
        evenflow.testing.assert_close(results, list(map(model, batches)))
    assert is_replayed(frozen, tokens())


def test_another_threads_launches_are_not_captured():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: (evenflow.ones(3) * 2).tolist()).result() == [2, 2, 2]
        return x + 1

    assert explain(jit.trace(function, evenflow.ones(2)), evenflow.ones(2)).startswith("1 launches")


@pytest.mark.parametrize(
    "write",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: layer.weight.detach().numpy().fill(3),
        lambda layer: setattr(layer.weight, "data", layer.weight * 2),
        lambda layer: layer.weight.t_(),
        lambda layer: layer.share_memory().weight.mul_(2),
        lambda layer: layer.load_state_dict(nn.Linear(4, 4).state_dict()),
    ],
)
@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: lambda x: layer(x)], ids=["module", "closure"])
@evenflow.no_grad()
def test_a_trace_follows_its_weights(write, wrap):
    layer, x = nn.Linear(4, 4), evenflow.randn(9, 4)
    traced = jit.trace(wrap(layer), x)
    write(layer)
    for _ in range(3):
        assert_equal(traced(x), layer(x))
    assert is_replayed(traced, x)


@evenflow.no_grad()
def test_a_traced_module_can_be_given_other_members():
    traced, other, x = jit.trace(nn.Linear(4, 4), evenflow.ones(4)), nn.Linear(4, 4), evenflow.randn(4)
    traced.load_state_dict(other.state_dict(), assign=True)
    assert_equal(traced(x), other(x))
    assert_equal(traced.double()(x.double()), other.double()(x.double()))


def test_a_weight_that_comes_to_require_grad_gets_one():
    weight = evenflow.ones(3)
    traced = jit.trace(lambda x: x * weight, evenflow.ones(3))
    weight.requires_grad_()
    for _ in range(3):
        traced(evenflow.arange(3.0)).sum().backward()
    assert weight.grad.tolist() == [0, 3, 6]


def in_place(library):
    def function(x):
        total = library.tensor([1.0, 2.0]).clone()
        total += x
        return x.mul_(2)[1:], total

    traced, x = library.jit.trace(function, library.ones(2), check_trace=False), library.ones(2)
    return traced(x)[0].clone(), traced(x)[0], x


def random_numbers(library):
    traced = library.jit.trace(lambda x: x + library.rand_like(x), library.ones(3), check_trace=False)
    library.manual_seed(0)
    return [traced(library.zeros(size)) for size in (3, 3, 4, 4, 4)]


def data_dependent_shapes(library):
    traced = library.jit.trace(lambda x: (x[x > 0], x.unique(), x[: x.argmax()]), library.tensor([1, -1, 2]))
    return [traced(library.tensor(values)) for values in ([5, 6, 7], [-1, 3, 3], [9, 0, 0])]


def gradients(library):
    library.manual_seed(0)
    model = library.nn.Sequential(library.nn.Linear(3, 2), library.nn.Tanh())
    traced, x = library.jit.trace(model, library.ones(3)), library.ones(3, requires_grad=True)
    traced(x).sum().backward()
    return x.grad, model[0].weight.grad, list(traced.state_dict()), traced.original_name


def modes_and_attributes_are_kept(library):
    model = library.nn.Sequential(library.nn.Dropout(), library.nn.LeakyReLU(0.5)).eval()
    traced = library.jit.trace(model, library.ones(3))
    model.train()[1].negative_slope = 0.1
    return traced.train()(-library.ones(30)), traced.training


def containers(library):
    def function(pair, table):
        return {"sum": pair[0] + table["a"], "same": pair[1]}

    x = library.arange(4.0)
    traced = library.jit.trace(function, ((x + 1, x + 2), {"a": x + 3}), strict=False)
    return sorted(traced((x * 2, x * 3), {"a": x * 4}).items())


def keywords(library):
    def function(a, b):
        return a - b

    traced = library.jit.trace(function, example_kwarg_inputs={"b": library.ones(2), "a": library.zeros(2)})
    return traced(b=library.arange(2.0), a=library.ones(2)), traced(library.arange(2.0), library.ones(2))


def an_example_that_is_a_view_of_a_constant(library):
    table = library.arange(6.0).view(3, 2)
    return library.jit.trace(lambda x: x + table, table[1])(library.ones(2))


def test_an_array_is_kept_as_each_op_saw_it():
    array = np.zeros(2, np.float32)

    def function(x):
        for value in (1, 10):
            array[:] = value
            x = x + evenflow.tensor(array)
        return x

    traced = jit.trace(function, evenflow.ones(2))
    array[:] = 100
    assert traced(evenflow.zeros(2)).tolist() == [11, 11]


def several_methods(library):
    class Two(library.nn.Module):
        def forward(self, x):
            return x + 1

        def other(self, x):
            return x * 3

    traced = library.jit.trace_module(Two(), {"forward": library.ones(2), "other": library.ones(2)})
    return traced(library.arange(2.0)), traced.other(library.arange(2.0))


@pytest.mark.parametrize(
    "program",
    [
        *(in_place, random_numbers, data_dependent_shapes, gradients, modes_and_attributes_are_kept, containers),
        *(keywords, an_example_that_is_a_view_of_a_constant, several_methods),
    ],
)
def test_it_agrees_with_pytorch(program):
    agree(program)


@pytest.mark.parametrize("library", [evenflow, torch], ids=["evenflow", "torch"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_value_that_steers_the_trace_warns_and_is_kept(library):
    def function(x):
        return x * x.max().item() if x.sum() > 0 else -x

    with pytest.warns(library.jit.TracerWarning) as caught:
        traced = library.jit.trace(function, library.full([2], 3.0))
    assert {(w.filename, w.lineno) for w in caught if w.category is library.jit.TracerWarning} == {
        (__file__, function.__code__.co_firstlineno + 1)
    }
    for size, requires_grad in [(2, False), (2, True), *[(5, False)] * 3]:
        assert traced(-library.ones(size, requires_grad=requires_grad)).tolist() == [-3] * size


def test_printing_does_not_steer(capsys):
    traced = jit.trace(lambda x: print(x, f"{x.sum()}") or x + 1, evenflow.ones(2))
    assert "tensor([1., 1.])" in capsys.readouterr().out
    assert traced(evenflow.zeros(2)).tolist() == [1, 1]
    assert not capsys.readouterr().out


def test_an_error_names_its_op_and_line():
    table = evenflow.arange(5)

    def function(index, divisor):
        picked = table[index]
        return picked // divisor

    one = evenflow.ones(2, dtype=evenflow.int64)
    traced = jit.trace(function, (one, one))
    with pytest.raises(IndexError, match="index 7 is out of bounds") as caught:
        traced(one * 7, one)
    assert "picked = table[index]" in [frame.line for frame in traceback.extract_tb(caught.tb)]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        traced(one, one * 0)
    assert is_replayed(traced, one, one)


@evenflow.no_grad()
def test_an_infinity_in_a_convolution_stays_in_its_windows():
    layer, x = nn.Conv2d(96, 96, 3, padding=1), evenflow.randn(2, 96, 16, 16)
    traced = jit.trace(layer, x)
    x[0, 0, 5, 5] = evenflow.inf
    evenflow.testing.assert_close(traced(x), layer(x), equal_nan=True)


def test_modes_apply_inside():
    x = evenflow.full([3], 100, dtype=evenflow.int8)
    doubling, squaring = jit.trace(lambda x: x * 2, x), jit.trace(lambda x: x @ x.T, evenflow.ones(2, 2))
    with evenflow.checked(), pytest.raises(evenflow.CheckError):
        doubling(x)
    with evenflow.autocast("cpu"):
        assert [squaring(evenflow.ones(2, 2)).dtype for _ in range(3)] == [evenflow.bfloat16] * 3
    assert evenflow.vmap(squaring)(evenflow.ones(3, 2, 2)).shape == (3, 2, 2)
    assert evenflow.func.jvp(squaring, (evenflow.ones(2, 2),), (evenflow.ones(2, 2),))[1].tolist() == [[4, 4]] * 2


def test_each_call_returns_new_tensors():
    traced = jit.trace(lambda x: (x + 1, evenflow.zeros(2), evenflow.tensor([1.0, 2.0]), x[1:]), evenflow.ones(2))
    first = traced(x := evenflow.zeros(3)[1:])
    for each in first:
        each.add_(5)
    assert x.tolist() == [0, 5]
    assert [each.tolist() for each in traced(x)] == [[1, 6], [0, 0], [1, 2], [5]]


def test_a_trace_within_a_trace():
    inner = jit.trace(lambda x: x + 1, evenflow.ones(2))
    outer = jit.trace(lambda x: inner(x) * 2, evenflow.ones(2))
    assert outer(evenflow.arange(2.0)).tolist() == [2, 4]
    assert explain(outer, evenflow.ones(2)).startswith("2 launches became 1,")


@pytest.mark.parametrize("prepare", [jit.freeze, jit.optimize_for_inference])
def test_a_frozen_model_has_the_weights_and_needs_no_no_grad(prepare):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval(), evenflow.randn(3, 4)
    traced = jit.trace(model, x)
    frozen = prepare(traced)
    assert "gradients" in explain(traced, x)
    assert is_replayed(frozen, x)
    assert_equal(frozen.state_dict(), model.state_dict())
    evenflow.testing.assert_close(frozen(x), model(x).detach())


@evenflow.no_grad()
def test_a_copy_has_its_own_weights():
    traced, x = jit.trace(nn.Linear(2, 2), evenflow.ones(2)), evenflow.ones(2)
    other, before = copy.deepcopy(traced), traced(x)
    other.bias.add_(1)
    for _ in range(3):
        evenflow.testing.assert_close((traced(x), other(x)), (before, before + 1))
    with pytest.raises(RuntimeError, match="state_dict"):
        pickle.dumps(traced)


def test_check_inputs():
    counter = iter(range(99))
    with pytest.warns(jit.TracerWarning, match="check_inputs"):
        jit.trace(lambda x: x + next(counter), evenflow.ones(2), check_inputs=[(evenflow.zeros(2),)])
    with warnings.catch_warnings(action="error"):
        jit.trace(nn.ReLU(), evenflow.ones(2), check_inputs=[(evenflow.zeros(5),)])


@pytest.mark.parametrize(
    "program",
    [
        lambda library: library.jit.trace(lambda x, n: x * n, (library.ones(1), 2)),
        lambda library: library.jit.trace(lambda x: 2, library.ones(1)),
        lambda library: library.jit.trace(lambda x: {"a": x + 1}, library.ones(1)),
        lambda library: library.jit.trace(lambda x: x + 1, library.ones(1))("text"),
        lambda library: library.jit.trace(library.nn.ReLU()),
        lambda library: library.jit.freeze(library.jit.trace(library.nn.ReLU(), library.ones(1))),
    ],
)
def test_refusals(program):
    both_refuse(program)
