"""Files that commit f2dbbc2 wrote must open for ever. Add to `released/`, and never write a file there anew."""

import pickle
from pathlib import Path

import pytest

import evenflow as torch

FOLDER = Path(__file__).with_name("released")


def state():
    grid = torch.arange(6.0).view(2, 3)
    return {"grid": grid.t(), "row": grid[1], "weight": torch.nn.Parameter(torch.tensor([1.5]).bfloat16()), "step": 7}


@pytest.mark.parametrize("name", ["zip.ckpt", "legacy.ckpt"])
def test_a_checkpoint(name):
    loaded = torch.load(FOLDER / name)
    assert repr(loaded) == repr(state())
    assert loaded["grid"].stride() == (1, 3)
    assert loaded["row"].data_ptr() == loaded["grid"][0, 1].data_ptr()


def test_a_plain_pickle():
    assert repr(pickle.loads((FOLDER / "plain.pickle").read_bytes())) == repr(state())


def test_a_whole_module():
    layer = torch.load(FOLDER / "module.ckpt", weights_only=False)
    assert layer(torch.tensor([3.0, 4.0])).tolist() == [12]
