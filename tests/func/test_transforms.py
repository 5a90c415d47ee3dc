"""`func`, `forward_ad` and their compositions, against PyTorch."""

import pytest
from harness import agree, both_refuse

import evenflow


def wave(library, *shape, phase=0.0):
    return (library.arange(float(library.Size(shape).numel()), dtype=library.float64) + phase).sin().view(shape)


def curved(x):
    return (x.sin() * x.flip(0)).cumsum(0).tanh()


def network(library):
    library.manual_seed(0)
    nn = library.nn
    return nn.Sequential(nn.Conv1d(2, 3, 2), nn.GELU(), nn.Flatten(), nn.LayerNorm(9), nn.Linear(9, 4)).double()


def per_sample_gradients(library, func):
    model = network(library)

    def loss(weights, x, y):
        return library.nn.functional.cross_entropy(func.functional_call(model, weights, x[None]), y[None])

    batch = wave(library, 5, 2, 4), library.arange(5) % 4
    return list(func.vmap(func.grad(loss), (None, 0, 0))(dict(model.named_parameters()), *batch).values())


def ensemble(library, func):
    models = [network(library), network(library)]
    models[1][-1].bias.data += 1
    state = func.stack_module_state(models)
    result = func.vmap(lambda state, x: func.functional_call(models[0], state, x), (0, None))(
        state, wave(library, 3, 2, 4)
    )
    result.square().sum().backward()
    return result, [each.grad for each in state[0].values()]


def gradient_step_is_differentiated(library, func):
    weight = wave(library, 3).requires_grad_()
    adapted = weight - 0.1 * func.grad(lambda w: curved(w).sum())(weight)
    return library.autograd.grad(adapted.square().sum(), weight)


def written_in_place(library, func):
    def function(x):
        result = x.new_zeros(2, 3)
        result[0] = x
        result.T[1].add_(x[:2]).mul_(2)
        result.unbind()[1].clamp_(min=0)
        return result

    return func.vmap(function)(wave(library, 4, 3))


def custom_function(library, func):
    class Cube(library.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x**3)
        backward = staticmethod(lambda ctx, grad: 3 * ctx.saved_tensors[0] ** 2 * grad)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))

    return func.vmap(func.grad(func.grad(Cube.apply)))(wave(library, 3))


def dual_tensors(library, func):
    ad, model = library.autograd.forward_ad, network(library)
    with library.no_grad(), ad.dual_level():
        dual = ad.make_dual(wave(library, 1, 2, 4), wave(library, 1, 2, 4, phase=1))
        return *ad.unpack_dual(model(dual)), ad.unpack_dual(wave(library, 2)).tangent


def vectorised_autograd(library, func):
    x = wave(library, 3).requires_grad_()
    y = curved(x)
    return func.vmap(lambda v: library.autograd.grad(y, x, v, retain_graph=True))(wave(library, 2, 3))


def tied_weights(library, func):
    first, second = (library.nn.Linear(2, 2, bias=False).double() for _ in range(2))
    second.weight = before = first.weight
    result = func.functional_call(
        library.nn.Sequential(first, second), {"0.weight": wave(library, 2, 2)}, wave(library, 2)
    )
    return result, first.weight is second.weight is before


def batch_statistics(library, func):
    layer = func.replace_all_batch_norm_modules_(library.nn.BatchNorm1d(2).double())
    return func.vmap(layer)(wave(library, 3, 4, 2))


PROGRAMS = {
    "dims": lambda t, f: f.vmap(lambda a, b: {"x": a["k"] * b, "y": b}, ({"k": 1}, None), {"x": -1, "y": None})(
        {"k": wave(t, 2, 3)}, wave(t, 2)
    )["x"],
    "nested": lambda t, f: f.vmap(f.vmap(t.dot, (None, 0)), (0, None))(wave(t, 2, 3), wave(t, 4, 3)),
    "chunks": lambda t, f: t.vmap(curved, 1, 1, chunk_size=2)(wave(t, 3, 5)),
    "constant": lambda t, f: f.vmap(lambda x: t.ones(2))(wave(t, 3)),
    "promotion": lambda t, f: f.vmap(lambda x: x * t.ones(2))(wave(t, 3)),
    "lookup": lambda t, f: f.vmap(lambda x, i: (x[i], wave(t, 3, 2)[i]))(wave(t, 2, 3), t.tensor([[0, 2], [1, 1]])),
    "grad": lambda t, f: f.grad(lambda a, b: ((a * curved(b)).sum(), b), (1, 0), True)(wave(t, 3), wave(t, 3, phase=2)),
    "value": lambda t, f: f.grad_and_value(lambda a, unused: a.exp().sum(), (0, 1))(wave(t, 3), wave(t, 2)),
    "under no_grad": lambda t, f: t.no_grad()(f.grad(f.grad(t.sin)))(wave(t)),
    "grad of vmap": lambda t, f: f.grad(lambda x: f.vmap(curved)(x).sum())(wave(t, 2, 3)),
    "vjp": lambda t, f: f.vjp(lambda a, b: [curved(a), a * b], wave(t, 3), wave(t, 1))[1]([wave(t, 3), wave(t, 3)]),
    "jvp": lambda t, f: f.jvp(
        lambda a, b: (curved(a) * b, t.ones(1)), (wave(t, 3), wave(t)), (wave(t, 3, phase=1), wave(t, phase=2))
    ),
    "jvp of jvp": lambda t, f: f.jvp(lambda x: f.jvp(curved, (x,), (x,))[1], (wave(t, 3),), (wave(t, 3, phase=1),)),
    "linearize": lambda t, f: f.linearize(curved, wave(t, 3))[1](wave(t, 3, phase=1)),
    "jacrev": lambda t, f: f.jacrev(lambda a, b: ((curved(a) @ b, b), a), (0, 1), has_aux=True)(
        wave(t, 2, 3), wave(t, 3)
    ),
    "jacfwd": lambda t, f: f.jacfwd(lambda a, b: ((curved(a) @ b, b), a), (0, 1), True)(wave(t, 2, 3), wave(t, 3)),
    "batched jacobians": lambda t, f: [f.vmap(jac(curved))(wave(t, 2, 3)) for jac in (f.jacrev, f.jacfwd)],
    "hessians": lambda t, f: [
        h(wave(t, 3)) for h in (f.hessian(curved), f.jacrev(f.jacfwd(curved)), f.jacrev(f.jacrev(curved)))
    ],
    "rearrange": lambda t, f: f.rearrange(wave(t, 2, 6, 1, 2, 3), "b (h d) 1 ... -> h (...) () (d b)", h=3),
    "functionalize": lambda t, f: f.functionalize(lambda x: x.clone().add_(1))(wave(t, 2)),
    "jvp, hvp, vhp": lambda t, f: [
        product(lambda x: curved(x).sum(), wave(t, 3), wave(t, 3, phase=1))
        for product in (t.autograd.functional.jvp, t.autograd.functional.hvp, t.autograd.functional.vhp)
    ],
} | {
    each.__name__: each
    for each in (
        per_sample_gradients,
        ensemble,
        gradient_step_is_differentiated,
        written_in_place,
        custom_function,
        dual_tensors,
        vectorised_autograd,
        tied_weights,
        batch_statistics,
    )
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    agree(lambda library: PROGRAMS[name](library, library.func), strides=False)


REFUSED = {
    "sizes": lambda t, f: f.vmap(t.add)(wave(t, 2), wave(t, 3)),
    "structure": lambda t, f: f.vmap(t.add, (0,))(wave(t, 2), wave(t, 2)),
    "no tensor": lambda t, f: f.vmap(lambda x: 1)(wave(t, 2)),
    "item": lambda t, f: f.vmap(lambda x: x * x.item())(wave(t, 2)),
    "branch": lambda t, f: f.vmap(lambda x: x if x > 0 else -x)(wave(t, 2)),
    "write to shared": lambda t, f: f.vmap(wave(t, 3).add_)(wave(t, 2, 3)),
    "running statistics": lambda t, f: f.vmap(t.nn.BatchNorm1d(2).double())(wave(t, 3, 4, 2)),
    "random": lambda t, f: f.vmap(lambda x: x + t.rand(()))(wave(t, 2)),
    "dropout": lambda t, f: f.vmap(t.nn.Dropout())(wave(t, 2)),
    "batch dimension": lambda t, f: f.vmap(lambda x: x.sum(-2))(wave(t, 2, 3)),
    "backward": lambda t, f: f.vmap(lambda x: x.backward())(wave(t, 2).requires_grad_()),
    "no scalar": lambda t, f: f.grad(curved)(wave(t, 2)),
    "tangent": lambda t, f: f.jvp(curved, (wave(t, 2),), (wave(t, 3),)),
    "strict": lambda t, f: f.functional_call(network(t), {}, wave(t, 1, 2, 4), strict=True),
    "pattern": lambda t, f: f.rearrange(wave(t, 2, 3), "a b -> a"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal(name):
    both_refuse(lambda library: REFUSED[name](library, library.func))


@pytest.mark.parametrize(("randomness", "distinct"), [("same", 1), ("different", 3)])
def test_randomness(randomness, distinct):
    def noisy(x):
        return evenflow.rand(40), evenflow.randn_like(x), evenflow.nn.functional.dropout(x)

    for batch in evenflow.vmap(noisy, randomness=randomness, chunk_size=2)(evenflow.ones(3, 40)):
        assert len(set(map(tuple, batch.tolist()))) == distinct


def test_cond_chooses_for_each_sample():
    def absolute(x):
        return evenflow.cond(x > 0, lambda x: x, evenflow.neg, (x,))

    values = evenflow.tensor([-1.0, 2.0])
    assert evenflow.vmap(absolute)(values).tolist() == [absolute(each).item() for each in values] == [1, 2]
    assert evenflow.vmap(lambda x: evenflow.func.debug_unwrap(x).sum())(values).tolist() == [1, 1]


def test_a_recurrent_layer_is_looped():
    layer, batch = evenflow.nn.GRU(2, 3).double(), wave(evenflow, 4, 5, 2)
    evenflow.testing.assert_close(evenflow.vmap(layer)(batch)[0], evenflow.stack([layer(each)[0] for each in batch]))


def cube_function(library):
    class Cube(library.autograd.Function):
        forward = staticmethod(lambda x: x**3)
        backward = jvp = staticmethod(lambda ctx, grad: grad * 3 * ctx.saved_tensors[0] ** 2)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs, None)

    return Cube


def test_forward_mode_follows_a_custom_function():
    def program(library):
        cube, x, forward_ad = cube_function(library).apply, library.arange(3.0), library.autograd.forward_ad
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(cube(forward_ad.make_dual(x, x + 1))).tangent
        return tangent, library.func.jvp(lambda x: cube(cube(x).sin()), (x,), (x + 1,))

    agree(program)


def test_only_tensors_are_saved_for_forward():
    both_refuse(lambda library: library.autograd.function.FunctionCtx().save_for_forward(1), AssertionError)


def test_forward_mode_refuses_what_it_cannot_follow():
    class ThroughNumpy(evenflow.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: evenflow.from_numpy(2 * grad.detach().numpy()))

    for function in (evenflow.no_grad()(evenflow.sin), ThroughNumpy.apply):
        with pytest.raises(NotImplementedError, match=r"forward.mode"):
            evenflow.func.jvp(function, (evenflow.ones(2),), (evenflow.ones(2),))


def test_a_write_through_a_looped_view_is_refused():
    with pytest.raises(NotImplementedError, match="writes through a view"):
        evenflow.vmap(lambda x: x.as_strided([2], [2])[1:].zero_())(evenflow.ones(2, 3))
