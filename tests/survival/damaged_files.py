"""Loads damaged checkpoints under caps on memory and time, and counts those refused and those loaded.

Usage: damaged_files.py FOLDER ROUNDS [SEED]
"""

import collections
import io
import pickle
import random
import resource
import struct
import sys
import warnings
import zipfile
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import save

import evenflow

SPARE_BYTES = 256 << 20
MOST_SECONDS = 120  # of processor time, for each thousand rounds
FIELDS = [struct.pack("<q", n)[:width] for n in (-1, 0, 2**31 - 1, 2**32 - 2, 2**40, 2**63 - 1) for width in (4, 8)]


def damaged(whole, rng):
    """Bytes flipped, cut, dropped, repeated or replaced by an extreme length, in up to three places."""
    data = bytearray(whole)
    for _ in range(rng.randint(1, 3)):
        start, length, field = rng.randrange(len(data) or 1), rng.randint(1, 40), rng.choice(FIELDS)
        other = rng.randrange(len(whole))
        count, replacement = rng.choice(
            [
                (1, rng.randbytes(1)),
                (1, bytes([whole[min(start, len(whole) - 1)] ^ 1 << rng.randrange(8)])),
                (len(field), field),
                (length, whole[other : other + length]),
                rng.choice([(length, b""), (0, whole[other : other + length]), (len(data), b"")]),
            ]
        )
        data[start : start + count] = replacement
    return bytes(data)


def repacked(whole, rng, compression=zipfile.ZIP_STORED):
    """An archive whose checksums are right, so that the damage to its pickle reaches the unpickler."""
    with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), rng) if rng and name.endswith(".pkl") else old.read(name))
    return file.getvalue()


def contents():
    model = evenflow.nn.BatchNorm1d(2)
    grid = evenflow.arange(12.0).view(3, 4)
    plain = [None, b"ab", {1}, 2**70, 1.5, "text", evenflow.Size([2]), evenflow.int8, evenflow.device("cpu")]
    return {
        "model": model.state_dict(),
        "bias": model.bias,
        "views": (grid.t(), grid[1, ::2].bfloat16()),
        "plain": plain,
    }


def saved(**options):
    evenflow.save(contents(), file := io.BytesIO(), **options)
    return file.getvalue()


def touch(value):
    """Read all of each tensor's memory, which crashes if it lies outside its storage."""
    if isinstance(value, evenflow.Tensor):
        if value.numel() < 1 << 20:  # zero strides can make it vast
            value.detach().clone()
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            touch(part)


def outcome(path, is_checksummed, **options):
    try:
        loaded = evenflow.load(path, **options)
    except SafetensorError:  # its own reader gives the reason, as it does in PyTorch
        return "refused"
    except (EOFError, RuntimeError, pickle.UnpicklingError) as error:
        assert str(error).startswith("load: ") and "MemoryError" not in str(error), repr(error)
        return "refused"
    try:
        touch(loaded)
    except RecursionError:  # a list that holds itself is a sound file
        return "loaded"
    assert not is_checksummed or repr(loaded) == repr(contents()), "damage went unnoticed"
    return "loaded"


def main(folder, count, seed=0):
    warnings.simplefilter("ignore")
    archive, legacy = saved(), saved(_use_new_zipfile_serialization=False)
    arrays = save({name: tensor.numpy() for name, tensor in contents()["model"].items()})
    kinds = {
        "zip": lambda: damaged(archive, rng),
        "deflated": lambda: damaged(repacked(archive, None, zipfile.ZIP_DEFLATED), rng),
        "mapped": lambda: damaged(archive, rng),
        "pickle": lambda: repacked(archive, rng),
        "legacy": lambda: damaged(legacy, rng),
        "safetensors": lambda: damaged(arrays, rng),
    }
    touch(contents())
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS * (1 + count // 1000),) * 2)
    rng, outcomes = random.Random(seed), collections.Counter()
    for _ in range(count):
        for kind, make in kinds.items():
            (path := Path(folder, f"damaged.{kind}")).write_bytes(make())  # it stays there if it causes a failure
            outcomes[outcome(path, kind in ("zip", "deflated"), mmap=kind == "mapped")] += 1
    print(outcomes["refused"], outcomes["loaded"])


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
