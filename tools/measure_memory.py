"""List each op's peak memory beside PyTorch's: `python tools/measure_memory.py [REGEX]`. It needs Linux and glibc.

An op is over the bound if it takes more than twice PyTorch's peak plus its results. The exit status is then 1.
Each op runs in a forked child, once to compile its kernels and once more to be measured.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

from op_recipes import DEFAULTS, jobs, own_recipes, paths_matching, tensors_in

NOISE = 1.0  # MiB, of page tables, Python objects and small blocks
# Without a fixed threshold, malloc keeps large blocks that were freed, and a later peak does not show.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": "65536", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def resident(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_of(library, job):
    """The MiB that `job` adds to the resident memory at its peak, and the MiB of the tensors that it returns."""
    job()
    gc.collect()
    if library.__name__ == "evenflow":
        # The pool starts empty, and keeps idle blocks only in proportion to the peak, as it does for large tensors.
        allocator = importlib.import_module("evenflow.runtime.shared.allocator")
        allocator.POOL._shrink_to(0)
        allocator.POOL._peak = allocator._IDLE_ALLOWANCE = 0
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    results = tensors_in(job())
    return resident("VmHWM") - before, sum(each.numel() * each.element_size() for each in results) / 2**20


def serve(name):
    """Answer each request on the standard input with a line of figures. It is empty if the library refuses."""
    warnings.simplefilter("ignore")
    library = importlib.import_module(name)
    library.set_num_threads(1)
    library.ones(9, requires_grad=True).mul(2).backward(library.ones(9))  # loads what every child needs
    gc.freeze()
    for request in sys.stdin:
        if not (child := os.fork()):
            with contextlib.suppress(Exception):
                for job in jobs(library, *json.loads(request)):
                    print(*peak_of(library, job), end=" ", flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(flush=True)


def ask(server, path, recipe):
    print(json.dumps([path, recipe]), file=server.stdin, flush=True)
    numbers = list(map(float, server.stdout.readline().split()))
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def main(pattern=""):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | ENVIRONMENT}
    ours, theirs = (
        subprocess.Popen([sys.executable, __file__, "--serve", n], **options) for n in ("evenflow", "torch")
    )
    over, unmeasured = set(), []
    print("| Op | Arguments | Backward | evenflow, MiB | PyTorch, MiB | Results, MiB | Over |\n" + "|---" * 7 + "|")
    for path in paths_matching(pattern):
        own, is_measured = own_recipes(path), False
        for recipe in own or DEFAULTS:
            if not (reference := ask(theirs, path, recipe)):
                continue
            for passes, ((want, results), (got, _)) in enumerate(zip(reference, ask(ours, path, recipe), strict=False)):
                is_measured, is_over = True, got > 2 * want + results + NOISE
                over |= {path} if is_over else set()
                cells = path, f"`{recipe}`", ("no", "yes")[passes], *(f"{n:.1f}" for n in (got, want, results))
                print("|", " | ".join(cells), "|", "OVER" * is_over, "|", flush=True)
            if not own:
                break
        unmeasured += [] if is_measured else [path]
    for server in (ours, theirs):
        server.communicate()
    print(f"\nNo recipe fits: {' '.join(unmeasured)}\n\n{len(over)} ops are over the bound: {' '.join(sorted(over))}")
    return bool(over)


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main(*sys.argv[1:]))
