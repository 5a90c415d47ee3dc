"""Subclasses, `__torch_function__` and modes. An override turns interception on for good, so it runs apart."""

import pytest
from harness import agree
from processes import output_of

import evenflow
from evenflow.engine.dispatch import interception

PROGRAM = """
import pickle, sys, importlib
torch = importlib.import_module(sys.argv[1])
F = torch.nn.functional
add, held_before = torch.add, {torch.Tensor.clone, F.relu}

class Diagonal:
    def __init__(self, value):
        self.value = value
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return f"{func.__name__} of {len(args)}" if func in (torch.mean, torch.add, torch.cat) else NotImplemented

ones = torch.ones(2)
print(torch.mean(Diagonal(1)), add(ones, Diagonal(1)), torch.cat([ones, Diagonal(1)]))
for refused in (lambda: torch.sub(ones, Diagonal(1)), lambda: ones * Diagonal(1)):
    try:
        refused()
    except TypeError:
        print("refused")

class Kept(torch.Tensor):
    pass
class Derived(Kept):
    pass
class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        print(func.__name__, func in held_before, [each.__name__ for each in types], sorted(kwargs or {}))
        return super().__torch_function__(func, types, args, kwargs)

kept, derived, logged = Kept([1.0, 2.0]), ones.as_subclass(Derived), ones.as_subclass(Logged)
results = [kept + 1, 2 - kept, ones * kept, ones.add(kept), kept + derived, kept[0], kept.view(2, 1).T, kept.data,
           kept.to(torch.int8), torch.stack([ones, kept]), kept.max(0).indices, kept.unbind()[1], F.relu(kept),
           F.linear(kept, torch.nn.Parameter(torch.eye(2))), torch.nn.Parameter(ones) + 1,
           pickle.loads(pickle.dumps(kept)), ones.clone().add_(kept), kept.detach().requires_grad_()]
print([(type(each).__name__, each.tolist(), each.is_leaf) for each in results], kept, kept.add_(1) is kept)
logged.clone(), F.relu(logged, inplace=False), logged + 1, torch.sum(logged, dim=0), ones @ logged, logged[0]
leaf = kept.detach().requires_grad_()
(leaf * leaf).sum().backward()
print(type(leaf.grad).__name__, leaf.grad)
"""


def test_overrides_are_called_as_in_pytorch():
    assert output_of("-c", PROGRAM, "evenflow") == output_of("-c", PROGRAM, "torch")


def test_a_mode_sees_the_calls_of_the_user_only():
    def program(library):
        seen = []

        class Doubling(library.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                seen.append(func.__name__)
                result = func(*args, **(kwargs or {}))
                return 2 * result if func is library.ones else result

        @library.overrides.wrap_torch_function(lambda x: [x])
        def negated(x):
            return x.neg()

        with Doubling(), Doubling():
            result = negated(library.stack([library.ones(2)] * 2).mean())
        return result, library.ones(1), seen

    agree(program)


def test_ops_get_their_own_code_back_after_an_error():
    before = evenflow.Tensor.view.__code__
    with pytest.raises(NotImplementedError), interception.Mode():
        evenflow.ones(1)
    assert evenflow.Tensor.view.__code__ is before
    assert interception.STATE.modes == ()


def test_functional_offers_the_override_protocol():
    def program(library):
        class Marked:
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return func.__name__, len(args), kwargs

        F, plain, marked = library.nn.functional, library.ones(1), Marked()
        asked = [
            (F.has_torch_function((plain, each)), F.has_torch_function_unary(each), F.has_torch_function_variadic(each))
            for each in (plain, marked)
        ]
        return asked, F.handle_torch_function(program, (marked,), plain, marked, scale=2)

    agree(program)
