import copy
import importlib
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
    ("Adamax", {"weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0.5}),
    ("RAdam", {"betas": (0.9, 0.99), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("ASGD", {"lambd": 0.1, "t0": 1, "weight_decay": 0.1}),
    ("Rprop", {"step_sizes": (0.01, 0.11), "maximize": True}),
    ("Adafactor", {"weight_decay": 0.1, "d": 1.1, "maximize": True}),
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


@pytest.mark.parametrize("name", [*dict(OPTIMIZERS), "LBFGS", "Muon"])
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
        lambda t, p: t.optim.Adam([p], t.ones(2)),
        lambda t, p: t.optim.Rprop([p], etas=(1, 2)),
        lambda t, p: t.optim.Adafactor([p], d=0.5),
        lambda t, p: t.optim.Muon([p]),
        lambda t, p: t.optim.LBFGS([{"params": p}, {"params": t.ones(1)}]),
        lambda t, p: t._foreach_add([p], [p, p]),
        lambda t, p: t._foreach_neg([]),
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


@pytest.mark.parametrize(("name", "settings"), [("SGD", {"momentum": 0.9}), ("Adam", {}), ("NAdam", {})])
@pytest.mark.filterwarnings("ignore")
def test_a_parameter_listed_twice_and_state_shared_by_loading(name, settings):
    def program(t):
        p, q = t.zeros(2, requires_grad=True), t.zeros(2, requires_grad=True)
        p.grad, q.grad = t.ones(2), -t.ones(2)
        first, second = (getattr(t.optim, name)([each, each], 0.1, **settings) for each in (p, q))
        first.step()
        second.load_state_dict(first.state_dict())
        second.step()
        return p, q, flattened(first)

    agree(program, slack=4)


@pytest.mark.parametrize("name", ["Adagrad", "AdamW", "NAdam", "Adafactor"])
@pytest.mark.parametrize(("writer", "reader"), [(torch, evenflow), (evenflow, torch)], ids=["in", "out"])
def test_a_whole_optimizer_opens_in_the_other_library(name, writer, reader):
    run = made(writer, name, {})
    train(writer, *run, 1)
    writer.save(run, file := io.BytesIO())
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    ends = {writer: train(writer, *run, 2), reader: train(reader, *loaded, 2)}
    assert_same(ends[evenflow], ends[torch], slack=4)


def test_state_dict_hooks_and_global_hooks():
    def program(t):
        optimizer, events = t.optim.SGD([t.ones(1, requires_grad=True)]), []
        optimizer.register_state_dict_pre_hook(lambda _: events.append("saving"))
        optimizer.register_state_dict_post_hook(lambda _, state: {"inner": state})
        optimizer.register_load_state_dict_pre_hook(lambda _, state: state.pop("inner"))
        optimizer.register_load_state_dict_post_hook(lambda _: events.append("second"))
        optimizer.register_load_state_dict_post_hook(lambda _: events.append("first"), prepend=True)
        optimizer.load_state_dict(state := optimizer.state_dict())
        hooks = importlib.import_module(f"{t.__name__}.optim.optimizer")
        with (
            hooks.register_optimizer_step_pre_hook(lambda *_: events.append("before all")),
            hooks.register_optimizer_step_post_hook(lambda *_: events.append("after all")),
            optimizer.register_step_post_hook(lambda *_: events.append("after")),
        ):
            optimizer.step()
        optimizer.step()
        return events, list(state)

    agree(program)


def test_hooks_run_once_when_a_subclass_calls_its_base():
    class Logged(evenflow.optim.SGD):
        def step(self):
            super().step()

    params, events = [evenflow.ones(1, requires_grad=True)], []
    evenflow.optim.SGD(params)
    optimizer = Logged(params)
    optimizer.register_step_pre_hook(lambda *_: events.append(1))
    optimizer.step()
    assert events == [1]


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
@pytest.mark.parametrize("settings", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}])
def test_muon(shape, settings):
    def program(t):
        t.manual_seed(0)
        param = t.ones(shape, requires_grad=True)
        optimizer = t.optim.Muon([param], 0.1, **settings)
        for _ in range(2):
            param.grad = t.randn(shape)
            optimizer.step()
        return param.flatten().tolist()

    assert program(evenflow) == pytest.approx(program(torch), abs=0.01)  # the iteration is in bfloat16


def rosenbrock(t, settings, state=None, start=(-1.5, 2.0, 0.5)):
    """The optimizer after two steps, and each point that it tried."""
    point, tried = t.tensor(start, dtype=t.float64, requires_grad=True), []
    optimizer = t.optim.LBFGS([point, t.ones(1, 2, dtype=t.float64, requires_grad=True)], **settings)
    if state:
        optimizer.load_state_dict(state)

    def closure():
        optimizer.zero_grad()
        tried.extend(point.tolist())
        loss = (100 * (point[1:] - point[:-1] ** 2) ** 2 + (1 - point[:-1]) ** 2).sum()
        loss.backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(2)]
    return optimizer, [*tried, *losses, optimizer.state[point]["n_iter"], optimizer.state[point]["func_evals"]]


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.5, "max_iter": 8, "history_size": 3},
        {"line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe", "lr": 0.001, "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "lr": 50, "max_iter": 9, "max_eval": 14},
    ],
)
def test_lbfgs_tries_the_same_points(settings):
    assert rosenbrock(evenflow, settings)[1] == pytest.approx(rosenbrock(torch, settings)[1], rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("writer", [torch, evenflow])
def test_lbfgs_resumes_in_either_library(writer):
    first, _ = rosenbrock(writer, {"lr": 0.5, "max_iter": 3})
    writer.save((first.state_dict(), first.param_groups[0]["params"][0].tolist()), file := io.BytesIO())
    ours, theirs = (rosenbrock(t, {}, *t.load(io.BytesIO(file.getvalue())))[1] for t in (evenflow, torch))
    assert ours == pytest.approx(theirs)


def test_swapping_in_parameters_and_state():
    def program(t):
        params, optimizer = made(t, "Adam", {})
        train(t, params, optimizer, 1)
        others, state = copy.deepcopy(params), copy.deepcopy(optimizer.state_dict())
        state["param_groups"][0]["lr"] = 0.5
        with t.optim.swap_in_optimizer_params_and_state(optimizer, dict(zip("abc", others, strict=True)), state):
            train(t, others, optimizer, 2)
        return params, others, state["state"][0]["exp_avg"], flattened(optimizer)

    agree(program, slack=4)


DEVICES = {torch: "cpu", evenflow: "numpy"}  # it compiles nothing, and the ops have their own tests
FOREACH_ARGUMENTS = {
    "add sub": lambda t, xs: [[2], [xs], [[1, 2]]],
    "mul div pow clamp_min clamp_max maximum minimum": lambda t, xs: [[0.5], [xs], [[0.5, 2]]],
    "addcmul addcdiv": lambda t, xs: [[xs, xs], [xs, xs, 2], [xs, xs, [2, 3]], [xs, xs, t.tensor([2.0, 3.0])]],
    "lerp": lambda t, xs: [[xs, 0.2], [xs, xs], [xs, [0.1, 0.9]]],
    "copy mm": lambda t, xs: [[xs]],
    "norm powsum": lambda t, xs: [[], [3]],
}


def test_foreach_functions():
    def program(t):
        t.manual_seed(0)
        first, second = ([t.rand(size, size).to(DEVICES[t]) for size in (2, 3)] for _ in range(2))
        results = [t._foreach_add(first, second, alpha=2), t._foreach_pow(2, first)]
        for name in (name for name in dir(torch) if name.startswith("_foreach_")):
            stem = name.removeprefix("_foreach_").rstrip("_")
            forms = next((each(t, second) for names, each in FOREACH_ARGUMENTS.items() if stem in names.split()), [[]])
            for arguments in forms:
                inputs = [each.clone() for each in first]
                results.append((name, getattr(t, name)(inputs, *arguments), inputs))
        return results

    agree(program, slack=4)
