"""`evenflow run` and `evenflow cache`, as a user types them."""

import os
import textwrap

import pytest
from processes import REDIRECTED, output_of, python

import evenflow
from evenflow.cli import main

NO_PLUGINS = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"


@pytest.fixture
def script(tmp_path):
    def write(text, name="program.py"):
        (tmp_path / name).write_text(textwrap.dedent(text))
        return tmp_path / name

    return write


def test_version():
    assert output_of("-m", "evenflow", "--version") == f"evenflow {evenflow.__version__}\n"


@pytest.mark.parametrize("is_module", [False, True])
def test_a_program_runs_as_under_python(script, is_module):
    script("VALUE = 7", "neighbour.py")
    path = script("""
        import sys, neighbour, torch.nn.functional as F, torch.backends.cudnn as cudnn, torch, evenflow
        cudnn.benchmark = True
        assert F is evenflow.nn.functional and evenflow.backends.cudnn.benchmark and torch.__version__ >= "2.2"
        print(__name__, sys.modules["__main__"].__file__ == sys.argv[0], sys.argv[1:], neighbour.VALUE)
        sys.exit(5)
    """)
    arguments = ["--device", "-m", "--", "--help"]
    finished = python(*REDIRECTED, *(["-m", "program"] if is_module else [path]), *arguments, cwd=path.parent)
    assert (finished.returncode, finished.stdout) == (5, f"__main__ True {arguments} 7\n"), finished.stderr


def test_code_runs_as_under_python(script):
    code = "import sys, neighbour, torch; print(__name__, sys.argv, repr(sys.path[0]), neighbour.VALUE, torch.__name__)"
    folder = script("VALUE = 7", "neighbour.py").parent
    assert output_of(*REDIRECTED, "-c", code, "-x", cwd=folder) == "__main__ ['-c', '-x'] '' 7 evenflow\n"


def test_an_installed_command_runs(script):
    path = script("import torch\ndef test_yes(): assert torch.__name__ == 'evenflow'\ndef test_no(): assert False")
    finished = python(*REDIRECTED, "pytest", "-q", path, cwd=path.parent, env={**os.environ, NO_PLUGINS: "1"})
    assert (finished.returncode, "1 failed, 1 passed" in finished.stdout) == (1, True), finished.stdout


def test_options_reach_every_process(script):
    path = script("""
        import subprocess, sys, torch

        def report(_):
            try:
                torch.tensor([127], dtype=torch.int8) + 1
            except ArithmeticError:
                return f"{torch.__name__} {torch.ones(1).device} checked"

        if __name__ == "__main__":
            print(report(0), flush=True)
            if sys.argv[1:]:
                for method in ("fork", "spawn"):
                    options = dict(num_workers=1, collate_fn=report, multiprocessing_context=method)
                    print(*torch.utils.data.DataLoader([0], **options), flush=True)
                subprocess.run([sys.executable, __file__])
    """)
    assert output_of(*REDIRECTED, "--checked", "--device", "numpy", path, "all") == "evenflow numpy checked\n" * 4


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("torch.absent", "torch.absent"),
        ("torch.nn.Absent", "torch.nn.Absent"),
        ("import torch.absent.part", "torch.absent"),
        ("from torch.optim import Absent", "torch.optim.Absent"),
        ("torch.ones(1).absent()", "torch.Tensor.absent"),
        ("torch.fx.Tracer()", "torch.fx.Tracer"),
    ],
)
def test_a_missing_name_is_named(script, statement, name):
    finished = python(*REDIRECTED, script(f"import torch\n{statement}"))
    assert finished.returncode == 1
    assert f"evenflow lacks `{name}`" in finished.stderr
    assert "runpy" not in finished.stderr


@pytest.mark.parametrize("arguments", [[], ["absent.py"], ["-m", "absent"], ["-c"], ["-c", "-m", "json"]])
def test_a_missing_program(arguments):
    finished = python(*REDIRECTED, *arguments)
    assert (finished.returncode, "Traceback" in finished.stderr) == (2, False)


def test_one_call_redirects_a_notebook():
    output_of("-c", "import evenflow; evenflow.compat.redirect(); import torch; assert torch is evenflow")
    with pytest.raises(RuntimeError, match="already imported"):
        evenflow.compat.redirect()


def test_importing_evenflow_loads_no_upper_namespace():
    loaded = output_of("-c", "import sys, evenflow; print(*sys.modules)").split()
    assert not {"evenflow.serialization", "evenflow.utils.data", "evenflow.compat", "multiprocessing"} & set(loaded)


def test_clearing_the_cache_spares_other_files(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENFLOW_CACHE_DIR", str(tmp_path))
    output_of("-c", "import evenflow; evenflow.ones(1)")
    assert list(tmp_path.iterdir())
    (notes := tmp_path / "notes.txt").touch()
    assert main(["cache", "clear"]) == 0
    assert list(tmp_path.iterdir()) == [notes]
