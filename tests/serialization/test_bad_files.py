"""A damaged, wrong or hostile file gets an error that names the cause."""

import contextlib
import io
import pickle
import random
import struct
import tracemalloc
import zipfile

import pytest
import torch

import evenflow

STORAGE = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI4\ntQ"


def archive(program, storage=bytes(16), compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as entries:
        entries.writestr("a/data.pkl", program + b".")
        entries.writestr("a/data/0", storage)
    return io.BytesIO(file.getvalue())


def tensor(offset=0, size=4, stride=1):
    return b"ctorch._utils\n_rebuild_tensor_v2\n(%sI%d\n(I%d\nt(I%d\nttR" % (STORAGE, offset, size, stride)


def test_the_handwritten_file_is_sound():
    assert evenflow.load(archive(tensor())).tolist() == [0] * 4


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (tensor(offset=1), "out of bounds"),
        (tensor(size=5), "out of bounds"),
        (tensor(stride=2**61), "out of bounds"),
        (tensor(offset=3, stride=-1), "counts of elements"),
        (tensor().replace(b"I4\ntQ", b"I400\ntQ"), "should have 1600 bytes"),
        (tensor() + b"N}V_offset\nI999\ns\x86b", "changes a Tensor"),
        (b"ctorch._utils\n_rebuild_parameter_with_state\n(%sI01\nN}V_base\nI9\nstR" % tensor(), "'_base'"),
        (b"ctorch\nfloat32\n]b", "changes a DType"),
        (b"ccollections\nOrderedDict\n)R}V__setstate__\nNsb", "'__setstate__'"),
        (b"cbuiltins\nprint\n)R", "uses builtins.print"),
        (b"(ibuiltins\nset\n", "unusual pickle instruction"),
        (b"ctorch\nTensor\n)\x81", "bare Tensor"),
        (b"cbuiltins\nbytearray\n(I1000000\ntR", "unusual arguments"),
        (b"cbuiltins\nset\n%s\x85R" % tensor(size=1000, stride=0), "unusual arguments"),
        (b"N" + b"\x85" * 101, "100 deep"),
        (b"N" + b"2\x86" * 30, "items"),
        (b"ctorch\nQInt8Storage\n", "evenflow lacks `torch.QInt8Storage`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hostile_pickles(program, cause):
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match=cause):
        evenflow.load(archive(program))


def test_an_archive_that_expands_too_far():
    with pytest.raises(RuntimeError, match="100 times"):
        evenflow.load(archive(b"N", bytes(1 << 20), zipfile.ZIP_DEFLATED))


def test_an_entry_is_not_inflated_past_its_declared_size():
    whole = bytearray(archive(b"N" * (1 << 25), compression=zipfile.ZIP_DEFLATED).getvalue())
    struct.pack_into("<I", whole, whole.index(b"PK\1\2") + 24, 10)
    tracemalloc.start()
    try:
        with pytest.raises(RuntimeError, match="CRC"):
            evenflow.load(io.BytesIO(whole))
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"\n<!DOCTYPE html>", "HTML"),
        (pickle.dumps([1]), "plain pickle"),
        (b"hello", "no known format"),
        (archive(tensor(), compression=zipfile.ZIP_BZIP2).getvalue(), "deflate"),
        (archive(tensor()).getvalue()[:-30], "cut short"),
        (archive(tensor(), b"A" * 16).getvalue().replace(b"AAAA", b"BBBB"), "CRC"),
        (archive(tensor()).getvalue().replace(b"data.pkl", b"note.txt"), "no data.pkl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_files(contents, cause):
    with pytest.raises((EOFError, RuntimeError, pickle.UnpicklingError), match=cause):
        evenflow.load(io.BytesIO(contents))


@pytest.mark.parametrize("is_zip", [True, False])
def test_any_damage_is_reported_or_harmless(is_zip):
    torch.save({"a": torch.ones(2, 3).t()}, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    whole, rng = file.getvalue(), random.Random(0)
    for position in range(1, len(whole)):
        with pytest.raises((RuntimeError, pickle.UnpicklingError), match=r"^load: "):
            evenflow.load(io.BytesIO(whole[:position]))
        with contextlib.suppress(RuntimeError, pickle.UnpicklingError):
            evenflow.load(io.BytesIO(whole[:position] + rng.randbytes(1) + whole[position + 1 :]))
