"""Other libraries work unmodified under the redirect, at the versions that the manual lists."""

import importlib.metadata
import pickle
import re
import tomllib
from pathlib import Path

import numpy as np
import torch
from harness import DTYPES
from processes import REDIRECTED, output_of
from safetensors.torch import load_file, save_file

PROGRAMS = Path(__file__).with_name("programs")
ROOT = Path(__file__).parents[2]
TABLE = dict(re.findall(r"^\| ([\w-]+) \| (\d[\d.]*) \|", (ROOT / "docs/libraries.md").read_text("utf-8"), re.M))


def differences(got, want, path):
    """Yields a line for each part of an answer that is not PyTorch's."""
    if isinstance(want, dict) and list(got) == list(want):
        for key in want:
            yield from differences(got[key], want[key], f"{path}.{key}")
    elif isinstance(want, list | tuple) and len(got) == len(want):
        for index, pair in enumerate(zip(got, want, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif isinstance(want, np.ndarray | float):
        if np.shape(got) != np.shape(want) or not np.allclose(got, want, rtol=2e-4, atol=2e-4):
            yield f"{path}: got {got}, not {want}"
    elif repr(got) != repr(want):
        yield f"{path}: got {got!r}, not {want!r}"


def test_each_library_in_the_table_gives_pytorchs_results(tmp_path):
    """evenflow runs first and saves the models, so this also shows that PyTorch loads them."""
    output_of(*REDIRECTED, PROGRAMS / "libraries.py", tmp_path)
    ours, failures, tested = pickle.loads((tmp_path / "evenflow.pickle").read_bytes())
    assert not failures, "\n".join(failures.values())
    output_of(PROGRAMS / "libraries.py", tmp_path)
    theirs, failures, _ = pickle.loads((tmp_path / "torch.pickle").read_bytes())
    assert not failures, "\n".join(failures.values())
    assert list(differences(ours, theirs, "case")) == []
    torchvision = importlib.metadata.version("torchvision").partition("+")[0]  # it has the next test to itself
    assert tested | {"torchvision": torchvision} == TABLE


def test_the_versions_in_the_table_are_the_pinned_ones():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]["test"]
    pins = dict(re.findall(r"([\w-]+)==([\d.]+)", " ".join([*extra, (ROOT / "Makefile").read_text("utf-8")])))
    assert TABLE and TABLE.items() <= pins.items()


def test_torchvision_gives_pytorchs_results(tmp_path):
    theirs, ours = tmp_path / "pytorch.pt", tmp_path / "evenflow.pt"
    output_of(PROGRAMS / "vision.py", theirs)
    output_of(*REDIRECTED, PROGRAMS / "vision.py", ours, theirs)
    torch.testing.assert_close(torch.load(ours), torch.load(theirs), rtol=1e-3, atol=1e-3)


def test_safetensors_reads_and_writes(tmp_path):
    tensors = {name: torch.arange(6).view(2, 3).to(getattr(torch, name)) for name in DTYPES}
    save_file(tensors | {"empty": torch.ones(0)}, tmp_path / "a")
    (tmp_path / "convert.py").write_text(
        "from safetensors.torch import load, load_file, save, save_file\nsave_file(load(save(load_file('a'))), 'b')"
    )
    output_of(*REDIRECTED, "convert.py", cwd=tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "b"), load_file(tmp_path / "a"))


def test_placements_can_be_built_and_compared():
    """transformers builds them on import wherever `distributed.is_available()`."""
    program = (
        "from torch.distributed.tensor import Partial, Replicate, Shard\n"
        "for each in Shard(-1), Replicate(), Partial(), Partial('max'):\n"
        "    print(each.is_shard(), each.is_shard(0), each.is_replicate(), each.is_partial('sum'), each == Shard(-1))"
    )
    assert output_of(*REDIRECTED, "-c", program) == output_of("-c", program)
