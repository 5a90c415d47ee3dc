"""The backward pass, against PyTorch's."""

import gc
import threading
import weakref

import pytest
from harness import agree, both_refuse

import evenflow


def leaf(library, *values):
    return library.tensor(values or (1.0, 2.0, 3.0), requires_grad=True)


def accumulates(torch):
    x, y = leaf(torch), leaf(torch, 2.0)
    for _ in range(2):
        (x * y * x + x).sum().backward()
    return x.grad, y.grad


def several_roots(torch):
    x = leaf(torch)
    y = x * x
    torch.autograd.backward([y, y.sum(), y], [torch.ones(3), None, x.detach()])
    return x.grad


def seed_of_another_dtype(torch):
    x = leaf(torch)
    (x * x).backward(torch.ones(3, dtype=torch.float64))
    return x.grad


def chosen_inputs(torch):
    x, y = leaf(torch), leaf(torch)
    middle = x * y
    (middle * x).sum().backward(inputs=[x, middle, x])
    return x.grad, y.grad, middle.grad


def grad_leaves_attributes_alone(torch):
    x, unused = leaf(torch), leaf(torch)
    middle = x * x
    middle.retain_grad()
    found = torch.autograd.grad((middle * x).sum(), [x, middle, unused, x], allow_unused=True)
    return found, x.grad


def materialized(torch):
    x, unused = leaf(torch), leaf(torch)
    return torch.autograd.grad((x * x).sum(), [x, unused], materialize_grads=True)


def grad_of_itself(torch):
    x = leaf(torch, 2.0)
    return torch.autograd.grad(x, x)


def retained_graph(torch):
    x = leaf(torch)
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    return x.grad


def nothing_saved_runs_twice(torch):
    x = leaf(torch)
    y = (x + 1).sum()
    y.backward()
    y.backward()
    return x.grad


def third_derivative(torch):
    x = leaf(torch)
    y = x.exp() * x * x
    for _ in range(3):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return y


def recorded_accumulation(torch):
    x = leaf(torch)
    (x * x * x).sum().backward(create_graph=True)
    first = x.grad
    x.grad = None
    first.sum().backward()
    return first, x.grad


def hooks_run_in_order(torch):
    x, seen = leaf(torch), []
    y = x * x
    y.retain_grad()
    y.register_hook(lambda grad: grad * 2)
    y.register_hook(seen.append)
    y.register_hook(lambda grad: grad * 100).remove()
    x.register_hook(lambda grad: grad + 1)
    (y * y + y).sum().backward()
    (x * 3).sum().backward()
    return seen, y.grad, x.grad, y.retains_grad, x.retains_grad


def hooks_under_grad(torch):
    x = leaf(torch)
    x.register_hook(lambda grad: grad * 2)
    return torch.autograd.grad((x * x).sum(), x)


def hooks_around_a_write(torch):
    x, seen = leaf(torch), []
    y = x * 1
    y.register_hook(seen.append)
    y.retain_grad()
    y.mul_(2)
    y.register_hook(seen.append)
    y.sum().backward()
    return seen, y.grad, y.retains_grad


def retained_view_whose_base_changes(torch):
    base = leaf(torch) * 1
    view = base[1:]
    view.retain_grad()
    base.mul_(2)
    (view * view).sum().backward()
    return view.grad, view.retains_grad


def hooks_after_accumulation(torch):
    x, seen = leaf(torch), []
    handle = x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.clone()))
    (x * x).sum().backward()
    (x * x).sum().backward(inputs=[x])
    torch.autograd.grad((x * x).sum(), x)
    handle.remove()
    (x * x).sum().backward()
    return seen


def writes_through_views(torch):
    x = leaf(torch)
    y = x * x
    early = y[:2]
    y[1:].mul_(x[:2])
    (early.sum() + y.exp().sum()).backward()
    return x.grad


def modes_nest_and_decorate(torch):
    x = leaf(torch)

    @torch.no_grad()
    def steps():
        yield (x * 2).requires_grad
        with torch.enable_grad():
            inner = (x * 2).requires_grad
        yield inner

    with torch.set_grad_enabled(False):
        off = (x * 2).requires_grad
    return off, [(step, torch.is_grad_enabled()) for step in steps()], torch.no_grad(lambda: x * 2)()


def mode_belongs_to_a_thread(torch):
    x, seen = leaf(torch), []
    with torch.no_grad():
        thread = threading.Thread(target=lambda: seen.append(x * 2))
        thread.start()
        thread.join()
        return seen, x * 2


def frozen_after_recording(torch):
    x, y = leaf(torch), leaf(torch)
    loss = (x * y).sum()
    x.requires_grad_(False)
    loss.backward()
    return x.grad, y.grad


@pytest.mark.parametrize(
    "program",
    [
        accumulates,
        several_roots,
        seed_of_another_dtype,
        chosen_inputs,
        grad_leaves_attributes_alone,
        materialized,
        grad_of_itself,
        retained_graph,
        nothing_saved_runs_twice,
        third_derivative,
        recorded_accumulation,
        hooks_run_in_order,
        hooks_under_grad,
        hooks_around_a_write,
        retained_view_whose_base_changes,
        hooks_after_accumulation,
        writes_through_views,
        modes_nest_and_decorate,
        mode_belongs_to_a_thread,
        frozen_after_recording,
    ],
)
def test_answers(program):
    agree(program, strides=False)


def hooked(x, hook):
    x.register_hook(hook)
    x.sum().backward()


def with_anomalies(torch, x):
    with torch.autograd.detect_anomaly():
        (x * 0).sqrt().sum().backward()


MISTAKES = {
    "no seed": lambda torch, x: (x * 2).backward(),
    "seed of another shape": lambda torch, x: (x * 2).backward(torch.ones(2)),
    "seed that is no tensor": lambda torch, x: x.sum().backward(1.0),
    "no graph": lambda torch, x: x.detach().sum().backward(),
    "freed graph": lambda torch, x: [y.backward() for y in [(x * x).sum()] * 2],
    "unused input": lambda torch, x: torch.autograd.grad(x.sum(), leaf(torch)),
    "constant input": lambda torch, x: torch.autograd.grad(x.sum(), x.detach()),
    "no inputs": lambda torch, x: x.sum().backward(inputs=[]),
    "saved tensor changed": lambda torch, x: x.exp().add_(1).sum().backward(),
    "leaf changed": lambda torch, x: x.add_(1),
    "hook changes the shape": lambda torch, x: hooked(x, lambda grad: grad[:2]),
    "hook returns no tensor": lambda torch, x: hooked(x, lambda grad: 1),
    "hook on a constant": lambda torch, x: x.detach().register_hook(print),
    "accumulation hook on a result": lambda torch, x: (x * 2).register_post_accumulate_grad_hook(print),
    "NaN under detect_anomaly": with_anomalies,
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_refusals(mistake):
    both_refuse(lambda torch: MISTAKES[mistake](torch, leaf(torch)))
    assert evenflow.is_grad_enabled()
    assert not evenflow.is_anomaly_enabled()


def test_a_deep_graph_is_run_and_freed():
    x = y = leaf(evenflow, 1.0)
    first = weakref.ref((y := -y).grad_fn)
    for _ in range(99_999):
        y = -y
    y.backward()
    del y
    assert (x.grad.item(), first()) == (1, None)


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def test_saved_tensors_are_freed_as_the_pass_goes(without_collector):
    x, alive = leaf(evenflow), []
    late = x.exp().exp()
    memory, loss = weakref.ref(late._buffer), late.sum()
    del late
    x.register_hook(lambda grad: alive.append(memory() is not None))
    loss.backward(retain_graph=True)
    loss.backward()
    assert alive == [True, False]


def test_a_graph_has_no_cycles(without_collector):
    x = leaf(evenflow)
    y = x.exp()
    y.retain_grad()
    z = y.clone()
    z[1:].exp_()
    z.sum().backward(retain_graph=True)
    references = [weakref.ref(each) for each in (x, y, z, y.grad_fn, z.grad_fn)]
    del x, y, z
    assert [reference() for reference in references] == [None] * 5


def test_gradients_alias_neither_the_seed_nor_each_other():
    x, y, seed = leaf(evenflow), leaf(evenflow), evenflow.ones(3)
    middle = x + y
    middle.retain_grad()
    middle.view(3).backward(seed)
    for number, tensor in enumerate((x.grad, y.grad, middle.grad)):
        tensor.add_(number + 1)
    assert [each[0].item() for each in (seed, x.grad, y.grad, middle.grad)] == [1, 2, 3, 4]
