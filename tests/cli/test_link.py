"""`evenflow link` and `unlink`, in virtual environments that borrow evenflow, its dependencies and pip."""

import base64
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from evenflow.compat import link
from evenflow.version import TORCH_VERSION

BORROWED = ["evenflow", "llvmlite", "ml_dtypes", "numpy", "pip", "platformdirs"]


class Environment:
    def __init__(self, root):
        self.root, self.prefix = root, root / "my environment"
        venv.create(self.prefix, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": self.prefix}))
        for name in BORROWED:
            (self.site / name).symlink_to(*importlib.util.find_spec(name).submodule_search_locations)

    def run(self, *arguments, status=0):
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PIP_"))}
        command = [self.prefix / "bin/python", *arguments]
        done = subprocess.run(command, cwd=self.root, env=variables, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def evenflow(self, command, status=0):
        return self.run("-m", "evenflow", command, status=status)

    def pip(self, *arguments):
        return self.run("-m", "pip", "--disable-pip-version-check", *arguments)

    def contents(self):
        paths = [Path(folder, name) for folder, folders, files in os.walk(self.prefix) for name in folders + files]
        return {path: path.is_file() and not path.is_symlink() and path.read_bytes() for path in paths}


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def write_wheel(folder, name, version, *requirements):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        "METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requirements),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)


PROGRAM = """
import importlib.util, multiprocessing, os, sys, threading

def name_of_torch():
    import torch.nn.functional as F
    return F.__name__

def use_torch():
    import torch
    seen.append(torch.Tensor)

if __name__ == "__main__":
    assert importlib.util.find_spec("torch") and "evenflow" not in sys.modules
    seen, threads = [], [threading.Thread(target=use_torch) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    import evenflow, torch
    assert torch is evenflow and seen == [evenflow.Tensor] * 3
    assert importlib.util.find_spec("torch") and importlib.util.find_spec("torch.nn")
    assert "PYTHONPATH" not in os.environ  # which would redirect other environments' programs too
    from evenflow.core.namespaces import has_pytorch
    assert not has_pytorch()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(torch.__version__, name_of_torch(), pool.apply(name_of_torch))
"""


def test_linking_redirects_and_unlinking_leaves_no_trace(environment):
    before = environment.contents()
    environment.evenflow("link")
    linked = environment.contents()
    environment.evenflow("link")
    assert environment.contents() == linked

    (distribution,) = importlib.metadata.distributions(name="torch", path=[str(environment.site)])
    assert (distribution.version, distribution.read_text("INSTALLER")) == (TORCH_VERSION, "evenflow\n")
    recorded = {file.locate().resolve(): file for file in distribution.files}
    assert recorded.keys() == {path.resolve() for path in linked.keys() - before.keys() if path.is_file()}
    for path, file in recorded.items():
        if file.name != "RECORD":
            assert base64.urlsafe_b64decode(file.hash.value + "=") == hashlib.sha256(path.read_bytes()).digest()

    (environment.root / "program.py").write_text(PROGRAM)
    assert environment.run("program.py").split() == [TORCH_VERSION, *["evenflow.nn.functional"] * 2]
    assert list(environment.site.glob("__pycache__/torch.*"))
    environment.evenflow("unlink")
    assert environment.contents() == before
    assert "no link" in environment.evenflow("unlink")


def test_pip_keeps_the_link_and_can_uninstall_it(environment):
    write_wheel(environment.root, "models", "1", "torch", "vision")
    write_wheel(environment.root, "vision", "1", "torch==2.13.0")
    write_wheel(environment.root, "vision", "2", "torch==2.14.0")
    write_wheel(environment.root, "torch", "2.14.0")
    environment.evenflow("link")
    output = environment.pip("install", "--no-index", "--find-links", ".", "--upgrade", "vision", "models")
    assert "Successfully installed models-1 vision-1\n" in output
    environment.pip("check")
    environment.pip("uninstall", "--yes", "torch")
    assert [*environment.site.glob("torch*"), *environment.prefix.glob("*.txt"), *environment.prefix.glob("pip*")] == []


def test_a_link_from_another_version_is_replaced(environment):
    environment.evenflow("link")
    linked = environment.contents()
    (folder,) = environment.site.glob("torch-*")
    folder.rename(folder.with_name("torch-2.12.0+evenflow.0.0.1.dist-info"))
    assert "run `evenflow link` again" in environment.evenflow("info")
    environment.evenflow("link")
    assert environment.contents() == linked
    assert f"linked as {TORCH_VERSION}\n" in environment.evenflow("info")


@pytest.mark.parametrize(
    ("file", "reason"),
    [("torch/__init__.py", "PyTorch"), ("torch-2.13.0.dist-info/METADATA", "PyTorch"), ("torch.py", "did not write")],
)
def test_another_torch_is_left_alone(environment, file, reason):
    (environment.site / file).parent.mkdir(exist_ok=True)
    (environment.site / file).write_text("Name: torch\nVersion: 2.13.0\n")
    before = environment.contents()
    assert reason in environment.evenflow("link", status=1)
    environment.evenflow("unlink")
    assert environment.contents() == before


def test_a_failed_link_changes_nothing(environment):
    (environment.prefix / "pip.conf").symlink_to("absent/pip.conf")
    before = environment.contents()
    assert "Traceback" not in environment.evenflow("link", status=1)
    assert environment.contents() == before


def test_an_externally_managed_environment_is_refused(tmp_path, monkeypatch):
    (tmp_path / "EXTERNALLY-MANAGED").touch()
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path)
    with pytest.raises(link.LinkError, match="externally managed"):
        link.link()


@pytest.mark.parametrize("config", [b"[global]\r\n# mine\r\ntimeout = 9", b"[install]\ncompile = no\n"])
def test_pips_configuration_is_restored(environment, config):
    (environment.prefix / "pip.conf").write_bytes(config)
    before = environment.contents()
    assert ("add this" in environment.evenflow("link")) == config.startswith(b"[install]")
    assert "pip.conf" not in next(environment.site.glob("torch-*/RECORD")).read_text()
    environment.evenflow("unlink")
    assert environment.contents() == before


@pytest.mark.parametrize(
    ("addition", "rest"),
    [("compile = no\n", "[install]\ncompile = no\n"), ("[list]\nlocal = yes", "[list]\nlocal = yes")],
)
def test_a_later_edit_of_pips_configuration_is_kept(environment, addition, rest):
    environment.evenflow("link")
    config = environment.prefix / "pip.conf"
    config.write_text(config.read_text() + addition)
    environment.evenflow("unlink")
    assert config.read_text() == rest
