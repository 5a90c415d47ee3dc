"""Switches for CUDA."""

import contextlib as _contextlib
from importlib.util import find_spec as _find_spec

from evenflow.core import settings as _settings


class _Matmul:
    """The switches of matrix products."""

    @property
    def allow_tf32(self) -> bool:
        """Whether cuBLAS may multiply float32 as TF32. `set_float32_matmul_precision` sets it too."""
        return _settings.allows_tf32()

    @allow_tf32.setter
    def allow_tf32(self, is_allowed: bool) -> None:
        _settings.allow_tf32(is_allowed)


matmul = _Matmul()


def sdp_kernel(*choices: bool, **named_choices: bool) -> _contextlib.nullcontext[None]:
    """Choose among attention kernels. evenflow has one, so the block changes nothing."""
    return _contextlib.nullcontext()


def is_available() -> bool:
    """False: evenflow does not use PyTorch's CUDA kernels."""
    return False


def is_built() -> bool:
    """Whether a CUDA extra is installed. There may still be no GPU."""
    return _find_spec("cupy") is not None
