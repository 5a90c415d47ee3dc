"""Functions that users write, against the same classes in PyTorch."""

import gc
import weakref

import pytest
from harness import agree, both_refuse

import evenflow


def leaf(torch):
    return torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64, requires_grad=True)


def defined(torch, forward, backward, **more):
    methods = {name: staticmethod(each) for name, each in {"forward": forward, "backward": backward, **more}.items()}
    return type("Custom", (torch.autograd.Function,), methods).apply


def saving(ctx, *tensors):
    ctx.save_for_backward(*tensors)
    return tensors[0]


def exponential(torch, wrap=lambda backward: backward):
    return defined(torch, lambda ctx, x: saving(ctx, x.exp()), wrap(lambda ctx, grad: grad * ctx.saved_tensors[0]))


def mixed_arguments(torch):
    seen = []

    def forward(ctx, x, factor, y):
        ctx.save_for_backward(x, None, y)
        ctx.label = factor
        seen.append((ctx.needs_input_grad, torch.is_grad_enabled()))
        return x * y * factor

    def backward(ctx, grad):
        first, nothing, second = ctx.saved_tensors
        seen.append((first is x, nothing, second.requires_grad, torch.is_grad_enabled()))
        return (grad * second * ctx.label).expand(2, 3).float(), None, None, None

    x = leaf(torch)
    result = defined(torch, forward, backward)(x, 3, x.detach())
    result.sum().backward()
    return result, x.grad, seen, result.grad_fn.name()


def separate_context(torch):
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]

    scaled = defined(
        torch, lambda x, factor=2: x * factor, lambda ctx, grad: (grad * ctx.factor, None), setup_context=setup_context
    )
    x = leaf(torch)
    (scaled(x) + scaled(x, factor=5)).sum().backward()
    return x.grad


def several_outputs(torch):
    seen = []
    for materializes in (True, False):

        def forward(ctx, x, materializes=materializes):
            constant = x * 4
            ctx.mark_non_differentiable(constant)
            ctx.set_materialize_grads(materializes)
            return x * 2, "text", x * 3, constant, x.long()

        outputs = defined(torch, forward, lambda ctx, *grads: seen.append(grads))(leaf(torch))
        outputs[2].sum().backward()
    return outputs, seen


def second_derivative(torch):
    x = leaf(torch)
    (first,) = torch.autograd.grad(exponential(torch)(x * x).sum(), x, create_graph=True)
    return first, torch.autograd.grad(first.sum(), x)


def doubling(torch):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    return defined(torch, forward, lambda ctx, grad: grad * 7)


def in_place(torch):
    x = leaf(torch)
    y = x * 1
    same = doubling(torch)(y) is y
    doubling(torch)(y[1:])
    y.sum().backward()
    return same, y, x.grad


def reversal(torch):
    return defined(torch, lambda ctx, x: x, lambda ctx, grad: -grad)


def returns_its_input(torch):
    x = leaf(torch)
    y = reversal(torch)(x)
    y.sum().backward()
    with torch.no_grad():
        unrecorded = exponential(torch)(x)
    return y is x, x.is_leaf, x.grad, unrecorded


@pytest.mark.parametrize(
    "program", [mixed_arguments, separate_context, several_outputs, second_derivative, in_place, returns_its_input]
)
def test_answers(program):
    agree(program, strides=False)


def answering(answer):
    return lambda torch, x: defined(torch, lambda ctx, x, n: x * n, lambda ctx, g: answer(g))(x, 2).sum().backward()


def differentiated_twice(torch, x):
    y = exponential(torch, torch.autograd.function.once_differentiable)(x)
    torch.autograd.grad((y * y).sum(), x, create_graph=True)[0].sum().backward()


MISTAKES = {
    "too few gradients": answering(lambda grad: grad),
    "too many gradients": answering(lambda grad: (grad, None, grad)),
    "gradient of a number": answering(lambda grad: (grad, grad)),
    "gradient of another shape": answering(lambda grad: (grad[:2], None)),
    "gradient that is no tensor": answering(lambda grad: (1.0, None)),
    "saving a number": lambda torch, x: defined(torch, lambda ctx, x: saving(ctx, x * 2, 1), None)(x),
    "saved tensor changed": lambda torch, x: exponential(torch)(x).add_(1).sum().backward(),
    "freed graph": lambda torch, x: [y.backward() for y in [exponential(torch)(x).sum()] * 2],
    "dirty leaf": lambda torch, x: doubling(torch)(x),
    "dirty tensor kept back": lambda torch, x: defined(torch, lambda ctx, x: ctx.mark_dirty(x) or x * 2, None)(x * 1),
    "returned input changed": lambda torch, x: reversal(torch)(x * 1).add_(1),
    "once_differentiable": differentiated_twice,
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_refusals(mistake):
    both_refuse(lambda torch: MISTAKES[mistake](torch, leaf(torch)))


def test_a_saved_output_forms_no_cycle():
    gc.disable()
    try:
        y = exponential(evenflow)(leaf(evenflow))
        references = [weakref.ref(y), weakref.ref(y.grad_fn)]
        del y
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("check", ["gradcheck", "gradgradcheck"])
def test_checks_tell_right_from_wrong(check):
    def program(torch):
        square = defined(torch, lambda ctx, x: saving(ctx, x) * x, lambda ctx, g: 2 * g * ctx.saved_tensors[0].detach())
        functions = [
            exponential(torch),
            square,
            reversal(torch),
            lambda x: (x.t() * x, x.long()),
            lambda x: x.detach() * x,
        ]
        x = leaf(torch)
        return [getattr(torch.autograd, check)(each, x, raise_exception=False) for each in functions], x

    agree(program)


def test_gradcheck_raises():
    both_refuse(lambda torch: torch.autograd.gradcheck(reversal(torch), (leaf(torch),)))
    both_refuse(lambda torch: torch.autograd.gradcheck(torch.exp, torch.ones(2)))


@pytest.mark.parametrize("create_graph", [False, True])
def test_functional_derivatives(create_graph):
    def program(torch):
        x, y, functional = leaf(torch), leaf(torch).detach().view(3, 1), torch.autograd.functional
        return (
            functional.jacobian(lambda a, b: (a * b.exp(), a.exp().sum()), (x, y), create_graph)[0],
            functional.jacobian(lambda a, b: a * a, (x, y)),
            functional.hessian(lambda a: (a.exp() * a.sum()).sum(), x, create_graph),
            functional.hessian(lambda a, b: (a * a * b).sum(), (x, y)),
            functional.vjp(torch.exp, x, x.detach(), create_graph),
        )

    agree(program, strides=False)
    both_refuse(lambda torch: torch.autograd.functional.jacobian(lambda a, b: a, (leaf(torch),) * 2, strict=True))


def test_variable():
    def program(torch):
        x, variable = leaf(torch), torch.autograd.Variable
        return variable(x), variable(x * 2, requires_grad=True).is_leaf, isinstance(x, variable)

    agree(program)
