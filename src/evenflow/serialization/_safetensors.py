"""Reading safetensors files. That library checks the header; its NumPy reader is not used, as it lacks float8."""

from __future__ import annotations

import json
import os

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import CPU
from evenflow.core.meta import packed_meta
from evenflow.engine.tensor import Tensor, tensor_from_host

_DTYPES = {
    "BOOL": dtypes.bool_,
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    "F8_E4M3": dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": dtypes.float8_e4m3fnuz,
    "F8_E5M2": dtypes.float8_e5m2,
    "F8_E5M2FNUZ": dtypes.float8_e5m2fnuz,
    "F8_E8M0": dtypes.float8_e8m0fnu,
    **{f"{each.name[0].upper()}{each.bits}": each for each in dtypes.INTEGERS + dtypes.WIDE_UNSIGNED},
    **{f"F{each.bits}": each for each in (dtypes.float16, dtypes.float32, dtypes.float64)},
}


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The file's tensors by name, on the `cpu` device."""
    from safetensors import safe_open

    tensors = {}
    with safe_open(path, "numpy") as checked, open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
        for name in checked.offset_keys():
            entry = header[name]
            if entry["dtype"] not in _DTYPES:
                raise NotImplementedError(
                    f"load: the tensor {name!r} is stored as {entry['dtype']}, which evenflow lacks"
                )
            first, stop = entry["data_offsets"]
            file.seek(start + first)
            meta = packed_meta(_DTYPES[entry["dtype"]], tuple(entry["shape"]), CPU)
            tensors[name] = tensor_from_host(np.fromfile(file, np.uint8, stop - first), meta)
    return tensors
