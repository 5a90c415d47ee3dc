"""Saving to streams of every kind, under threads and kills, and loading what PyTorch's options write."""

import argparse
import gzip
import io
import os
import pickle
import subprocess
import sys
import zipfile

import pytest
import torch

import evenflow
from evenflow.core import files

READERS = pytest.mark.parametrize("reader", [torch, evenflow])
FORMATS = pytest.mark.parametrize("is_zip", [True, False])
VALUES = list(range(100))


def save(file, is_zip=True):
    evenflow.save(evenflow.tensor(VALUES), file, _use_new_zipfile_serialization=is_zip)


def saved(writer, value, **options):
    writer.save(value, file := io.BytesIO(), **options)
    return io.BytesIO(file.getvalue())


@READERS
@FORMATS
@pytest.mark.parametrize(("opener", "mode"), [(open, "ab"), (open, "wb"), (gzip.open, "wb")])
@pytest.mark.parametrize("header", [b"", b"header"])
def test_appending_compressing_and_offset_streams(reader, is_zip, opener, mode, header, tmp_path):
    with opener(tmp_path / "file", mode) as file:
        file.write(header)
        save(file, is_zip)
    with opener(tmp_path / "file", "rb") as file:
        file.seek(len(header))
        assert reader.load(io.BytesIO(file.read())).tolist() == VALUES
        file.seek(len(header))
        assert evenflow.load(file).tolist() == VALUES


class Trickle(io.RawIOBase):
    """An unseekable stream that takes a few bytes at a time."""

    def __init__(self, limit, on_write=None):
        self.limit, self.on_write, self.taken = limit, on_write, bytearray()

    def write(self, data):
        if self.on_write:
            self.on_write()
        self.taken += data[: self.limit]
        return min(len(data), self.limit)


@READERS
@FORMATS
def test_short_writes(reader, is_zip):
    save(stream := Trickle(7), is_zip)
    assert reader.load(io.BytesIO(stream.taken)).tolist() == VALUES


def test_a_stream_that_takes_nothing_is_an_error():
    with pytest.raises(OSError, match="no more bytes"):
        save(Trickle(0))


def test_a_tensor_that_changes_during_a_save_keeps_a_valid_checksum():
    weight = evenflow.zeros(1000)
    evenflow.save(weight, stream := Trickle(1 << 20, lambda: weight.add_(1)))
    assert zipfile.ZipFile(io.BytesIO(stream.taken)).testzip() is None
    assert evenflow.load(io.BytesIO(stream.taken)).shape == (1000,)


def test_of_two_appended_archives_the_second_is_not_taken_for_the_first():
    file = io.BytesIO()
    evenflow.save("first", file)
    middle = file.tell()
    evenflow.save("second", file)
    with pytest.raises(RuntimeError, match="several archives"):
        evenflow.load(io.BytesIO(file.getvalue()))
    file.seek(middle)
    assert evenflow.load(file) == "second"


def test_a_killed_writer_leaves_only_the_old_file(tmp_path):
    if (probe := files._nameless_file(tmp_path)) is None:
        pytest.skip("this file system has no nameless files")
    probe.close()
    (path := tmp_path / "state.pt").write_text("old")
    code = "import os, sys, evenflow\nos.fsync = lambda _: os.kill(os.getpid(), 9)\nevenflow.save(1, sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -9
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_without_nameless_files_a_later_save_removes_abandoned_drafts(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    abandoned, live = (tmp_path / f".state[1].pt.{digit * 12}.partial" for digit in "01")
    abandoned.touch()
    live.touch()
    os.utime(abandoned, (0, 0))
    save(path := tmp_path / "state[1].pt")
    assert sorted(tmp_path.iterdir()) == [live, path]
    assert evenflow.load(path).tolist() == VALUES


@pytest.mark.parametrize("writer", [torch, evenflow])
def test_a_file_saved_without_checksums(writer):
    writer.serialization.set_crc32_options(False)
    try:
        assert not writer.serialization.get_crc32_options()
        file = saved(writer, writer.tensor(VALUES))
    finally:
        writer.serialization.set_crc32_options(True)
    assert evenflow.load(file).tolist() == VALUES


@pytest.mark.parametrize(("writer", "reader"), [(torch, evenflow), (evenflow, torch), (evenflow, evenflow)])
@pytest.mark.filterwarnings("ignore")
def test_layouts_and_memory_formats(writer, reader):
    assert reader.load(saved(writer, writer.strided)) is reader.strided
    file = saved(writer, writer.channels_last, pickle_protocol=4)  # PyTorch cannot write one with an earlier protocol
    assert reader.load(file, weights_only=reader is evenflow) is reader.channels_last


@READERS
@pytest.mark.filterwarnings("ignore")
def test_the_environment_can_lift_or_force_the_restriction(reader, monkeypatch):
    def load(**options):
        return reader.load(saved(torch, argparse.Namespace(rate=1)), **options)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    assert load().rate == 1
    with pytest.raises(pickle.UnpicklingError):
        load(weights_only=True)
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "true")
    with pytest.raises(RuntimeError):
        load()
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "0")
    with pytest.raises(pickle.UnpicklingError):
        load(weights_only=False)


@FORMATS
def test_a_whole_optimizer_keeps_its_step_count(is_zip):
    """In the legacy format, the elements of a tensor arrive only after every `__setstate__` has run."""
    weight = evenflow.ones(2, requires_grad=True)
    optimizer = evenflow.optim.Adam([weight])
    weight.sum().backward()
    optimizer.step()
    evenflow.save(optimizer, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    loaded = evenflow.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert [state["step"].item() for state in loaded.state.values()] == [1]
