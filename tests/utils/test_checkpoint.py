import contextlib
import importlib
import weakref

import pytest
from harness import agree, both_refuse

import evenflow
from evenflow.utils.checkpoint import CheckpointError, checkpoint

either_form = pytest.mark.parametrize("use_reentrant", [False, True])


def leaf(torch):
    return torch.tensor([0.1, 0.2, 0.3], requires_grad=True)


def tools(torch):
    return importlib.import_module(f"{torch.__name__}.utils.checkpoint")


@either_form
def test_gradients_and_random_numbers(use_reentrant):
    def program(torch):
        torch.manual_seed(0)
        x, weight, run = leaf(torch), leaf(torch), tools(torch).checkpoint

        def block(x, factor):
            inner = run(lambda x: (x * torch.rand(3)).exp(), x * weight, use_reentrant=use_reentrant)
            return inner * inner * factor, "text"

        y, text = run(block, x, 2, use_reentrant=use_reentrant)
        between = torch.rand(2)
        y.sum().backward(retain_graph=True)
        y.sum().backward()
        return y, text, x.grad, weight.grad, between, torch.rand(2)

    agree(program)


@either_form
def test_sequential(use_reentrant):
    def program(torch):
        x, calls = leaf(torch), []
        steps = [lambda x, number=number: calls.append(number) or x.exp() * x * 0.5 for number in range(5)]
        tools(torch).checkpoint_sequential(steps, 2, x, use_reentrant=use_reentrant).sum().backward()
        return x.grad, calls

    agree(program)


@either_form
def test_intermediates_are_not_kept(use_reentrant):
    memories = []

    def block(x):
        memories.append(weakref.ref((inner := x.exp())._buffer))
        return inner * inner

    y = checkpoint(block, leaf(evenflow), use_reentrant=use_reentrant)
    assert memories[0]() is None
    y.sum().backward()
    assert [memory() for memory in memories] == [None, None]


def test_keywords_and_second_derivatives():
    def program(torch):
        x = leaf(torch)
        y = tools(torch).checkpoint(lambda *, given: {"y": given[0].exp() * x}, given=[x], use_reentrant=False)["y"]
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return first, torch.autograd.grad(first.sum(), x)

    agree(program)


@either_form
def test_a_changed_argument_is_noticed(use_reentrant):
    def program(torch):
        x = leaf(torch) * 1
        y = tools(torch).checkpoint(torch.exp, x, use_reentrant=use_reentrant)
        x.add_(1)
        y.sum().backward()

    both_refuse(program)


def test_the_reentrant_form_refuses_grad():
    def program(torch):
        x = leaf(torch)
        torch.autograd.grad(tools(torch).checkpoint(torch.exp, x, use_reentrant=True).sum(), x)

    both_refuse(program)


def test_a_function_that_varies_is_noticed():
    lengths = iter([3, 2])
    y = checkpoint(lambda x: x[: next(lengths)].exp(), leaf(evenflow), use_reentrant=False)
    with pytest.raises(CheckpointError):
        y.sum().backward()


@either_form
def test_autocast_holds_in_the_second_run(use_reentrant):
    def program(torch):
        x = torch.ones(2, 2, requires_grad=True)
        with torch.autocast("cpu"):
            y = tools(torch).checkpoint(lambda x: (x @ x).exp(), x, use_reentrant=use_reentrant)
        y.sum().backward()
        return y, x.grad

    agree(program)


@pytest.mark.parametrize("early_stop", [True, False])
def test_options_do_not_reach_the_function(early_stop):
    def program(torch):
        x, events = leaf(torch), []

        @contextlib.contextmanager
        def noted(name):
            events.append(name)
            yield

        def block(x):
            y = x.exp()
            events.append("finished")
            return y

        options = {"context_fn": lambda: (noted("first"), noted("second")), "determinism_check": "none", "debug": False}
        tools(torch).checkpoint(block, x, use_reentrant=False, early_stop=early_stop, **options).sum().backward()
        return x.grad, events

    agree(program)


@pytest.mark.parametrize("early_stop", [True, False])
def test_a_function_may_differentiate_by_itself(early_stop):
    def program(torch):
        def force(x):
            return torch.autograd.grad(x.exp().sum(), x, create_graph=True)[0].exp()

        x = leaf(torch)
        tools(torch).checkpoint(force, x, use_reentrant=False, early_stop=early_stop).sum().backward()
        return x.grad

    agree(program)


def test_hooks_on_saved_tensors_end_with_their_outermost_block():
    def program(torch):
        packed = []
        hooks = torch.autograd.graph.saved_tensors_hooks(packed.append, lambda tensor: tensor)
        with hooks, hooks:
            leaf(torch).exp()
        leaf(torch).exp()
        return len(packed)

    agree(program)
