import copy
import inspect
import io

import pytest
import torch
from harness import agree, assert_same, both_refuse

import evenflow

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "foreach": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {"weight_decay": 0.3, "fused": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
]


def made(t, name, settings, device="cpu"):
    t.manual_seed(0)
    params = [t.nn.Parameter(t.randn(shape).to(device)) for shape in ((5, 7), (35,), (2,))]
    return params, getattr(t.optim, name)([{"params": params[0], "lr": 0.03}, {"params": params[1:]}], 0.1, **settings)


def train(t, params, optimizer, seed):
    def closure():
        optimizer.zero_grad()
        for param in params[:2]:  # the last gets no gradient
            param.grad = t.randn(param.shape).to(param.device)
        return t.is_grad_enabled()

    t.manual_seed(seed)
    with t.no_grad():
        return [optimizer.step(closure) for _ in range(4)], params


def flattened(optimizer):
    saved = optimizer.state_dict()
    return [sorted(group.items()) for group in saved["param_groups"]], [
        (number, list(state.items())) for number, state in saved["state"].items()
    ]


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_steps_and_state(name, settings, device):
    def program(t):
        params, optimizer = made(t, name, settings, device if t is evenflow else "cpu")
        return train(t, params, optimizer, 1), flattened(optimizer), repr(copy.deepcopy(optimizer))

    agree(program, slack=4)


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
@pytest.mark.parametrize(("writer", "reader"), [(torch, evenflow), (evenflow, torch)], ids=["in", "out"])
def test_training_resumes_in_the_other_library(name, settings, writer, reader):
    params, optimizer = made(writer, name, settings)
    train(writer, params, optimizer, 1)
    file = io.BytesIO()
    writer.save((params, optimizer.state_dict()), file)
    loaded, state = reader.load(io.BytesIO(file.getvalue()))
    resumed = getattr(reader.optim, name)([{"params": loaded[:1]}, {"params": loaded[1:]}])
    resumed.load_state_dict(state)
    ends = {writer: train(writer, params, optimizer, 2), reader: train(reader, loaded, resumed, 2)}
    assert_same(ends[evenflow], ends[torch], slack=4)


@pytest.mark.parametrize("name", sorted(dict(OPTIMIZERS)))
def test_signature(name):
    def described(t):
        parameters = inspect.signature(getattr(t.optim, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert described(evenflow) == described(torch)


def test_a_step_counts_as_a_write():
    def program(t):
        params, optimizer = made(t, "SGD", {})
        loss = params[0].pow(2).sum()
        train(t, params, optimizer, 1)
        loss.backward()

    both_refuse(program)


def test_named_parameters_hooks_and_a_tensor_rate():
    def program(t):
        t.manual_seed(0)
        layer, events = t.nn.Linear(2, 2), []
        optimizer = t.optim.SGD(layer.named_parameters(), t.tensor(0.5))
        optimizer.register_step_pre_hook(lambda _, args, kwargs: events.append(layer.bias.clone()))
        optimizer.register_step_post_hook(lambda _, args, kwargs: events.append(layer.bias.clone()))
        layer.bias.sum().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return events, layer.bias.grad, flattened(optimizer)

    agree(program)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t, p: t.optim.SGD([]),
        lambda t, p: t.optim.SGD(p),
        lambda t, p: t.optim.SGD([1]),
        lambda t, p: t.optim.SGD([p * 2]),
        lambda t, p: t.optim.SGD([{"params": p}, {"params": p}]),
        lambda t, p: t.optim.SGD([p], nesterov=True),
        lambda t, p: t.optim.Adam([p], -1),
        lambda t, p: t.optim.AdamW([p], betas=(0.9, 1.0)),
        lambda t, p: t.optim.Adadelta([p], rho=2),
        lambda t, p: t.optim.SGD([p]).load_state_dict({"state": {}, "param_groups": [{"params": [0, 1]}]}),
    ],
)
def test_misuse_raises_in_the_same_class(misuse):
    both_refuse(lambda t: misuse(t, t.ones(2, requires_grad=True)))


def test_hooks_and_a_trainer_may_both_wrap_step():
    def program(t):
        optimizer, events = t.optim.SGD([t.ones(1, requires_grad=True)]), []
        optimizer.step = lambda step=optimizer.step: events.append("inner") or step()
        optimizer.register_step_post_hook(lambda *_: events.append("first"))
        optimizer.step = lambda step=optimizer.step: events.append("outer") or step()
        optimizer.register_step_post_hook(lambda *_: events.append("second"))
        optimizer.step()
        return events

    agree(program)


def test_converting_a_model_after_a_step_is_refused():
    model = evenflow.nn.Linear(2, 2)
    optimizer = evenflow.optim.Adam(model.parameters())
    model(evenflow.ones(2)).sum().backward()
    optimizer.step()
    model.double()
    with pytest.raises(RuntimeError, match="convert the model before the first step"):
        optimizer.step()
