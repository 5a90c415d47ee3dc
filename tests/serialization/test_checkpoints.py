"""Checkpoints carry over between the two libraries, in both directions and both formats."""

import collections
import copy
import io
import itertools
import os
import pickle
import zipfile

import pytest
import torch
from harness import DTYPES, agree, assert_same, both_refuse

import evenflow

BOTH_WAYS = pytest.mark.parametrize(("writer", "reader"), [(torch, evenflow), (evenflow, torch), (evenflow, evenflow)])
FORMATS = pytest.mark.parametrize("is_zip", [True, False])


def saved(writer, value, is_zip=True):
    file = io.BytesIO()
    writer.save(value, file, _use_new_zipfile_serialization=is_zip)
    return io.BytesIO(file.getvalue())


def described(tensor):
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    return type(tensor).__name__, str(tensor.dtype), layout, tensor.requires_grad, tensor.tolist()


@BOTH_WAYS
@FORMATS
def test_every_dtype_and_layout(writer, reader, is_zip):
    grids = [writer.arange(6).view(2, 3).to(getattr(writer, name)) for name in DTYPES]
    tensors = [view for grid in grids for view in (grid, grid.t(), grid[1, ::2], grid[0, 1], grid[:0])]
    tensors += [writer.empty(0), writer.ones(1).expand(3), writer.ones(2, requires_grad=True) * 2]
    tensors.append(writer.nn.Parameter(writer.ones(2), requires_grad=False))
    assert list(map(described, reader.load(saved(writer, tensors, is_zip)))) == list(map(described, tensors))


@BOTH_WAYS
@FORMATS
def test_sharing_and_attributes_survive(writer, reader, is_zip):
    base, tied = writer.zeros(4), writer.nn.Parameter(writer.ones(1))
    base.note, tied.decays = "kept", False
    base, tail, first, second = reader.load(saved(writer, [base, base[2:], tied, tied], is_zip))
    tail.fill_(7)
    assert (base.tolist(), base.note, first is second, first.decays) == ([0, 0, 7, 7], "kept", True, False)


@BOTH_WAYS
def test_plain_data(writer, reader):
    def data(library):
        plain = [None, 2**70, 1.5, 1j, "é", b"\xff", bytearray(b"a"), {1}, (1, (2,)), collections.Counter([3])]
        return {"plain": plain, 1: [library.Size([2]), library.bfloat16, library.device("cuda:1")]}

    assert reader.load(saved(writer, data(writer))) == data(reader)


def network(library):
    library.manual_seed(0)
    nn = library.nn
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1))


@BOTH_WAYS
def test_training_resumes(writer, reader, tmp_path):
    def step(library, model, optimizer):
        optimizer.zero_grad()
        loss = (model(library.arange(12.0).view(4, 3)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    model, resumed = network(writer), network(reader)
    optimizer, fresh = writer.optim.Adam(model.parameters(), 0.1), reader.optim.Adam(resumed.parameters())
    step(writer, model, optimizer)
    writer.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path / "state.pt")
    state = reader.load(tmp_path / "state.pt", mmap=True)
    resumed.load_state_dict(state["model"])
    fresh.load_state_dict(state["optimizer"])
    for _ in range(3):
        assert step(reader, resumed, fresh) == pytest.approx(step(writer, model, optimizer), rel=1e-3)


@BOTH_WAYS
@FORMATS
def test_whole_modules_must_be_trusted(writer, reader, is_zip):
    model = network(writer).eval()
    with pytest.raises(pickle.UnpicklingError, match=r"torch\.nn\.modules\.container\.Sequential"):
        reader.load(saved(writer, model))
    with reader.serialization.safe_globals([type(module) for module in network(reader).modules()]):
        allowed = reader.load(saved(writer, model))
    assert not evenflow.serialization.get_safe_globals()
    for loaded in (allowed, reader.load(saved(writer, model, is_zip), weights_only=False)):
        assert loaded(reader.ones(1, 3)).item() == pytest.approx(model(writer.ones(1, 3)).item(), abs=1e-6)


@FORMATS
def test_tensors_from_a_gpu_need_a_map_location(is_zip, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:99")
    data = saved(torch, torch.ones(2), is_zip).getvalue()
    with pytest.raises(RuntimeError, match="map_location"):
        evenflow.load(io.BytesIO(data))
    for choice, place in [
        ("cpu", "cpu"),
        (evenflow.device("numpy"), "numpy"),
        ({"cuda:99": "numpy"}, "numpy"),
        (lambda storage, location: storage, "cpu"),
    ]:
        loaded = evenflow.load(io.BytesIO(data), choice)
        assert (str(loaded.device), loaded.tolist()) == (place, [1, 1])


def test_whole_layers_carry_over():
    for writer, reader in [(torch, evenflow), (evenflow, torch)]:
        nn = writer.nn
        layers = [nn.TransformerEncoderLayer(4, 2, 8, activation="gelu").eval(), nn.Conv1d(3, 3, 1)]
        layers += [nn.LSTM(4, 4)] * (writer is torch)
        for layer, loaded in zip(layers, reader.load(saved(writer, layers), weights_only=False), strict=True):
            results = [
                each(library.arange(24.0).view(2, 3, 4))[0] for each, library in [(layer, writer), (loaded, reader)]
            ]
            assert results[0].flatten().tolist() == pytest.approx(results[1].flatten().tolist(), abs=1e-4)


@BOTH_WAYS
def test_a_whole_scheduler_carries_its_optimizer(writer, reader):
    scheduler = writer.optim.lr_scheduler.StepLR(writer.optim.AdamW(network(writer).parameters(), 1.0), 1, 0.5)
    loaded = reader.load(saved(writer, scheduler), weights_only=False)
    loaded.optimizer.step()
    loaded.step()
    assert (type(loaded.optimizer), loaded.get_last_lr()) == (reader.optim.AdamW, [0.5])


def test_a_mapped_file_is_aligned_and_never_written(tmp_path):
    evenflow.save([evenflow.ones(n) for n in (1, 3)], path := tmp_path / "a.pt")
    mapped = evenflow.load(path, mmap=True)
    assert [tensor.zero_().data_ptr() % 64 for tensor in mapped] == [0, 0]
    assert evenflow.load(path)[1].tolist() == [1, 1, 1]
    assert zipfile.ZipFile(path).testzip() is None


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("the disk is full")

    evenflow.save(1, path := tmp_path / "a.pt")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        evenflow.save(2, path)
    assert (evenflow.load(path), list(tmp_path.iterdir())) == (1, [path])


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    (target := tmp_path / "a.pt").touch(0o600)
    (link := tmp_path / "latest.pt").symlink_to(target)
    evenflow.save(2, link)
    assert (link.is_symlink(), evenflow.load(target), target.stat().st_mode & 0o777) == (True, 2, 0o600)


def test_safetensors(tmp_path):
    from safetensors.torch import save_file

    tensors = {name: torch.arange(3).to(getattr(torch, name)) for name in DTYPES}
    save_file(tensors, tmp_path / "a.safetensors")
    loaded = evenflow.load(tmp_path / "a.safetensors")
    assert_same([loaded[name] for name in DTYPES], list(tensors.values()))


@pytest.mark.parametrize(("name", "protocol"), list(itertools.product(["int16", "bfloat16"], [2, 5])))
def test_pickling(name, protocol, device):
    grid = evenflow.arange(6, device=device).view(2, 3).to(getattr(evenflow, name))
    for tensor in (grid.t(), grid[1], grid[:, 1], grid[:0], grid[1, 1]):
        tensor.note = 1
        back = pickle.loads(pickle.dumps(tensor, protocol))
        assert (back.tolist(), back.dtype, back.device, back.note) == (tensor.tolist(), grid.dtype, grid.device, 1)


def test_pickling_a_row_leaves_the_rest_behind():
    assert len(pickle.dumps(evenflow.zeros(1000, 10)[3])) < 1000


def test_copies():
    def program(library):
        base, leaf = library.zeros(3), library.ones(2, requires_grad=True)
        leaf.grad = library.ones(2)
        whole, tail, other = copy.deepcopy([base, base[1:], leaf])
        tail.fill_(1)
        copy.copy(base)[0] = 5
        return base, whole, other, other.grad, pickle.loads(pickle.dumps(library.nn.Parameter(leaf)))

    agree(program)
    both_refuse(lambda library: copy.deepcopy(library.ones(1, requires_grad=True) * 2))
