"""A compiled call behaves as an eager one does, though its kernels run later."""

import concurrent.futures
import copy
import ctypes
import multiprocessing
import pickle
import traceback
import weakref

import numpy as np
import pytest
from processes import output_of

import evenflow as torch
from evenflow import nn
from evenflow.compiler import explain
from evenflow.fusion import deferral
from evenflow.nn import functional as F
from evenflow.runtime.cpu import compiler

pytestmark = pytest.mark.usefixtures("always_deferred")


def same_as_eager(program, *inputs):
    """Three calls, as a record is fused at second sight."""
    compiled = torch.compile(program)
    for _ in range(3):
        got, want = (each(*copy.deepcopy(inputs)) for each in (compiled, program))
        torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_python_runs_on_every_call():
    calls, cache, scale = [], {}, [1.0]

    @torch.compile
    def function(x):
        calls.append(x)
        cache["last"] = x * scale[0]
        return cache["last"] + 1 if x.sum() > 0 else -x

    for factor in (2.0, 2.0, 2.0, 3.0, -0.0, 0.0):
        scale[0] = factor
        assert function(torch.ones(2)).tolist() == [factor + 1] * 2
        assert repr(cache["last"].tolist()) == repr([factor] * 2)
    assert function(-torch.ones(2)).tolist() == [1, 1]
    assert len(calls) == 7


def test_a_scalar_in_an_epilogue_may_change():
    x, weight = torch.randn(20, 64), torch.randn(48, 64)
    compiled = torch.compile(lambda factor: F.linear(x, weight) * factor)
    for factor in (2.0, 2.0, 2.0, 3.0, 4.0):
        assert torch.equal(compiled(factor), F.linear(x, weight) * factor)


def test_slices_of_a_dataset_share_a_plan():
    data, compiled = torch.arange(80.0).view(10, 8), torch.compile(lambda x: x[1:] * 2 + x[:-1])
    torch.compiler.reset()
    for row in data:
        assert torch.equal(compiled(row), row[1:] * 2 + row[:-1])
    assert len(deferral._PLANS) == 1


def test_a_new_length_compiles_nothing(monkeypatch):
    layer = torch.compile(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval())
    with torch.no_grad():
        for _ in range(2):
            layer(torch.randn(2, 40, 64))
        monkeypatch.setattr(compiler, "machine_code", None)
        for _ in range(2):
            assert np.isfinite(layer(torch.randn(2, 44, 64)).numpy()).all()


def test_memory_that_numpy_shares():
    def program(x, y):
        ours, theirs = x.numpy(), np.ones(4, np.float32)
        shared = torch.from_numpy(theirs)

        def inner():
            x.add_(1)
            first, second, third = ours.copy(), x * 2, shared * 2
            ours[:], theirs[:] = 7, 8
            copied, doubled = torch.tensor(theirs), y * 2
            theirs[:] = 9
            address = doubled.data_ptr()
            doubled.add_(1)
            return first, second, third, copied, ctypes.c_float.from_address(address).value

        return (torch.compile(inner) if is_compiled else inner)()

    results = []
    for is_compiled in (False, True, True):  # noqa: B007
        results.append(program(torch.zeros(4), torch.ones(4)))
    torch.testing.assert_close(results[1:], results[:1] * 2)


def test_errors_name_the_op_and_the_line():
    def function(x, index):
        x.add_(1)
        return F.embedding(index + 1, x[None])

    x = torch.zeros(2)
    for _ in range(3):
        with pytest.raises(IndexError, match="embedding: index 1") as caught:
            torch.compile(function)(x, torch.tensor([0]))
        assert any("F.embedding" in frame.line for frame in traceback.extract_tb(caught.tb))
    assert x.tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.compile(lambda x: x // (x - 1))(torch.tensor([1]))


def test_checked_mode():
    with torch.checked(), pytest.raises(torch.CheckError, match="mul"):
        torch.compile(lambda x: (x + 1) * 100)(torch.tensor([2], dtype=torch.int8))


def test_an_interrupt_while_fusing_loses_no_write(monkeypatch):
    def interrupt(graph):
        raise KeyboardInterrupt

    x, compiled = torch.zeros(7), torch.compile(lambda x: x.add_(1))
    torch.compiler.reset()
    compiled(x)
    monkeypatch.setattr(deferral, "Executable", interrupt)
    with pytest.raises(KeyboardInterrupt):
        compiled(x)
    assert x.tolist() == [2] * 7


def test_another_thread_sees_the_results_so_far():
    traced = torch.jit.trace(lambda x: x + 1, torch.ones(3))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:

        def program(x):
            results = [pool.submit(each, x * 2).result() for each in (torch.Tensor.tolist, torch.exp, traced)]
            before, empty = x + 1, torch.empty(3)
            pool.submit(torch.compile(x.mul_), 3).result()
            pool.submit(empty.fill_, 5).result()
            after, empty = x + empty, None
            return results, before, after

        same_as_eager(program, torch.arange(3.0))


def test_threads_share_a_compiled_model():
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8)).requires_grad_(False)
    inputs = [torch.randn(20, 32) for _ in range(64)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = list(pool.map(torch.compile(model), inputs))
    torch.testing.assert_close(got, list(map(model, inputs)), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_sees_the_results_so_far():
    def program(x):
        doubled, out = x * 2, torch.zeros(3).share_memory_()
        child = multiprocessing.get_context("fork").Process(target=lambda: out.copy_(doubled + 1))
        child.start()
        child.join()
        return out

    same_as_eager(program, torch.arange(3.0))


def test_a_long_loop_does_not_keep_its_inputs(monkeypatch):
    monkeypatch.setattr(deferral, "_MAX_HELD_BYTES", 1 << 16)

    def program():
        total, alive = torch.zeros(1 << 12), []
        for _ in range(50):
            chunk = torch.tensor(np.ones(1 << 12, np.float32))
            total += chunk
            alive.append(weakref.ref(chunk._buffer))
        return total, sum(each() is not None for each in alive)

    total, kept = torch.compile(program)()
    assert total.tolist() == [50] * (1 << 12)
    assert kept < 8


def test_training_with_hooks_and_buffers():
    def train(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.Dropout(), nn.Conv2d(8, 2, 1))
        seen, optimizer = [], torch.optim.AdamW(model.parameters())
        model[2].register_forward_hook(lambda module, inputs, output: seen.append(output.detach()))
        model[0].weight.register_hook(lambda grad: seen.append(grad.norm().item()))
        forward, step = wrap(model), wrap(optimizer.step)
        for _ in range(4):
            optimizer.zero_grad()
            forward(torch.randn(4, 3, 9, 9)).square().mean().backward()
            step()
        return model.state_dict(), seen

    torch.testing.assert_close(train(torch.compile), train(lambda each: each), rtol=0, atol=0)


def test_the_backward_pass_is_fused():
    x, compiled = torch.randn(99, requires_grad=True), torch.compile(lambda x: (x.sin() * x).cos())
    torch.compiler.reset()
    for _ in range(2):
        torch.autograd.grad(compiled(x), x, x.detach())
    _, backward = deferral._PLANS.values()
    assert backward.executable.summary(0).splitlines()[1].split() == ["1", "map"]


def test_explain():
    def function(x):
        y = (x * x.sigmoid() + 1).sum()
        return x * y.item() + 1

    lines = explain(torch.compile(function), torch.randn(8)).splitlines()
    assert lines[0].startswith("4 launches became 2")
    assert lines[3].endswith(f"the host reads a tensor, at {__file__}:{function.__code__.co_firstlineno + 2}.")
    assert lines[4].startswith("2 launches became 1")


def test_small_calls_run_eagerly(monkeypatch):
    monkeypatch.setattr("evenflow.fusion.compiled.LEAST_BYTES_PER_LAUNCH", 1 << 10)
    compiled = torch.compile(lambda x: x * x + 1)
    for size, plans in ((8, 0), (1 << 10, 1)):
        torch.compiler.reset()
        for _ in range(3):
            assert compiled(torch.ones(size)).tolist() == [2] * size
        assert len(deferral._PLANS) == plans


def test_disable():
    eager = torch.compiler.disable(lambda x: x * 3)
    same_as_eager(lambda x: eager(x + 1) - 1, torch.arange(3.0))
    assert "an eager op" in explain(lambda x: eager(x + 1), torch.ones(2))


@torch.compile
def doubled(x):
    return x * 2


class Doubling(nn.Module):
    @torch.compile
    def forward(self, x):
        return x * 2


def test_compiled_things_are_copied_and_pickled():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    layer.compile()
    for each in (doubled, Doubling(), layer, torch.compile(layer)):
        for other in (copy.deepcopy(each), pickle.loads(pickle.dumps(each))):
            assert torch.equal(other(x), each(x))
    other = copy.deepcopy(layer)
    nn.init.zeros_(other.weight)
    assert torch.equal(other(x), other.bias)


def test_run_compiles_each_module():
    code = """
import torch
from evenflow.fusion import deferral
model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh())
print([model(-torch.ones(1 << 18)).sum().item() for _ in range(3)], len(deferral._PLANS))
"""
    assert output_of("-m", "evenflow", "run", "--compile", "-c", code).strip() == "[0.0, 0.0, 0.0] 1"


def test_a_custom_function_is_the_last_op():
    class Doubled(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: x * 2)

    x = torch.ones(3, requires_grad=True)
    for _ in range(3):
        torch.compile(Doubled.apply)(x).sum().backward()
    assert x.grad.tolist() == [6] * 3
