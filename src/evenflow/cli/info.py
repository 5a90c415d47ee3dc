"""List the backends and their devices, the threads, the vector width, the kernel cache and the link."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator

from evenflow.core.devices import CPU, GPU_TYPES, Device
from evenflow.core.namespaces import has_pytorch
from evenflow.core.system import processor_name
from evenflow.runtime import backend_of, gpus
from evenflow.runtime.shared import disk_cache
from evenflow.runtime.shared.threads import get_num_threads
from evenflow.version import TORCH_VERSION, __version__


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def execute(arguments: argparse.Namespace) -> int:
    print(f"evenflow {__version__}")
    for name, description in _entries():
        print(f"{name:10}{description}")
    return 0


def _entries() -> Iterator[tuple[str, str]]:
    import numpy as np

    yield "cpu", f"{processor_name()}, {_code_generation()}"
    yield "numpy", f"NumPy {np.__version__}"
    for device_type in GPU_TYPES:
        try:
            for index, gpu in enumerate(gpus(device_type)):
                notes = ", no float64" * (not gpu.has_float64) + ", on the host's processor" * gpu.is_emulated
                yield f"{device_type}:{index}", f"{gpu.name}, {gpu.total_memory / 2**30:.1f} GiB{notes}"
        except RuntimeError as error:
            yield device_type, str(error)
    yield "cache", f"{disk_cache.folder()}, {_cache_size() / 2**20:.1f} of at most {disk_cache.SIZE_LIMIT >> 20} MiB"
    yield "torch", _link_state()


def _link_state() -> str:
    from evenflow.compat import link

    if has_pytorch():
        return "PyTorch itself; `evenflow run` redirects one program"
    version = link.linked_version()
    if version is None:
        return "not linked; `evenflow link` makes `import torch` give evenflow"
    if version != TORCH_VERSION:
        return f"linked as {version}, by another version of evenflow; run `evenflow link` again"
    return f"linked as {version}" + ("" if link.pip_keeps_link() else ", but pip may replace it; see `evenflow link`")


def _code_generation() -> str:
    if backend_of(CPU) is backend_of(Device("numpy")):
        return "computing with NumPy"
    from evenflow.runtime.cpu.target import host

    return f"{get_num_threads()} threads, {8 * host().vector_bytes}-bit vectors"


def _cache_size() -> int:
    size = 0
    for entry in disk_cache.folder().glob("evenflow_*"):
        with contextlib.suppress(OSError):  # another process may be trimming it
            size += entry.stat().st_size
    return size
