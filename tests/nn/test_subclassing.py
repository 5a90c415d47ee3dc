"""A subclass sees the calls that it would see in PyTorch, and may use any private name that PyTorch leaves free."""

import copy
import functools
import inspect
import pickle
import re

import pytest
import torch
from harness import agree

import evenflow

# Private methods that PyTorch's base classes call and ours do not. They are steps of its own algorithms.
_PYTORCHS_OWN = re.compile(
    r"_(get_item_by_idx|get_abs_string_index|key_to_attr|get_backward.*|wrapped_call_impl|slow_forward)|.et_extra_state|__(get|set|del)attr__"
)
_DUNDERS = {f"__{name}__" for name in ("getitem", "setitem", "delitem", "iadd", "contains")}


def spied(base, calls):
    """A subclass that records each call of a public, private or container method."""

    def spy(name):
        @functools.wraps(getattr(base, name))
        def method(self, *args, **kwargs):
            calls.add(name)
            return getattr(base, name)(self, *args, **kwargs)

        return method

    names = [name for name in dir(base) if inspect.isfunction(inspect.getattr_static(base, name))]
    kept = [name for name in names if name in _DUNDERS or not ("__" in name or _PYTORCHS_OWN.match(name))]
    return type(base.__name__, (base,), {name: spy(name) for name in kept})


def linear(t):
    return t.nn.Linear(1, 1)


def weight(t):
    return t.nn.Parameter(t.ones(1))


ANY_MODULE = [
    "m.float().double().half().bfloat16().cpu().type(t.float32)",
    "m.to('cpu')",
    "m.to_empty(device='cpu')",
    "m.eval()",
    "m.apply(id)",
    "m.zero_grad(), m.requires_grad_()",
    "list(m.parameters()), list(m.buffers())",
    "list(m.modules()), list(m.children())",
    "m.load_state_dict(m.state_dict())",
    "m.register_module('x', linear(t))",
    "m.register_buffer('b', t.ones(1)), calls.clear(), setattr(m, 'b', t.ones(1))",
    "setattr(m, 'p', weight(t)), m.get_parameter('p')",
    "m.set_submodule('x', linear(t)), m.get_submodule('x')",
    "copy.deepcopy(m)",
    "m(t.ones(2, 1))",
    "repr(m)",
]
SEQUENCE = ["m[0], m[:1]", "m.append(item)", "m.extend([item])", "m.__iadd__(m[:1])", "m.__setitem__(0, item)"]
MAPPING = ["m.update({'b': item})", "m.pop('a')", "m.clear()", "list(m.items()), list(m.values()), list(m.keys())"]
CASES = {
    "BatchNorm1d": (lambda t: [1], linear, ANY_MODULE),
    "Sequential": (lambda t: [linear(t)], linear, [*SEQUENCE, "m.pop(0)", "m.insert(0, item)", "m.__imul__(2)"]),
    "ModuleList": (lambda t: [[linear(t)]], linear, [*SEQUENCE, "m.pop(0)", "m.insert(0, item)", "m + m"]),
    "ParameterList": (lambda t: [[weight(t)]], weight, SEQUENCE),
    "ModuleDict": (lambda t: [{"a": linear(t)}], linear, [*MAPPING, "type(m)()"]),
    "ParameterDict": (
        lambda t: [{"a": weight(t)}],
        weight,
        [*MAPPING, "type(m)()", "m.get('a')", "m.setdefault('b', item)", "m.popitem()", "m | m"],
    ),
    "Conv1d": (lambda t: [1, 1, 1], linear, ["m(t.ones(1, 1))"]),
    "ConvTranspose1d": (lambda t: [1, 1, 1], linear, ["m(t.ones(1, 1))"]),
    "LayerNorm": (lambda t: [1], linear, ["m(t.ones(1, 1))"]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_same_methods_are_called(name):
    arguments, item, uses = CASES[name]

    def calls_in(t, use):
        calls = set()
        m = spied(getattr(t.nn, name), calls)(*arguments(t))
        if use:
            calls.clear()
            eval(use, globals() | {"t": t, "m": m, "item": item(t), "calls": calls})
        return calls

    seen = {use: (calls_in(evenflow, use), calls_in(torch, use)) for use in ["", *uses]}
    assert {use: (ours - theirs, theirs - ours) for use, (ours, theirs) in seen.items() if ours != theirs} == {}


def private_names(cls):
    return {name for name in dir(cls) if name.startswith("_") and "__" not in name}


@pytest.mark.parametrize("path", ["nn", "optim", "optim.lr_scheduler", "utils.data"])
def test_classes_have_no_private_names_but_pytorchs(path):
    ours, theirs = (functools.reduce(getattr, path.split("."), each) for each in (evenflow, torch))
    classes = {
        name: getattr(ours, name) for name in dir(ours) if name[0] != "_" and inspect.isclass(getattr(ours, name))
    }
    on_instances = set(vars(torch.nn.Module()))
    extra = {
        name: sorted(private_names(cls) - private_names(getattr(theirs, name)) - on_instances)
        for name, cls in classes.items()
        if not issubclass(cls, evenflow.Tensor | evenflow.nn.RNNBase | evenflow.nn.RNNCellBase)
    }
    assert len(extra) > 5
    assert {name: names for name, names in extra.items() if names} == {}


def test_a_module_has_pytorchs_tables():
    agree(lambda t: sorted(vars(t.nn.Module())))


def doubled(module, args, kwargs, output):
    return output * 2


def test_hook_options_are_in_pytorchs_tables_and_survive_a_pickle():
    def program(t):
        layer = t.nn.ReLU()
        layer.handle = layer.register_forward_hook(doubled, with_kwargs=True, always_call=True)
        twin = pickle.loads(pickle.dumps(layer))
        tables = twin._forward_hooks, twin._forward_hooks_with_kwargs, twin._forward_hooks_always_called
        before = twin(t.ones(1)), [list(table.values()) for table in tables]
        twin.handle.remove()
        return before, twin(t.ones(1)), list(map(len, tables))

    agree(program)


def test_global_hooks():
    def program(t):
        t.manual_seed(0)
        hooks, events = t.nn.modules.module, []

        def note(label):
            return lambda module, *rest: events.append((label, type(module).__name__, len(rest)))

        with (
            hooks.register_module_parameter_registration_hook(lambda *_: t.nn.Parameter(t.ones(1, 1))),
            hooks.register_module_buffer_registration_hook(note("buffer")),
            hooks.register_module_module_registration_hook(note("module")),
            hooks.register_module_forward_pre_hook(lambda module, args: args[0] + 1),
            hooks.register_module_forward_hook(doubled, with_kwargs=True),
            hooks.register_module_full_backward_pre_hook(note("before")),
            hooks.register_module_full_backward_hook(note("after")),
        ):
            net = t.nn.Sequential(t.nn.Linear(1, 1, bias=False))
            net.register_buffer("count", t.ones(1))
            net.register_forward_hook(lambda module, args, output: output + 5)
            (hooked := net(t.ones(1, requires_grad=True))).backward()
        return events, hooked, net(t.ones(1))

    agree(program)


def test_other_bases_and_call_impl():
    def program(t):
        class Other:
            def __init__(self, size):
                self.size = size

        class Both(t.nn.Module, Other):
            call_super_init = True

            def forward(self):
                return self.size

            def _call_impl(self):
                return super()._call_impl() + 1

        return Both(3)(), copy.copy(Both(size=4))()

    agree(program)
