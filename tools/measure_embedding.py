"""Measure what a first sentence embedding costs in a linked environment, and in one with PyTorch's CPU build.

Run it on Linux with the tests' Python. pip must be able to find PyTorch's CPU build, which is not on PyPI.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from check_install import require, size_of
from check_link import EMBED, VARIABLES, install, install_linked, libraries, require_agreement

from evenflow.version import PYTORCH_RELEASE


class Run(NamedTuple):
    embeddings: bytes
    seconds: float
    peak_bytes: int


def embed(environment, kernels, is_offline=True):
    """Time a new process from its start until it has printed the embeddings."""
    variables = VARIABLES | {"EVENFLOW_CACHE_DIR": str(kernels), "HF_HUB_OFFLINE": str(int(is_offline))}
    command, start = [environment / "bin/python", "-P", "-c", EMBED], time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        embeddings, seconds = process.stdout.readline(), time.perf_counter() - start
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        require(status == 0, f"embedding failed in {environment}:\n{log.read()}")
    return Run(embeddings, seconds, usage.ru_maxrss * 1024)


def seconds(runs):
    times = [run.seconds for run in runs]
    return f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"


def peak(runs):
    return f"{statistics.median(run.peak_bytes for run in runs) / 1e6:,.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the two environments are made, or brought up to date")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each kind (default: 5)")
    arguments = parser.parse_args()
    linked, pytorch = (arguments.folder.absolute() / name for name in ("linked", "pytorch"))
    install_linked(linked)
    install(pytorch, f"torch=={PYTORCH_RELEASE}+cpu", *libraries())

    with tempfile.TemporaryDirectory() as folder:
        kernels = Path(folder, "warm")
        # These first runs download the model, and fill the kernel cache and the system's file cache.
        require_agreement(*(embed(each, kernels, is_offline=False).embeddings for each in (linked, pytorch)))
        rounds = [
            (embed(linked, kernels), embed(linked, Path(folder, f"cold{number}")), embed(pytorch, kernels))
            for number in range(arguments.rounds)
        ]
    warm, cold, theirs = zip(*rounds, strict=True)
    print(f"| | evenflow | PyTorch {PYTORCH_RELEASE}, CPU build |\n|---|--:|--:|")
    print(f"| Size of the environment | {size_of(linked) / 1e6:,.0f} MB | {size_of(pytorch) / 1e6:,.0f} MB |")
    print(f"| Process start to first embedding | {seconds(warm)} | {seconds(theirs)} |")
    print(f"| The same, with an empty kernel cache | {seconds(cold)} | |")
    print(f"| Peak memory | {peak(warm)} | {peak(theirs)} |")
    print(f"| The same, with an empty kernel cache | {peak(cold)} | |")


if __name__ == "__main__":
    main()
