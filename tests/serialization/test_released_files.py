"""Files that a release wrote must open for ever. Add to `released/`, and never write a file there anew.

Commit f2dbbc2 wrote those in the folder itself, and commit 64f1f86 those in the folder of that name.
"""

import functools
import importlib
import io
import pickle
import pickletools
from pathlib import Path

import pytest
from stored_hooks import double_output, scale_output, shift_input, zero_bias

import evenflow as torch
from evenflow.core.namespaces import is_internal

FOLDER = Path(__file__).with_name("released")
LOADERS = {
    "plain.pickle": lambda path: pickle.loads(path.read_bytes()),
    "zip.ckpt": functools.partial(torch.load, weights_only=False),
    "legacy.ckpt": functools.partial(torch.load, weights_only=False),
}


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


def training_run():
    """What the files of 64f1f86 hold, one step into training."""
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Conv1d(2, 2, 3, padding=1), nn.BatchNorm1d(2), nn.TransformerEncoderLayer(4, 2, 4, 0.0))
    model[0].register_forward_hook(double_output)
    optimizer = torch.optim.RMSprop(model.parameters(), 0.01, eps=0.1)
    values = torch.arange(16.0).sin().view(2, 2, 4)
    run = {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5),
        "loader": torch.utils.data.DataLoader(torch.utils.data.TensorDataset(values), 2),
        "generator": torch.Generator().manual_seed(3),
        "others": (torch.int16, torch.device("cpu"), values.shape, torch.channels_last, torch.strided, values.max(0)),
    }
    step(run)
    return run


def step(run):
    ((batch,),) = run["loader"]
    run["optimizer"].zero_grad()
    loss = run["model"](batch + torch.rand(4, generator=run["generator"]))[..., 0].square().mean()
    loss.backward()
    run["optimizer"].step()
    run["scheduler"].step()
    return loss.item()


@pytest.mark.parametrize("name", LOADERS)
def test_training_resumes(name):
    stored, fresh = LOADERS[name](FOLDER / "64f1f86" / name), training_run()
    assert repr(stored["others"]) == repr(fresh["others"])
    assert [step(stored) for _ in range(3)] == pytest.approx([step(fresh) for _ in range(3)], rel=1e-4)


def hooked_run():
    """What `hooks.pickle` of 64f1f86 holds: hooks with options, their handles, and schedulers inside others."""
    torch.manual_seed(0)
    layer, schedules = torch.nn.ConvTranspose1d(1, 1, 2), torch.optim.lr_scheduler
    handles = [
        layer.register_forward_hook(scale_output, with_kwargs=True, always_call=True),
        layer.register_forward_pre_hook(shift_input, with_kwargs=True),
        layer.register_load_state_dict_pre_hook(zero_bias),
    ]
    optimizer = torch.optim.Adagrad(layer.parameters(), 0.1)
    parts = [schedules.LinearLR(optimizer), schedules.PolynomialLR(optimizer)]
    return layer, handles, optimizer, schedules.SequentialLR(optimizer, parts, [2])


def test_hooks_with_options_resume():
    def outputs(layer, handles, optimizer, scheduler):
        layer.load_state_dict(layer.state_dict())
        for handle in [*handles, handles[0]]:
            (total := layer(torch.ones(1, 2)).sum()).backward()
            optimizer.step()
            scheduler.step()
            handle.remove()
            yield total.item()

    stored = pickle.loads((FOLDER / "64f1f86/hooks.pickle").read_bytes())
    assert not any(map(is_internal, modules_named(stored)))
    assert list(outputs(*stored)) == pytest.approx(list(outputs(*hooked_run())))


def test_an_old_name_can_be_trusted():
    with torch.serialization.safe_globals([torch.utils.data.default_collate]):
        assert torch.load(FOLDER / "64f1f86/function.ckpt") is torch.utils.data.default_collate


def released_names():
    """Each public class and function that 64f1f86 could pickle: its path, and the module and name that were stored."""
    lines = (FOLDER / "64f1f86/names.txt").read_text().splitlines()
    for path, module, name in map(str.split, lines):
        owner, _, member = path.rpartition(".")
        yield getattr(importlib.import_module(owner), member), module, name


def test_every_stored_name_is_found():
    names = list(released_names())
    assert len(names) > 500
    for value, module, name in names:
        assert pickle.loads(f"c{module}\n{name}\n.".encode()) is value, (module, name)


def modules_named(value):
    instructions = pickletools.genops(io.BytesIO(pickle.dumps(value, 2)))
    return {argument.split()[0] for opcode, argument, _ in instructions if opcode.name == "GLOBAL"}


def test_new_pickles_name_only_public_modules():
    modules = modules_named([training_run(), [value for value, _, _ in released_names()]])
    assert "evenflow.nn.functional" in modules
    assert sorted(filter(is_internal, modules)) == []


def test_a_class_is_stored_under_its_own_public_name():
    assert modules_named([torch.Tensor, torch.Size, torch.float32, torch.Generator]) == {"evenflow"}
