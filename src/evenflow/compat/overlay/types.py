"""Aliases for annotations."""

import os
from typing import IO

import evenflow

Number = int | float | bool
Device = evenflow.device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]
Storage = evenflow.UntypedStorage
_bool, _float, _int = bool, float, int
_device, _dtype, _layout = evenflow.device, evenflow.dtype, evenflow.layout
_size = evenflow.Size | list[int] | tuple[int, ...]
