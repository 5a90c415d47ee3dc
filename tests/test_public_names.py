"""A program that runs on evenflow runs on PyTorch too, so no public name is ours alone. Each has a docstring."""

import functools
import importlib
import inspect
import io
import pkgutil
import typing

import pytest
import torch

import evenflow
from evenflow.cli import SUBCOMMANDS, main
from evenflow.version import Version

OURS = {"CheckError", "checked"}
OUR_MODULES = {"evenflow.compat", "evenflow.parity"}


@pytest.mark.parametrize("path", ["", "Tensor", "nn", "nn.functional", "optim", "special", "linalg"])
def test_every_public_name_is_one_of_pytorchs(path):
    ours, theirs = (functools.reduce(getattr, filter(None, path.split(".")), each) for each in (evenflow, torch))
    extra = {name for name in dir(ours) if name[0] != "_" and not hasattr(theirs, name)}
    # Python binds a submodule to its package whenever anything imports it.
    assert {name for name in extra if not inspect.ismodule(getattr(ours, name))} == (set() if path else OURS)


def public_objects():
    """(path, object) for the modules that PyTorch has too, their names that it has too, and our few others."""
    yield from ((name, getattr(evenflow, name)) for name in OURS)
    for path in ["evenflow", *(each.name for each in pkgutil.walk_packages(evenflow.__path__, "evenflow."))]:
        # Of the modules that `import torch` leaves out, the one that we have needs TensorBoard.
        theirs = functools.reduce(lambda parent, name: getattr(parent, name, None), path.split(".")[1:], torch)
        is_all_public = path in OUR_MODULES or path == "evenflow.utils.tensorboard"
        if "._" not in path and (is_all_public or inspect.ismodule(theirs)):
            module = importlib.import_module(path)
            yield path, module
            for name in dir(module):
                value = getattr(module, name)
                if name[0] != "_" and is_ours(value) and (is_all_public or hasattr(theirs, name)):
                    yield f"{path}.{name}", value


def is_ours(value):
    return callable(value) and str(getattr(value, "__module__", "")).startswith("evenflow")


def undocumented_members(kind):
    """A method may leave its description to the one that it overrides."""
    for name in {name for base in kind.__mro__ for name in vars(base)}:
        versions = [vars(base)[name] for base in kind.__mro__ if name in vars(base)]
        is_code = inspect.isfunction(versions[0]) or isinstance(versions[0], property | classmethod | staticmethod)
        if name[0] != "_" and is_code and not any(version.__doc__ for version in versions):
            yield name


def test_every_public_name_has_a_docstring():
    objects = dict(public_objects())
    assert {"evenflow.Tensor", "evenflow.nn.init.zeros_", "evenflow.utils.data.DataLoader"} <= objects.keys()
    missing = [path for path, value in objects.items() if not value.__doc__]
    for kind in {value for value in objects.values() if inspect.isclass(value)}:
        missing += [f"{kind.__name__}.{name}" for name in undocumented_members(kind)]
    assert sorted(missing) == []


def annotated_parts(path, value):
    """The object, and for a class each method and property that it has. A callable instance stands for its class."""
    if not (inspect.isclass(value) or inspect.ismodule(value) or inspect.isroutine(value)):
        value = type(value)
    yield path, value
    for base in value.__mro__ if inspect.isclass(value) else ():
        for name, member in vars(base).items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if inspect.isfunction(function) and is_ours(function) and (name[0] != "_" or name.endswith("__")):
                yield f"{base.__name__}.{name}", function


def test_every_type_hint_resolves():
    """transformers and pydantic call `get_type_hints` on a model's class, and so on each of its bases."""
    parts = dict(part for each in public_objects() for part in annotated_parts(*each))
    assert {"evenflow.nn.Module", "Module.to", "evenflow.add", "Tensor.grad"} <= parts.keys()
    unresolved = {}
    for path, part in parts.items():
        try:
            typing.get_type_hints(part)
        except (NameError, TypeError, AttributeError) as error:
            unresolved[path] = str(error)
    assert not unresolved, "\n".join(map(str, unresolved.items()))


@pytest.mark.parametrize("command", ["", *SUBCOMMANDS])
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*command.split(), "--help"])
    assert f"evenflow {command}" in capsys.readouterr().out


@pytest.mark.parametrize("other", ["2.2", "2.13", "2.13.1", "10.0", (2, 9), (2, 13, 0), (3,)])
def test_a_version_is_ordered_as_pytorchs(other):
    ours, theirs = Version("2.13.0"), type(torch.__version__)("2.13.0")
    for relation in ("__lt__", "__le__", "__gt__", "__ge__"):
        assert getattr(ours, relation)(other) == getattr(theirs, relation)(other)


def test_the_version_is_saved_as_text():
    assert evenflow.__version__ > (0, 0, 9)
    evenflow.save({"version": evenflow.__version__}, file := io.BytesIO())
    for library in (evenflow, torch):
        assert library.load(io.BytesIO(file.getvalue())) == {"version": evenflow.__version__}


def test_typename():
    def names(library):
        tensors = (library.ones(1, dtype=library.int16), library.nn.Parameter(library.ones(1)))
        others = (3, int, len, None, inspect, inspect.getdoc, io.BytesIO(), inspect.Signature())
        return [library.typename(each) for each in (*tensors, *others)]

    assert names(evenflow) == names(torch)


def test_pooling_at_the_top_level():
    def pooled(library):
        x = library.arange(8.0).view(1, 1, 8)
        return library.avg_pool1d(x, 2, 3, 1).tolist(), library.adaptive_avg_pool1d(x, 3).tolist()

    assert pooled(evenflow) == pooled(torch)


def test_the_interop_thread_count_is_remembered():
    before = evenflow.get_num_interop_threads()
    evenflow.set_num_interop_threads(before + 1)
    assert evenflow.get_num_interop_threads() == before + 1
    with pytest.raises(RuntimeError, match="positive"):
        evenflow.set_num_interop_threads(0)
