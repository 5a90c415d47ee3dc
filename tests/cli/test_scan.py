"""`evenflow scan`, and the names that it finds in source."""

import ast
import json
import os
import textwrap

import pytest
from processes import python

from evenflow.compat.scan.names import torch_names
from evenflow.compat.scan.sources import parse_file


def scan(*targets, **options):
    return python("-m", "evenflow", "scan", *targets, **options)


def notebook(*cells):
    """A string is a code cell, and None a Markdown one."""
    kinds = [("code", cell) if cell else ("markdown", "torch.prose") for cell in cells]
    return json.dumps({"cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in kinds]})


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import torch.nn.functional as F; F.a(F.b.c)", "nn.functional nn.functional.a nn.functional.b.c"),
        ("import torch.nn; torch.a", "nn a"),
        ("from torch import nn as n, a; n.B().c", "nn a nn.B"),
        ("from torch.nn import *", "nn"),
        ("import evenflow as t; from evenflow import nn; t.a", "nn a"),
        ("import torch; n = torch.nn; n.A", "nn nn.A"),
        ("import torch; n = torch.nn; n = other; n.A", "nn"),
        ("import torch; torch.a.b = 1", "a"),
        ("import torch; getattr(torch.a, 'b').c; getattr(torch, 'd', None); hasattr(torch, 'e')", "a a.b.c"),
        ("import torch as t\ndef f(t, u: t.A = t.b): t.c\n[t.d for t in x]; lambda t: t.e", "A b"),
        ("import torch as t\nclass A(t.B):\n t = 1\n t.c\n def f(): t.d", "B d"),
        ("def f():\n import torch as t\n return lambda: t.a\ndef g(): t.b", "a"),
        ("def f(): t.a\ntry: import torch as t\nexcept ImportError: t = None", "a"),
        ("import torch\ndef f():\n global torch\n torch = torch.a", "a"),
        ("import torchvision; from . import torch; from .torch import a; torch.b; 'torch.c' # torch.d", ""),
        ("import torch; f'{torch.a}'" + " + 1" * 900, "a"),
    ],
    ids=lambda text: text[:40],
)
def test_names_are_followed_through_aliases_and_scopes(source, names):
    found = {name for name, _, _ in torch_names({0: ast.parse(source)})} - {"torch"}
    assert found == {f"torch.{name}" for name in names.split()}


SOURCE = "# é\nimport torch\n'\\d'\ntorch.a\n"


@pytest.mark.parametrize(
    "content",
    [
        SOURCE.encode("utf-8-sig"),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("\n", "\r").encode(),
        SOURCE.replace("#", "# coding: latin-1").encode("latin-1"),
    ],
    ids=["BOM", "CRLF", "CR", "latin-1"],
)
@pytest.mark.filterwarnings("error")
def test_a_file_is_read_as_python_reads_it(tmp_path, content):
    (file := tmp_path / "a.py").write_bytes(content)
    assert list(torch_names(parse_file(file, pytest.fail))) == [("torch", 0, 2), ("torch.a", 0, 4)]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.py", b"\nprint 'a'", "line 2"),
        ("a.py", SOURCE.encode("utf-16"), "null bytes"),
        ("a.py", b"'\xe9'", "utf-8"),
        ("a.py", b"a" + b".a" * 100_000, "nested too deeply"),
        ("a.ipynb", b"{", "not a Jupyter notebook"),
        ("a.ipynb", b"[1]", "not a Jupyter notebook"),
    ],
    ids=range(6),
)
def test_an_unreadable_file_is_named(tmp_path, name, content, reason):
    (file := tmp_path / name).write_bytes(content)
    assert parse_file(file, (messages := []).append) == {}
    assert [str(file) in message and reason in message for message in messages] == [True]


def test_a_notebook(tmp_path):
    cells = [
        "!pip install \\\n  timm\nimport torch as t\nt.a",
        None,
        "%%time\nfor _ in x:\n    %cd ..\n    %timeit -n 3 t.b()\nfiles = !ls\nt.c?\nawait t.d",
        "%%bash\nt.e",
        "def (",
        "(1\n % t.f)",
    ]
    (file := tmp_path / "a.ipynb").write_text(notebook(*cells), "utf-8-sig")
    found = set(torch_names(parse_file(file, (messages := []).append)))
    assert found == {("torch", 1, 3), ("torch.a", 1, 4), ("torch.b", 3, 4), ("torch.d", 3, 7), ("torch.f", 6, 2)}
    assert [":cell 5: " in message for message in messages] == [True]


def test_a_folder_is_scanned(tmp_path):
    source = """\
        import torch, torch.absent.part
        from torch.nn import Absent, Linear, functional as F
        F.relu(F.absent(torch.Tensor.add, torch.Tensor.absent, torch.utils.data.DataLoader))
        torch.fx.Tracer, torch.version.cuda.split, torch._C._log_api_usage_once, torch.engine
    """
    (tmp_path / "a.py").write_text(textwrap.dedent(source))
    (tmp_path / "b\n.ipynb").write_text(notebook("import torch", "torch.absent"))
    (tmp_path / "broken.py").write_text("def (")
    for folder in (".hidden", "environment"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "c.py").write_text("import torch.elsewhere")
    (tmp_path / "environment/pyvenv.cfg").touch()
    finished = scan(".", "a.py", cwd=tmp_path)
    assert finished.stdout.splitlines() == [
        "a.py:3: torch.Tensor.absent",
        "b\\n.ipynb:cell 2:1: torch.absent",
        "a.py:1: torch.absent.part",
        "a.py:4: torch.engine",
        "a.py:4: torch.fx.Tracer",
        "a.py:2: torch.nn.Absent",
        "a.py:3: torch.nn.functional.absent",
    ]
    assert (finished.returncode, "skipped broken.py: " in finished.stderr) == (1, True)


@pytest.mark.parametrize(
    ("target", "status"), [("my-package", 1), ("my_package.clean", 0), ("my_package.broken", 2), ("absent.part", 2)]
)
def test_a_package_is_scanned_and_never_imported(tmp_path, target, status):
    (package := tmp_path / "my_package").mkdir()
    (package / "__init__.py").write_text("import torch.absent\nraise SystemExit(9)")
    (package / "clean.py").write_text("import torch.nn")
    (package / "broken.py").write_text("def (")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    finished = scan(target, env={**os.environ, "PYTHONPATH": path})
    assert (finished.returncode, "Traceback" in finished.stderr) == (status, False)
    assert finished.stdout == (f"{package / '__init__.py'}:1: torch.absent\n" if status == 1 else "")
