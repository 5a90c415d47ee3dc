import copy
import pickle
from collections import OrderedDict

import pytest
from harness import agree, both_refuse

import evenflow


def model(t):
    nn = t.nn
    t.manual_seed(0)
    net = nn.Sequential(OrderedDict(first=nn.Linear(3, 3), norm=nn.BatchNorm1d(3), last=nn.Linear(3, 3)))
    net.last.weight = net.first.weight
    net.again = net.first
    net.register_buffer("scratch", t.ones(2), persistent=False)
    net.kept = nn.Buffer(t.arange(2))
    net.register_parameter("absent", None)
    net.gain = nn.Parameter(t.ones(1), requires_grad=False)
    return net


def members(net):
    named = net.named_parameters, net.named_buffers, net.named_modules
    names = [[name for name, _ in each(remove_duplicate=once)] for each in named for once in (True, False)]
    state = net.state_dict()
    return names, repr(net), list(state.items()), dict(state._metadata), list(net.parameters(recurse=False))


def test_members_and_state():
    agree(lambda t: members(model(t)))


def test_assignment_moves_a_name_between_tables():
    def program(t):
        net = model(t)
        net.scratch, net.kept, net.gain = t.zeros(1), t.nn.Parameter(t.ones(1)), None
        net.plain = 1
        net.plain = t.nn.ReLU()
        del net.norm
        net.set_submodule("first.inner", t.nn.Tanh())
        return members(net), net.get_parameter("last.bias"), net.get_buffer("scratch"), "first" in dir(net)

    agree(program)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_keep_ties_and_share_nothing(duplicate):
    def program(t):
        net = model(t)
        twin = duplicate(net)
        net.first.weight.data.zero_()
        return members(twin), twin.last.weight is twin.first.weight, type(twin.gain).__name__

    agree(program)


@pytest.mark.parametrize("assign", [False, True])
def test_loading(assign):
    def program(t):
        net = model(t)
        before = net.first.bias
        state = {key: value.double() + 1 for key, value in net.state_dict().items() if "batches" not in key}
        del state["last.bias"]
        keys = net.load_state_dict(state | {"norm.odd": 1, "odd.one": 2, "scratch": 3}, strict=False, assign=assign)
        return repr(keys), members(net), net.first.bias is before, net.gain.requires_grad

    agree(program)


def test_a_failed_load_names_every_fault():
    net = model(evenflow)
    state = net.state_dict() | {"odd": 1, "gain": evenflow.ones(2, 5)}
    del state["last.bias"]
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*last\.bias.*Unexpected.*odd.*gain.*\[2, 5\].*\[1\]"):
        net.load_state_dict(state)


def test_state_hooks_and_extra_state():
    def program(t):
        class Tagged(t.nn.Linear):
            def get_extra_state(self):
                return "saved"

            def set_extra_state(self, state):
                events.append(state)

        net, events = t.nn.Sequential(Tagged(1, 1)), []
        net[0].register_state_dict_pre_hook(lambda module, *rest: events.append(rest))
        net[0].register_state_dict_post_hook(lambda _, state, prefix, meta: state.update(old=state.pop("0.bias")))
        net._register_load_state_dict_pre_hook(lambda state, *rest: state.update({"0.bias": state.pop("old")}))
        net.register_load_state_dict_post_hook(lambda module, keys: events.append(repr(keys)))
        state = net.state_dict()
        net.load_state_dict(state)
        return list(state), events

    agree(program)


def test_conversions_keep_parameters_and_reach_gradients():
    def program(t):
        t.manual_seed(0)
        net = t.nn.Sequential(t.nn.Conv2d(2, 3, 2), t.nn.BatchNorm2d(3))
        weight = net[0].weight
        weight.grad = t.ones_like(weight)
        net.to("cpu", t.float64, memory_format=t.channels_last).eval().requires_grad_(False)
        net.zero_grad(set_to_none=False)
        return members(net), net[0].weight is weight, weight.grad, net[1].training

    agree(program)


def test_forward_hooks():
    def program(t):
        layer, events = t.nn.Tanh(), []
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
        layer.register_forward_pre_hook(
            lambda _, args, kwargs: ((args[0] * 2,), kwargs), with_kwargs=True, prepend=True
        )
        layer.register_forward_hook(lambda module, args, output: events.append(output), always_call=True)
        with layer.register_forward_hook(lambda module, args, kwargs, output: -output, with_kwargs=True):
            events.append(layer(t.ones(2)))
        with pytest.raises(TypeError):
            layer(t.ones(2), odd=1)
        return events, copy.deepcopy(layer)(t.ones(2))

    agree(program)


@pytest.mark.parametrize("tracked", [True, False])
def test_backward_hooks(tracked):
    def program(t):
        t.manual_seed(0)
        layer, events = t.nn.Linear(3, 3), []
        layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 2,))
        layer.register_full_backward_hook(lambda module, *grads: events.append(grads))
        layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] + 1,) if tracked else None)
        x = t.randn(2, 3, requires_grad=tracked)
        layer(x).pow(2).sum().backward()
        return events, x.grad, layer.weight.grad

    agree(program)


def test_the_older_backward_hook_allows_a_write_to_the_output():
    def program(t):
        t.manual_seed(0)
        net, events = t.nn.Sequential(t.nn.ReLU(), t.nn.Linear(3, 3), t.nn.ReLU(inplace=True)), []
        net[0].register_backward_hook(lambda module, inputs, outputs: (inputs[0].clamp(min=0),))
        net[1].register_backward_hook(lambda module, inputs, outputs: events.append(outputs))
        net(x := t.randn(4, 3, requires_grad=True)).sum().backward()
        with pytest.raises(RuntimeError):
            net[0].register_full_backward_hook(print)
        return events, x.grad

    agree(program)


def test_a_model_may_use_any_private_name():
    def program(t):
        net = model(t)
        net._table = net._register = net._member = net._overrides = None
        net.extra = t.nn.Linear(1, 1)
        return members(net)

    agree(program)


def test_containers():
    def program(t):
        nn = t.nn
        steps = nn.Sequential(nn.ReLU(), nn.Tanh()) * 2 + nn.Sequential(nn.GELU())
        steps.insert(-1, nn.SiLU()).append(nn.ELU())
        steps[0] = nn.Identity()
        del steps[1]
        stack = nn.ModuleList([nn.ReLU(), nn.ReLU(), steps[1:3]])
        stack += [nn.Tanh(), nn.Mish()]
        table = nn.ModuleDict({"b": stack.pop(-1), "a": stack})
        table["c"] = nn.ParameterList([t.ones(2), 3]).append(t.zeros(1, 2))
        table.update([("d", nn.ParameterDict({"y": t.ones(2), "x": t.ones(1)}))])
        return repr(steps), members(table), len(stack), "a" in table, table.d.pop("y"), list(table.d), table.c[-1]

    agree(program)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t: setattr(model(t), "gain", t.ones(1)),
        lambda t: setattr(model(t), "first", 1),
        lambda t: setattr(model(t), "kept", 1),
        lambda t: model(t).to(t.int32),
        lambda t: model(t).to("junk"),
        lambda t: model(t).train("yes"),
        lambda t: model(t).load_state_dict([]),
        lambda t: model(t)[4],
        lambda t: t.nn.Module()(1),
        lambda t: t.nn.ModuleList([1]),
        lambda t: t.nn.Parameter(t.ones(1, dtype=t.int64)),
    ],
)
def test_misuse_raises_in_the_same_class(misuse):
    both_refuse(misuse)


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda t: model(t).missing, AttributeError),
        (lambda t: model(t).get_submodule("first.weight"), AttributeError),
        (lambda t: model(t).get_parameter("kept"), AttributeError),
        (lambda t: setattr(object.__new__(t.nn.Module), "early", t.nn.ReLU()), AttributeError),
        (lambda t: model(t).register_buffer("a.b", t.ones(1)), KeyError),
        (lambda t: model(t).add_module("gain", t.nn.ReLU()), KeyError),
    ],
)
def test_a_bad_member_name_is_refused(misuse, error):
    both_refuse(misuse, error)


def plus_one(module, args, output):
    return output + 1


def test_hook_tables_hold_the_functions_themselves():
    def program(t):
        first, second = t.nn.ReLU(), t.nn.ReLU()
        first.register_forward_hook(plus_one)
        second._forward_hooks[-1] = plus_one
        return list(first._forward_hooks.values()), second(t.ones(1))

    agree(program)


def test_a_failing_hook_does_not_hide_the_error_of_forward():
    layer = evenflow.nn.Linear(2, 2)
    layer.register_forward_hook(plus_one, always_call=True)
    with pytest.warns(UserWarning, match="TypeError"), pytest.raises(RuntimeError):
        layer(evenflow.ones(3))


@pytest.mark.parametrize(
    "program",
    [
        lambda t: t.nn.BatchNorm1d(2).to(float).weight,
        lambda t: [t.nn.MSELoss(*old).reduction for old in ((0,), (None, 0), (1, 1), (None, True, "sum"))],
        lambda t: list(reversed(t.nn.ParameterDict({"a": t.ones(1), "b": t.ones(1)}))),
        lambda t: (steps := t.nn.Sequential(t.nn.ReLU(), t.nn.Tanh())).__imul__(2) is steps and repr(steps),
    ],
)
def test_rarer_spellings(program):
    agree(program)
