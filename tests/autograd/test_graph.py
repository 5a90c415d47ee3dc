"""Nodes, edges, hooks and the arguments of `grad` and `backward`, against PyTorch."""

import gc
import weakref

import pytest
from harness import agree, both_refuse

import evenflow

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def leaf(torch, *shape):
    shape = shape or (3,)
    return torch.arange(1.0, torch.Size(shape).numel() + 1).view(shape).requires_grad_()


def passing(torch, backward=lambda ctx, grad: grad):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.label = ctx.edges = ctx.hooks = ctx.backward = "the program's own"
        return x * 1

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Passing", (torch.autograd.Function,), methods).apply


def positional_arguments(torch):
    x, unused = leaf(torch), leaf(torch)
    torch.autograd.backward(x * 2, None, None, False, torch.ones(3), [x])
    return x.grad, torch.autograd.grad((x * x).sum(), [x, unused], None, True, True, False, True, False, True)


def dicts_of_inputs(torch):
    x, y = leaf(torch), leaf(torch)
    (x * y).sum().backward(inputs={"x": x})
    found = torch.autograd.grad((x * y * 2).sum(), {"b": y, "a": x})
    return x.grad, y.grad, list(found.items())


def batched_gradients(torch):
    x = leaf(torch)
    rows, unused = torch.autograd.grad(
        x * x, [x, leaf(torch)], torch.eye(2, 3), create_graph=True, allow_unused=True, is_grads_batched=True
    )
    return rows, unused, torch.autograd.grad(rows.sum(), x)


def gradient_edges(torch):
    x, edge = leaf(torch), torch.autograd.graph.get_gradient_edge
    y = passing(torch)(x * x).unbind()[1]
    torch.autograd.backward(edge(x * 5), torch.ones(3), inputs=[edge(x)])
    return x.grad, edge(y).output_nr, torch.autograd.grad(edge(y), edge(x))


def retained_gradients(torch):
    y, z = leaf(torch) * 2, leaf(torch) * 2
    y.retain_grad()
    torch.autograd.grad((y * 3).sum(), y)
    first = y.grad
    (y * z).sum().backward(inputs=[y, z])
    return first, y.grad, z.grad, z.retains_grad


def missing_gradient(torch):
    x, seen = leaf(torch), []
    y = passing(torch, lambda ctx, grad: grad + 1)(x) * 2
    y.register_hook(seen.append)
    y.grad_fn.register_hook(lambda *grads: seen.append(grads))
    passing(torch, lambda ctx, grad: None)(y).sum().backward()
    return x.grad, seen


def context_is_the_node(torch):
    x, seen = leaf(torch), []
    y = passing(torch, lambda ctx, grad: seen.append(ctx) or grad * ctx.saved_variables[0])(x)
    node = (y * 2).grad_fn.next_functions[0][0]
    node.register_prehook(lambda grads: (grads[0] * 10,))
    y.sum().backward(retain_graph=True)
    facts = node is y.grad_fn is seen[0], node.label, type(node).__name__, isinstance(node, torch.autograd.graph.Node)
    return facts, x.grad, node.apply(torch.ones(3)), repr(y)


def context_outlives_its_result(torch):
    x = leaf(torch)
    node = passing(torch)(x).grad_fn
    through = torch.autograd.grad(torch.autograd.graph.GradientEdge(node, 0), x, torch.ones(3))
    return node.next_functions[0][0].variable is x, through


def hooks_on_nodes(torch):
    x, seen = leaf(torch), []
    y = torch.ones(2, 3) * x
    accumulator = y.grad_fn.next_functions[1][0]
    y.grad_fn.metadata["note"] = 1
    y.register_hook(lambda grad: seen.append("tensor"))
    y.grad_fn.register_prehook(lambda grads: seen.append("removed")).remove()
    y.grad_fn.register_prehook(lambda grads: seen.append(grads) or (grads[0] * 2,))
    y.grad_fn.register_hook(lambda inputs, outputs: seen.append((inputs, outputs)) or (None, inputs[1] + 1))
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append("accumulated"))
    accumulator.register_hook(lambda inputs, outputs: seen.append((inputs, outputs, x.grad)))
    y.backward(torch.ones(2, 3), inputs=[x])
    return seen, y.grad_fn.metadata, type(accumulator).__name__, type(y.grad_fn).__name__


def calling_a_node(torch):
    x = leaf(torch)
    return x.sin().grad_fn(torch.ones(3)), (x * x).grad_fn(torch.ones(3))


def hook_on_several_tensors(torch):
    x, y, seen = leaf(torch), leaf(torch), []
    z, register = x * 2, torch.autograd.graph.register_multi_grad_hook
    handles = [register([x, y, z], seen.append), register([x, z], seen.append, mode="any")]
    (z * y).sum().backward(retain_graph=True)
    (z * z).sum().backward(retain_graph=True)
    (z * y).sum().backward(retain_graph=True, inputs=[y])
    for handle in handles:
        handle.remove()
    z.sum().backward()
    return seen


def what_a_pack_hook_gets(torch):
    weight, seen = torch.nn.Parameter(leaf(torch)), []

    def pack(tensor):
        seen.append((tensor is weight, tensor.requires_grad, tensor.is_leaf))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = passing(torch)(weight.sin().exp())
    (first,) = torch.autograd.grad(y.sum(), weight, create_graph=True)
    return seen, first, torch.autograd.grad(first.sum(), weight)


def writes_to_saved_tensors(torch):
    x = leaf(torch)
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        y = x.clone()
        total = (y * y).sum()
        y.sin_()
        total.backward()
    return x.grad


def queued_callback(torch):
    x, seen = leaf(torch), []
    engine = torch.autograd.Variable._execution_engine
    x.register_hook(lambda grad: engine.queue_callback(lambda: seen.append(x.grad)))
    (x * 2).sum().backward()
    return seen


def dtype_of_gradients(torch):
    found = []
    for dtype in (torch.float16, None):
        x = leaf(torch)
        x.grad_dtype = dtype
        (x * torch.ones(3, dtype=torch.float64)).sum().backward()
        x.grad = x.grad * 2
        found.append((x.grad, x.grad_dtype))
    return found, leaf(torch).grad_dtype


def write_to_a_gradient_of_mean(torch):
    x = leaf(torch, 2, 2, 3)
    (gradient,) = torch.autograd.grad(x.mean(), x)
    gradient[0, 0, 0] = 5
    return gradient, torch.autograd.grad(x.mean(2).square().sum(), x, create_graph=True)[0].view(2, -1)


def write_in_a_hook_spares_a_sibling(torch):
    x, y = leaf(torch, 2, 3), leaf(torch, 2, 5)
    other, hooked = y * 1, x * 1
    hooked.register_hook(lambda grad: grad.clamp_(-0.1, 0.1))
    (torch.nn.functional.pad(hooked, (1, 1)) + other).square().sum().backward()
    return x.grad, y.grad


def write_in_a_function(torch):
    x = leaf(torch, 2, 3)
    passing(torch, lambda ctx, grad: grad.mul_(ctx.saved_tensors[0]))(x).view(-1).mean().backward()
    return x.grad


@pytest.mark.parametrize(
    "program",
    [
        positional_arguments,
        dicts_of_inputs,
        batched_gradients,
        gradient_edges,
        retained_gradients,
        missing_gradient,
        context_is_the_node,
        context_outlives_its_result,
        hooks_on_nodes,
        calling_a_node,
        hook_on_several_tensors,
        what_a_pack_hook_gets,
        writes_to_saved_tensors,
        queued_callback,
        dtype_of_gradients,
        write_to_a_gradient_of_mean,
        write_in_a_hook_spares_a_sibling,
        write_in_a_function,
    ],
)
def test_agrees_with_pytorch(program):
    agree(program)


def with_saved_hooks(torch, x, pack, unpack):
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        (x * 1).sin().sum().backward()


def with_hooks_disabled(torch, x):
    with torch.autograd.graph.disable_saved_tensors_hooks("no"), torch.autograd.graph.save_on_cpu():
        pass


def with_node_hook(torch, x, hook):
    y = x.sin()
    y.grad_fn.register_prehook(hook)
    y.sum().backward()


def after_a_declared_write(torch, x):
    y = x.sin()
    torch.autograd.graph.increment_version([x])
    y.sum().backward()


@pytest.mark.parametrize(
    "program",
    [
        lambda torch, x: torch.autograd.grad(x.sum(), x, allow_unused=False, materialize_grads=True),
        lambda torch, x: torch.autograd.grad(x.sum(), x, [1.0]),
        lambda torch, x: torch.autograd.grad(x.sum(), x, is_grads_batched=True),
        lambda torch, x: torch.autograd.grad(x * 2, x, torch.ones(3), is_grads_batched=True),
        lambda torch, x: torch.autograd.grad([x, x], x, [torch.ones(2, 3), torch.ones(1, 3)], is_grads_batched=True),
        lambda torch, x: torch.autograd.backward(x, torch.ones(3), grad_variables=torch.ones(3)),
        lambda torch, x: torch.autograd.graph.get_gradient_edge(x.detach()),
        lambda torch, x: torch.autograd.graph.register_multi_grad_hook([x], print, mode="some"),
        lambda torch, x: torch.autograd.Variable._execution_engine.queue_callback(print),
        lambda torch, x: with_saved_hooks(torch, x, lambda tensor: tensor.mul_(2), lambda tensor: tensor),
        lambda torch, x: with_saved_hooks(torch, x, lambda tensor: tensor, lambda tensor: 3),
        lambda torch, x: with_node_hook(torch, x, lambda grads: grads[0]),
        lambda torch, x: with_node_hook(torch, x, lambda grads: grads * 2),
        lambda torch, x: with_node_hook(torch, x, lambda grads: (grads[0].double(),)),
        lambda torch, x: (x * 2).grad_dtype,
        lambda torch, x: setattr(x, "grad_dtype", 3),
        lambda torch, x: (x.sum().backward(), setattr(x, "grad_dtype", torch.float64)),
        with_hooks_disabled,
        after_a_declared_write,
    ],
)
def test_both_refuse(program):
    both_refuse(lambda torch: program(torch, leaf(torch)))


def test_a_hook_on_several_tensors_keeps_nothing_alive():
    x = leaf(evenflow)
    y = x * 2
    evenflow.autograd.graph.register_multi_grad_hook([x, y], len)
    y.sum().backward()
    references = [weakref.ref(x), weakref.ref(y.grad_fn)]
    gc.disable()
    try:
        del x, y
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_a_pass_that_nothing_observes_copies_no_gradient(monkeypatch):
    x, copies = leaf(evenflow), []
    y, clone = (x * 2).mean(), evenflow.Tensor.clone
    monkeypatch.setattr(evenflow.Tensor, "clone", lambda tensor: copies.append(tensor) or clone(tensor))
    y.backward(retain_graph=True)
    assert not copies
    evenflow.autograd.grad(y, x)
    assert len(copies) == 1
